"""The details of one queue's delayed and failed tasks."""

from heapq import nsmallest

from dashboard.brokers.frameworks.dramatiq import hashes
from dashboard.brokers.frameworks.dramatiq.envelope import read_envelope
from dashboard.brokers.frameworks.dramatiq.workers import Heartbeats
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.tasks import Error, Failure, Failures

_SAMPLE = 20
_HOUR = 3600
_STEP = 500
_SMALL = 100
_TASKS_PER_SECOND = 500  # on average, of a hash that keeps changing
_STILL_SECONDS = 300  # between passes over a hash that shows no change


class DelayWatch:
    """Only its body tells whether a task is a retry and when it is due, so all are read in turn."""

    def __init__(self, shared: Heartbeats, key: bytes) -> None:
        self.retrying: int | None = None
        self.is_behind = False
        self._shared, self._key = shared, key
        self._soonest: list[tuple[float, bytes]] = []
        self._cursor: bytes | None = None
        self._retrying_so_far, self._soonest_so_far = 0, list[tuple[float, bytes]]()
        self._size, self._began_at = 0, 0.0

    @property
    def next_due_at(self) -> float | None:
        return self._soonest[0][0] if self._soonest else None

    def read(self, size: int, now: float) -> Pipelined[None]:
        if not size:
            self.retrying, self._soonest, self._cursor, self._size = 0, [], None, 0
            self.is_behind = False
            return
        due = [each for each in self._soonest if each[0] <= now]
        there = yield [("HEXISTS", self._key, id_) for _, id_ in due]
        if gone := {each for each, is_there in zip(due, there, strict=True) if not is_there}:
            self._soonest, self._size = [each for each in self._soonest if each not in gone], 0
        if self._cursor is None:
            waited = now - self._began_at
            self.is_behind = size != self._size or waited > _STILL_SECONDS
            if size > _SMALL and not (self.is_behind and waited >= size / _TASKS_PER_SECOND):
                return
            self._cursor, self._size, self._began_at = b"0", size, now
            self._retrying_so_far, self._soonest_so_far = 0, []
        self.is_behind = True
        if self._shared.budget > 0:
            self._shared.budget -= min(size, _STEP)
            yield from self._step(self._cursor, size)

    def _step(self, cursor: bytes, size: int) -> Pipelined[None]:
        self._cursor, bodies = yield from hashes.scan(self._key, cursor, _STEP)
        envelopes = {id_: read_envelope(body) for id_, body in bodies.items()}
        self._retrying_so_far += sum(e.delayed_state == "retrying" for e in envelopes.values())
        dated = ((each.due_at, id_) for id_, each in envelopes.items() if each.due_at)
        self._soonest_so_far = nsmallest(_SAMPLE, [*self._soonest_so_far, *dated])
        if self._cursor == b"0":
            self.retrying, self._soonest = self._retrying_so_far, self._soonest_so_far
            self._cursor, self.is_behind = None, size != self._size


class FailureWatch:
    """A dead letter's score is when it failed, in milliseconds."""

    def __init__(self, key: bytes) -> None:
        self.failures: Failures | None = None
        self._key = key
        self._sample: dict[tuple[bytes, bytes], Failure] = {}

    @property
    def lacks_errors(self) -> bool:
        return any(each.error == Error() for each in self._sample.values())

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.failures, self._sample = Failures(last_hour=0), {}
            return
        since = int((now - _HOUR) * 1000)
        replies = yield [
            ("ZREVRANGE", self._key, 0, _SAMPLE - 1, "WITHSCORES"),
            ("ZCOUNT", self._key, since, "+inf"),
            ("ZRANGEBYSCORE", self._key, since, "+inf", "WITHSCORES", "LIMIT", 0, 1),
        ]
        top, recent, first = map(required, replies)
        latest = list(zip(top[::2], top[1::2], strict=True))
        new = [each for each in latest if each not in self._sample]
        bodies = yield from hashes.read_bodies(self._key + b".msgs", [id_ for id_, _ in new])
        for (id_, score), envelope in zip(new, map(read_envelope, bodies), strict=True):
            error = envelope.error or Error()
            brief = Error(error.type, error.message and error.message[:2000])
            self._sample[id_, score] = Failure(float(score) / 1000, envelope.actor_name, brief)
        self._sample = {each: self._sample[each] for each in latest}
        self.failures = Failures(
            last_hour=recent,
            first_at=float(first[1]) / 1000 if first else None,
            last_at=float(top[1]) / 1000 if top else None,
            sample=tuple(self._sample.values()),
        )
