"""What a queue's counts leave out: its latest failures, and which delayed tasks are retries."""

from array import array
from collections.abc import Sequence
from heapq import nlargest
from typing import Any

from dashboard.brokers.frameworks.bullmq.jobs import (
    due_at,
    error_of,
    first_fields,
    moment,
    number,
    read_fields,
)
from dashboard.brokers.frameworks.bullmq.shared import BullShared
from dashboard.brokers.frameworks.holders import Member, SortedSet
from dashboard.brokers.frameworks.recent_failures import HOUR, SAMPLE, count_from
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text
from dashboard.model.tasks import Error, Failure, Failures, TaskState

_SKEW_SECONDS = 5  # between a worker's clock and ours
_TASKS_PER_SECOND = 500  # on average, of a set that keeps changing
_STILL_SECONDS = 300  # between passes over a set that shows no change
_SMALL = 100
_Dated = tuple[float, bytes]  # when a task failed, and its id


class FailureWatch:
    """A failed task's score is when it failed, in milliseconds."""

    def __init__(self, root: bytes) -> None:
        self.failures: Failures | None = None
        self._root, self._key = root, root + b"failed"
        self._outline: object = None
        self._known: dict[_Dated, Failure] = {}

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.failures, self._known, self._outline = Failures(last_hour=0), {}, None
            return
        (top,) = yield [("ZREVRANGE", self._key, 0, 0, "WITHSCORES")]
        if (count, required(top)) != self._outline:
            yield from self._read_sample()
        elif self.failures and (self.failures.first_at or now) > now - HOUR:
            return  # none has come or gone, or grown an hour old
        recent, first = yield from count_from(self._key, (now - HOUR) * 1000)
        sample = tuple(self._known.values())
        self.failures = Failures(
            last_hour=recent,
            first_at=first and first / 1000,
            last_at=sample[0].at if sample else None,
            sample=sample,
        )
        self._outline = count, top

    def _read_sample(self) -> Pipelined[None]:
        (top,) = yield [("ZREVRANGE", self._key, 0, SAMPLE - 1, "WITHSCORES")]
        latest = [
            (float(at) / 1000, id_) for id_, at in zip(required(top)[::2], top[1::2], strict=True)
        ]
        self._known = yield from _read_failures(self._root, latest, self._known, "failed")


class DelayWatch:
    """Only a task's hash tells a retry, so a large set is read a little in each poll."""

    def __init__(self, root: bytes, shared: BullShared) -> None:
        self.retrying: int | None = None
        self.failed_at = array("d")  # of the retrying ones, in order
        self.sample: dict[_Dated, Failure] = {}
        self.next_due_at: float | None = None
        self.is_behind = False
        self._root, self._set, self._shared = root, SortedSet(root + b"delayed"), shared
        self._after: str | None = None
        self._outline: object = None  # when the last pass began
        self._began_at = 0.0
        self._so_far, self._latest = array("d"), list[_Dated]()

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.retrying, self.next_due_at, self.is_behind = 0, None, False
            self._after = self._outline = None
            self.failed_at, self.sample = array("d"), {}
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
            self._outline, self._began_at = outline, now
            self._so_far, self._latest = array("d"), []
        page = yield from self._set.page(self._after, size)
        retries = yield from self._read_retries(page.members, now)
        self._so_far.extend(at for at, _ in retries)
        self._latest = nlargest(SAMPLE, self._latest + retries)
        self._after = None if page.is_last else page.cursor(-1)
        self.is_behind = not page.is_last or outline != self._outline
        if page.is_last:
            self.sample = yield from _read_failures(
                self._root, self._latest, self.sample, "retrying"
            )
            self.retrying, self.failed_at = len(self._so_far), array("d", sorted(self._so_far))

    def _read_retries(self, members: Sequence[Member], now: float) -> Pipelined[list[_Dated]]:
        """A backoff runs from the failure. Bull does not record it, so there the start must do."""
        fields = "atm", "attemptsMade", "processedOn", "delay"
        rows = yield from read_fields(self._root, [each.value for each in members], fields)
        retries = []
        for member, (ended, made, started, delay) in zip(members, rows, strict=True):
            if number(ended or made):
                delayed_at = due_at(member.score) - number(delay) / 1000
                is_backoff = number(delay) and delayed_at < now + _SKEW_SECONDS
                at = max(delayed_at if is_backoff else 0, moment(started) or 0)
                retries.append((at, member.value))
        return retries


def _read_failures(
    root: bytes, latest: list[_Dated], known: dict[_Dated, Failure], state: TaskState
) -> Pipelined[dict[_Dated, Failure]]:
    def read_first(some: Sequence[_Dated]) -> Pipelined[list[list[Any]]]:
        fields = "name", "failedReason", "stacktrace", "data"
        return first_fields(root, [id_ for _, id_ in some], fields)

    def failure(dated: _Dated, row: list[Any]) -> Failure:
        name, reason, stacks, data = row
        error = error_of(reason, stacks) or Error()
        return Failure(dated[0] or None, name and to_text(name), error.brief(), state, data or b"")

    new = [each for each in latest if each not in known]
    read = dict(zip(new, (yield from bounded.in_parts(read_first, new, failure)), strict=True))
    return {each: known.get(each) or read[each] for each in latest}
