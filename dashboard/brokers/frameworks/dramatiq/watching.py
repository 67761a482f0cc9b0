"""The details of one queue's delayed and failed tasks."""

from bisect import bisect_left
from heapq import nlargest, nsmallest

from msgspec import Struct

from dashboard.brokers.frameworks.dramatiq import hashes
from dashboard.brokers.frameworks.dramatiq.envelope import Envelope, read_envelope, seconds
from dashboard.brokers.frameworks.dramatiq.workers import Heartbeats
from dashboard.brokers.frameworks.recent_failures import HOUR, SAMPLE, count_from
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.tasks import Error, Failure, Failures, TaskState

_STEP = 500
_SMALL = 100
_TASKS_PER_SECOND = 500  # on average, of a hash that keeps changing
_STILL_SECONDS = 300  # between passes over a hash that shows no change


class _Pass(Struct):
    """What the delayed tasks that were read so far amount to."""

    retrying: int = 0
    soonest: list[tuple[float, bytes]] = []  # when they are due, with their ids
    failed_at: list[float] = []  # of those that failed within the hour
    latest: list[Failure] = []

    def add(self, envelopes: dict[bytes, Envelope], now: float) -> None:
        dated = ((each.due_at, id_) for id_, each in envelopes.items() if each.due_at)
        self.soonest = nsmallest(SAMPLE, [*self.soonest, *dated])
        failures = [
            _failure(each, seconds(each.options.requeue_timestamp), "retrying")
            for each in envelopes.values()
            if each.delayed_state == "retrying"
        ]
        self.retrying += len(failures)
        self.failed_at += [each.at for each in failures if each.at and each.at > now - HOUR]
        self.latest = _latest([*self.latest, *failures])


class DelayWatch:
    """Only its body tells whether a task is a retry and when it is due, so all are read in turn."""

    def __init__(self, shared: Heartbeats, key: bytes) -> None:
        self.retrying: int | None = None
        self.is_behind = False
        self._shared, self._key = shared, key
        self.failures = Failures()
        self._last, self._so_far = _Pass(), _Pass()
        self._cursor: bytes | None = None
        self._size, self._began_at = 0, 0.0

    @property
    def next_due_at(self) -> float | None:
        return self._last.soonest[0][0] if self._last.soonest else None

    def read(self, size: int, now: float) -> Pipelined[None]:
        if size:
            yield from self._read(size, now)
        else:
            self.retrying, self._last, self._cursor, self._size = 0, _Pass(), None, 0
            self.is_behind = False
        times, latest = self._last.failed_at, self._last.latest
        del times[: bisect_left(times, now - HOUR)]
        self.failures = Failures(
            last_hour=None if self.retrying is None else len(times),
            first_at=times[0] if times else None,
            last_at=latest[0].at if latest else None,
            sample=tuple(latest),
        )

    def _read(self, size: int, now: float) -> Pipelined[None]:
        due = [each for each in self._last.soonest if each[0] <= now]
        there = yield [("HEXISTS", self._key, id_) for _, id_ in due]
        if gone := {each for each, is_there in zip(due, there, strict=True) if not is_there}:
            self._last.soonest = [each for each in self._last.soonest if each not in gone]
            self._size = 0  # which calls for another pass
        if self._cursor is None:
            waited = now - self._began_at
            self.is_behind = size != self._size or waited > _STILL_SECONDS
            if size > _SMALL and not (self.is_behind and waited >= size / _TASKS_PER_SECOND):
                return
            self._cursor, self._size, self._began_at = b"0", size, now
            self._so_far = _Pass()
        self.is_behind = True
        if self._shared.budget > 0:
            self._shared.budget -= min(size, _STEP)
            yield from self._step(self._cursor, size, now)

    def _step(self, cursor: bytes, size: int, now: float) -> Pipelined[None]:
        self._cursor, bodies = yield from hashes.scan(self._key, cursor, _STEP)
        self._so_far.add({id_: read_envelope(body) for id_, body in bodies.items()}, now)
        if self._cursor == b"0":
            self.retrying, self._last = self._so_far.retrying, self._so_far
            self._last.failed_at.sort()
            self._cursor, self.is_behind = None, size != self._size


class FailureWatch:
    """A dead letter's score is when it failed, in milliseconds."""

    def __init__(self, key: bytes) -> None:
        self.failures = Failures()
        self._key = key
        self._sample: dict[tuple[bytes, bytes], Failure] = {}

    @property
    def lacks_errors(self) -> bool:
        return any(each.error == Error() for each in self._sample.values())

    def read(self, count: int, now: float) -> Pipelined[None]:
        if not count:
            self.failures, self._sample = Failures(last_hour=0), {}
            return
        top = required((yield [("ZREVRANGE", self._key, 0, SAMPLE - 1, "WITHSCORES")])[0])
        recent, first = yield from count_from(self._key, (now - HOUR) * 1000)
        latest = list(zip(top[::2], top[1::2], strict=True))
        new = {id_: score for id_, score in latest if (id_, score) not in self._sample}
        failures = yield from hashes.read_envelopes(
            self._key + b".msgs",
            list(new),
            lambda id_, envelope: _failure(envelope, float(new[id_]) / 1000, "failed"),
        )
        self._sample.update(zip(new.items(), failures, strict=True))
        self._sample = {each: self._sample[each] for each in latest}
        self.failures = Failures(
            last_hour=recent,
            first_at=first and first / 1000,
            last_at=float(top[1]) / 1000 if top else None,
            sample=tuple(self._sample.values()),
        )


def together(dead: Failures, retrying: Failures) -> Failures:
    """By default a task is retried for weeks, so a bad deploy makes no dead letters at first."""
    both = dead, retrying
    counts = [each.last_hour for each in both if each.last_hour is not None]
    return Failures(
        states=("failed", "retrying"),
        last_hour=sum(counts) if len(counts) == len(both) or any(counts) else None,
        first_at=min((each.first_at for each in both if each.first_at), default=None),
        last_at=max((each.last_at for each in both if each.last_at), default=None),
        sample=tuple(_latest([*dead.sample, *retrying.sample])),
    )


def _failure(envelope: Envelope, at: float | None, state: TaskState) -> Failure:
    error = envelope.error or Error()
    return Failure(
        at, envelope.actor_name, error.brief(), state, bytes(envelope.args) + bytes(envelope.kwargs)
    )


def _latest(failures: list[Failure]) -> list[Failure]:
    return nlargest(SAMPLE, failures, key=lambda each: each.at or 0)
