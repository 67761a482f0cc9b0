"""When a queue's failed tasks failed, and the latest of their errors."""

from bisect import bisect_left
from functools import partial
from heapq import nlargest

from dashboard.brokers.frameworks.recent_failures import HOUR, SAMPLE, count_from
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.frameworks.rq.jobs import (
    first_errors,
    moment,
    read_calls,
    read_fields,
    read_jobs,
    read_names,
)
from dashboard.brokers.frameworks.rq.passes import Budget, Passes
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.tasks import Error, Failure, Failures

_DEFAULT_TTL = 31_536_000
_Dated = tuple[float, bytes]  # when a task failed, and its id


class FailureWatch:
    """A score is when the task expires. It tells when it failed only if all are kept as long."""

    def __init__(self, root: bytes, key: bytes, budget: Budget) -> None:
        self.failures: Failures | None = None
        self.passes = Passes(root, key, ("failure_ttl", "ended_at"), budget)
        self._root, self._key = root, key
        self._outline: object = None
        self._ttl: int | None = None  # None: they differ, so each task's own time is read
        self._known: dict[_Dated, Failure] = {}
        self._times: list[float] | None = None  # of the last hour, as of the last whole pass
        self._times_so_far: list[float] = []
        self._latest_so_far: list[_Dated] = []

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.failures, self._known, self._outline = Failures(last_hour=0), {}, None
            self.passes.is_behind = False
            return
        (top,) = yield [("ZREVRANGE", self._key, 0, 0, "WITHSCORES")]
        if has_changed := (count, required(top)) != self._outline:
            yield from self._read_ends(count)
            self._outline = count, top
        if self._ttl is None:
            yield from self._read_each(count, top, now)
        elif has_changed or (self.failures and self.failures.last_hour):
            recent, first = yield from count_from(self._key, now - HOUR + self._ttl)
            self._conclude(recent, first and first - self._ttl)

    def _read_ends(self, count: int) -> Pipelined[None]:
        """Tasks that are kept for an unusual time sort toward one of the ends."""
        spread = sorted({count * step // 4 for step in range(4)})
        top, *others = yield [
            ("ZREVRANGE", self._key, 0, SAMPLE - 1, "WITHSCORES"),
            *(("ZRANGE", self._key, rank, rank) for rank in spread),
        ]
        ids = list({*required(top)[::2], *(id_ for each in others for id_ in required(each))})
        rows = yield from read_fields(self._root, ids, ("failure_ttl", "origin"))
        ttls = {_ttl(ttl) for ttl, origin in rows if origin} or {_DEFAULT_TTL}
        self._ttl = ttl = min(ttls) if len(ttls) == 1 and min(ttls) >= 0 else None
        if ttl is not None:
            self.passes.is_behind = False
            pairs = zip(top[::2], top[1::2], strict=True)
            yield from self._read_sample([(float(score) - ttl, id_) for id_, score in pairs])

    def _read_each(self, count: int, top: object, now: float) -> Pipelined[None]:
        rows, is_whole = yield from self.passes.step(count, top, now)
        dated = [
            (float(member.score) - _ttl(ttl) if _ttl(ttl) >= 0 else moment(ended_at), member.value)
            for member, (ttl, ended_at) in rows
        ]
        known = [(at, id_) for at, id_ in dated if at and at < now + 60]
        self._times_so_far += [at for at, _ in known if at > now - HOUR]
        self._latest_so_far = nlargest(SAMPLE, [*self._latest_so_far, *known])
        if is_whole:
            latest, self._latest_so_far = self._latest_so_far, []
            self._times, self._times_so_far = sorted(self._times_so_far), []
            yield from self._read_sample(latest)
        if self._times is None:
            return self._conclude(None, None)
        self._times = self._times[bisect_left(self._times, now - HOUR) :]
        return self._conclude(len(self._times), self._times[0] if self._times else None)

    def _read_sample(self, latest: list[_Dated]) -> Pipelined[None]:
        new = [each for each in latest if each not in self._known]
        ids = [id_ for _, id_ in new]
        names = yield from read_names(self._root, ids, (yield from read_jobs(self._root, ids)))
        errors = yield from bounded.in_parts(
            partial(first_errors, self._root), ids, lambda _, each: each
        )
        calls = yield from read_calls(self._root, ids)
        for dated, name, (error, at) in zip(new, names, errors, strict=True):
            brief = error.brief() if error else Error()
            self._known[dated] = Failure(
                at or dated[0], name, brief, body=calls.get(dated[1]) or b""
            )
        self._known = {each: self._known[each] for each in latest}

    def _conclude(self, last_hour: int | None, first_at: float | None) -> None:
        sample = sorted(self._known.values(), key=lambda each: each.at or 0, reverse=True)
        last_at = sample[0].at if sample else None
        self.failures = Failures(
            last_hour=last_hour, first_at=first_at, last_at=last_at, sample=tuple(sample)
        )


def _ttl(stored: bytes | None) -> int:
    return int(stored) if stored and stored.lstrip(b"-").isdigit() else _DEFAULT_TTL
