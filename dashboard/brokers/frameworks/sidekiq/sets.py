"""What each queue has in a shared sorted set: how many, when due, and when they failed."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from dashboard.brokers.frameworks.recent_failures import HOUR, SAMPLE
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.frameworks.sidekiq.index import PAGE, Budget, Row, SetIndex
from dashboard.brokers.frameworks.sidekiq.jobs import Job, parse, seconds
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.errors import Refused
from dashboard.model.tasks import Failure, Failures, TaskState

_MAX_TIED = 2000
_SAMPLED_AT_ONCE = 100  # queues
_Dated = tuple[float, float]  # when a task failed, and its score


class _Sampled(NamedTuple):
    failure: Failure
    first_failed_at: float | None


class SharedSet:
    def __init__(self, key: bytes, state: TaskState, budget: Budget) -> None:
        self.key, self.state, self.index = key, state, SetIndex(key, budget)
        self.counts: dict[str | None, int] | None = None  # by queue, once it has been read through
        self.due_at: dict[str | None, float] = {}
        self.is_foreign = False  # a key of that name which is not Sidekiq's
        self.dated: dict[str | None, list[_Dated]] = {}  # by queue, in order
        self.samples: dict[str | None, dict[float, list[_Sampled]]] = {}  # by queue, then by score
        self.version = 0
        self._budget = budget
        self._indexed = -1
        self._unsampled: set[str | None] = set()

    def poll(self, now: float, server_now: float) -> Pipelined[None]:
        index, before = self.index, self.counts
        try:
            yield from index.catch_up(now, server_now)
            if not index.is_behind:
                yield from self._conclude()
            elif abs(index.size - sum((self.counts or {}).values())) > index.size // 100:
                self.counts = None  # after a smaller change they are only a moment old
        except Refused:
            self.counts, self.is_foreign = None, True
        self.version += self.counts is not before

    def _conclude(self) -> Pipelined[None]:
        index = self.index
        if self._indexed != index.version or self.counts is None:
            self._indexed, self.counts = index.version, dict(index.counts)
            self.is_foreign = list(self.counts) == [None]
            if self.state != "failed":
                self.due_at = index.lowest_scores()
            if self.state != "scheduled":
                self._date_failures()
        steps = 0
        while self._unsampled and self._budget.left > 0 and steps < self._budget.steps:
            yield from self._read_samples(list(islice(self._unsampled, _SAMPLED_AT_ONCE)))
            steps += 1
            self.version += 1

    def _date_failures(self) -> None:
        changes = self.index.take_changes()
        if changes is None:
            dated = defaultdict(list)
            for row in self.index.rows():
                dated[row[2]].append(self._dated(row))
            self._unsampled |= {*self.dated, *dated}
            self.dated = {queue: sorted(each) for queue, each in dated.items()}
        for went, came in changes or ():
            for row in went:
                own = self.dated[row[2]]
                del own[bisect_left(own, self._dated(row))]
            for row in came:
                insort(self.dated.setdefault(row[2], []), self._dated(row))
            self._unsampled.update(row[2] for row in (*went, *came))

    def _dated(self, row: Row) -> _Dated:
        """A dead task's score is when it died. That stands in where it was killed by hand."""
        score, failed_at, _ = row
        return failed_at or (self.state == "failed" and seconds(score)) or 0, score

    def _read_samples(self, queues: list[str | None]) -> Pipelined[None]:
        """It may read only some. A queue stays unsampled until it has all of its latest."""
        new: list[tuple[str | None, float]] = []
        for queue in queues:
            scores = {score for _, score in self.dated.get(queue, [])[-SAMPLE:]}
            known = self.samples.get(queue, {})
            self.samples[queue] = {score: known[score] for score in scores & known.keys()}
            new += [(queue, score) for score in scores - known.keys()]
        asked = [(repr(score), repr(score), SAMPLE) for _, score in new]
        pages = yield from bounded.members_scored(self.key, asked)
        for (queue, score), (flat, is_last) in zip(new, pages, strict=False):
            self._budget.spend_on(flat[::2])
            jobs = _of_queue(flat[::2], queue)
            if not (jobs or is_last):  # other queues' tasks have that score too
                jobs = yield from self._find_tied(queue, score)
            self.samples[queue][score] = [self._sampled(job, score) for job in jobs]
        self._unsampled -= set(queues).difference(queue for queue, _ in new[len(pages) :])

    def _find_tied(self, queue: str | None, score: float) -> Pipelined[list[Job]]:
        replies = yield [
            ("ZCOUNT", self.key, "-inf", each) for each in (f"({score!r}", repr(score))
        ]
        rank, end = map(required, replies)
        end = min(end, rank + _MAX_TIED)
        while rank < end:
            flat, is_last = yield from bounded.members(self.key, rank, min(PAGE, end - rank))
            self._budget.spend_on(flat[::2])
            if (jobs := _of_queue(flat[::2], queue)) or is_last:
                return jobs[:SAMPLE]
            rank += len(flat) // 2
        return []

    def _sampled(self, job: Job, score: float) -> _Sampled:
        at, _ = self._dated((score, job.last_failed_at or 0, job.queue))
        failure = Failure(at or None, job.task, job.brief_error, self.state, bytes(job.args))
        return _Sampled(failure, seconds(job.failed_at))


def _of_queue(values: list[bytes], queue: str | None) -> list[Job]:
    return [job for job in map(parse, values) if job and job.queue == queue]


def failures_in(sets: Sequence[SharedSet], queue: str, now: float) -> Failures:
    states = tuple(each.state for each in sets)
    if any(each.counts is None for each in sets):
        return Failures(states=states)
    since, count = now - HOUR, 0
    firsts: list[float] = []
    lasts: list[float] = []
    sampled: list[_Sampled] = []
    for each in sets:
        dated = each.dated.get(queue, [])
        start = bisect_left(dated, (since,))
        count += len(dated) - start
        firsts += [at for at, _ in dated[start : start + 1]]
        lasts += [at for at, _ in dated[-1:] if at]
        sampled += [one for tied in each.samples.get(queue, {}).values() for one in tied]
    # A task that keeps failing is dated by its latest failure, but the trouble began at its first.
    firsts += [at for _, at in sampled if at and at > since]
    latest = nlargest(SAMPLE, (each.failure for each in sampled), key=lambda each: each.at or 0)
    return Failures(
        states=states,
        last_hour=count,
        first_at=min(firsts) if count else None,
        last_at=max(lasts, default=None),
        sample=tuple(latest),
    )
