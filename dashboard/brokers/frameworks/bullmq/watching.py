"""What a queue's counts leave out: its latest failures, and which delayed tasks are retries."""

from dashboard.brokers.frameworks.bullmq.jobs import (
    BRIEF_FIELDS,
    due_at,
    error_of,
    read_fields,
    read_jobs,
)
from dashboard.brokers.frameworks.bullmq.shared import BullShared
from dashboard.brokers.frameworks.holders import SortedSet
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text
from dashboard.model.tasks import Error, Failure, Failures

_SAMPLE = 20
_HOUR = 3600
_TASKS_PER_SECOND = 500  # on average, of a set that keeps changing
_STILL_SECONDS = 300  # between passes over a set that shows no change
_SMALL = 100


class FailureWatch:
    """A failed task's score is when it failed, in milliseconds."""

    def __init__(self, root: bytes) -> None:
        self.failures: Failures | None = None
        self._root, self._key = root, root + b"failed"
        self._outline: object = None
        self._known: dict[tuple[bytes, bytes], Failure] = {}  # by id and score

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.failures, self._known, self._outline = Failures(last_hour=0), {}, None
            return
        (top,) = yield [("ZREVRANGE", self._key, 0, 0, "WITHSCORES")]
        if (count, required(top)) != self._outline:
            yield from self._read_sample()
        elif self.failures and (self.failures.first_at or now) > now - _HOUR:
            return  # none has come or gone, or grown an hour old
        since = (now - _HOUR) * 1000
        recent, first = yield [
            ("ZCOUNT", self._key, since, "+inf"),
            ("ZRANGEBYSCORE", self._key, since, "+inf", "WITHSCORES", "LIMIT", 0, 1),
        ]
        sample = tuple(self._known.values())
        self.failures = Failures(
            last_hour=required(recent),
            first_at=float(first[1]) / 1000 if required(first) else None,
            last_at=sample[0].at if sample else None,
            sample=sample,
        )
        self._outline = count, top

    def _read_sample(self) -> Pipelined[None]:
        (top,) = yield [("ZREVRANGE", self._key, 0, _SAMPLE - 1, "WITHSCORES")]
        latest = list(zip(required(top)[::2], top[1::2], strict=True))
        new = [each for each in latest if each not in self._known]
        fields = "name", "failedReason", "stacktrace", "data"
        rows = yield from read_fields(self._root, [id_ for id_, _ in new], fields)
        for (id_, score), (name, reason, stacks, data) in zip(new, rows, strict=True):
            error = error_of(reason, stacks) or Error()
            brief = Error(error.type, error.message and error.message[:2000])
            self._known[id_, score] = Failure(
                float(score) / 1000, name and to_text(name), brief, body=data or b""
            )
        self._known = {each: self._known[each] for each in latest}


class DelayWatch:
    """Only a task's hash tells a retry, so a large set is read a little in each poll."""

    def __init__(self, root: bytes, shared: BullShared) -> None:
        self.retrying: int | None = None
        self.next_due_at: float | None = None
        self.is_behind = False
        self._root, self._set, self._shared = root, SortedSet(root + b"delayed"), shared
        self._after: str | None = None
        self._outline: object = None  # when the last pass began
        self._began_at = 0.0
        self._so_far = 0

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.retrying, self.next_due_at, self.is_behind = 0, None, False
            self._after = self._outline = None
            return
        (first,) = yield [("ZRANGE", self._set.key, 0, 0, "WITHSCORES")]
        self.next_due_at = due_at(first[1]) if required(first) else None
        outline, waited = (count, first), now - self._began_at
        if self._after is None:
            is_stale = outline != self._outline or waited > _STILL_SECONDS
            is_rested = count <= _SMALL or waited >= count / _TASKS_PER_SECOND
            self.is_behind = is_stale and (is_rested or count <= 10 * _SMALL)
            if not (is_stale and is_rested):
                return
        if not (size := self._shared.allow(count + 1)):
            return
        if self._after is None:
            self._outline, self._began_at, self._so_far = outline, now, 0
        page = yield from self._set.page(self._after, size)
        jobs = yield from read_jobs(self._root, [m.value for m in page.members], BRIEF_FIELDS)
        self._so_far += sum(job.attempts > 0 for job in jobs)
        self._after = None if page.is_last else page.cursor(-1)
        self.is_behind = not page.is_last or outline != self._outline
        if page.is_last:
            self.retrying = self._so_far
