"""What RQ's queues share: workers, the suspension, and rate limits."""

from collections import Counter, defaultdict
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any

from dashboard.brokers.frameworks.database import Database, Shared
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.frameworks.rq.jobs import moment
from dashboard.brokers.frameworks.rq.passes import TASKS_PER_POLL, Budget, Passes
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.model.errors import Refused
from dashboard.model.names import to_text
from dashboard.model.tasks import Worker

if TYPE_CHECKING:
    from dashboard.brokers.frameworks.base import FrameworkQueue

_FIELDS = ("queues", "state", "hostname", "last_heartbeat", "death", "version")
_RECONNECT_SECONDS = 3  # a worker that loses its subscription tries again after two
_LEAST_LIFE_SECONDS = 45  # a worker's hash outlives the time of its next heartbeat by a minute
_KNOWN_VERSIONS = (b"1", b"2", b"3")
_OWN_PARTS = (b"results:", b"pubsub:", b"executions:", b"rl:", b"cron_job", b"cron_schedulers")
_MAX_LIMITS = 200


class RqShared(Shared):
    """Its prefix is what RQ calls its key prefix: `rq`, unless that was changed."""

    def __init__(self, database: Database, prefix: bytes) -> None:
        super().__init__(database, prefix)
        self.budget = Budget()
        self.is_suspended: bool | None = None
        self.workers: dict[bytes, Worker] | None = None  # by name
        self.serving: dict[bytes, list[bytes]] = {}  # the names of each queue's workers
        self.holding: dict[bytes, dict[bytes, float]] = {}  # by queue and worker: a task's deadline
        self.unrecognised: str | None = None
        self.limited: dict[bytes, Counter[bytes]] = {}  # by a rate limit's key, then by queue
        self.new_queue: Callable[[bytes], FrameworkQueue] | None = None
        self._queues_of: dict[bytes, list[bytes]] = {}  # kept, as a dead worker's hash expires
        self._unheard: dict[bytes, tuple[float, Any]] = {}  # since when, and its heartbeat then
        self._limits: dict[bytes, tuple[Passes, Counter[bytes]]] = {}
        self._own_starts = tuple(b"%s:%s" % (prefix, part) for part in _OWN_PARTS)
        self._outline: object = None
        self._due_at = 0.0

    def hides(self, key: bytes) -> bool:
        return key.startswith(self._own_starts)

    def poll(self, now: float) -> Pipelined[None]:
        root, before = self.prefix, self._facts()
        self.budget.left = TASKS_PER_POLL
        suspended, *outline = yield [
            ("EXISTS", root + b":suspended"),
            *(("SCARD", root + part) for part in (b":workers", b":queues", b":rl-keys")),
        ]
        self.is_suspended = None if or_else(suspended) is None else bool(suspended)
        _, queues, limits = outline = [or_else(each, 0) for each in outline]
        is_new = any(names.keys() - (self.workers or {}).keys() for names in self.holding.values())
        if is_new or outline != self._outline or now >= self._due_at:
            self._due_at = now + min(2, self.database.settings.stale_after / 8)
            yield from self._read_workers(now)
            if limits or self.limited:
                yield from self._read_limits(now)
            if outline != self._outline and queues > len(self.queues) and self.new_queue:
                self.database.found += map(self.new_queue, (yield from self.queue_names()))
            self._outline = outline
        self.version += before != self._facts()

    def queue_names(self) -> Pipelined[list[bytes]]:
        (keys,) = yield [("SMEMBERS", self.prefix + b":queues")]
        start = self.prefix + b":queue:"
        return [key.removeprefix(start) for key in or_else(keys, ()) if key.startswith(start)]

    def _facts(self) -> object:
        return self.is_suspended, self.workers, self.serving, self.unrecognised, self.limited

    def _read_workers(self, now: float) -> Pipelined[None]:
        start = self.prefix + b":worker:"
        (keys,) = yield [("SMEMBERS", self.prefix + b":workers")]
        if or_else(keys) is None:
            self.workers = None
            return
        names = sorted({key.removeprefix(start) for key in keys}.union(*self.holding.values()))
        rows = yield [("HMGET", start + name, *_FIELDS) for name in names]
        if any(or_else(row) is None for row in rows):
            self.workers = None
            return
        listening = yield from self._read_subscriptions(names)
        silent = yield from self._read_silent(names, rows, now)
        workers, serving, queues_of = {}, defaultdict(list), {}
        self._unheard = {name: each for name, each in self._unheard.items() if name in names}
        self.unrecognised = None
        for name, row, is_listening in zip(names, rows, listening, strict=True):
            queues, state, host, heartbeat, death, version = row
            is_gone = bool(death) or self._has_hung_up(name, heartbeat, is_listening, now)
            deadlines = [each[name] for each in self.holding.values() if name in each]
            # One that runs tasks in its own process sends no heartbeat until the task has ended.
            may_be_running = is_listening and not all(now < each < inf for each in deadlines)
            is_gone |= not (heartbeat or may_be_running)
            is_gone |= name in silent and any(now < each < inf for each in deadlines)
            workers[name] = Worker(
                name=to_text(name),
                state="gone" if is_gone else "busy" if state == b"busy" else "idle",
                host=to_text(host) if host else None,
                last_seen_at=moment(heartbeat),
            )
            queues_of[name] = queues.split(b",") if queues else self._queues_of.get(name, [])
            for queue in () if death else queues_of[name]:
                serving[queue].append(name)
            if version and not is_gone and version.partition(b".")[0] not in _KNOWN_VERSIONS:
                self.unrecognised = (
                    f"A worker runs RQ {to_text(version[:20])}, and Queuedeck knows the keys of "
                    "RQ 1 to 3 only. Use `rq requeue`."
                )
        self.workers, self.serving, self._queues_of = workers, dict(serving), queues_of

    def _has_hung_up(
        self, name: bytes, heartbeat: bytes | None, is_listening: bool | None, now: float
    ) -> bool:
        earlier = self._unheard.pop(name, None)
        if is_listening is not False:
            return False
        since = earlier[0] if earlier and earlier[1] == heartbeat else now
        self._unheard[name] = since, heartbeat
        if heartbeat and now - since < _RECONNECT_SECONDS:
            self._due_at = min(self._due_at, now + 0.5)
            return False
        return True

    def _read_silent(
        self, names: list[bytes], rows: list[list[Any]], now: float
    ) -> Pipelined[set[bytes]]:
        """Those that have missed a heartbeat. A killed one's child can keep its connection open."""
        beats = zip(
            names, (moment(row[_FIELDS.index("last_heartbeat")]) for row in rows), strict=True
        )
        holders = set[bytes]().union(*self.holding.values())
        doubted = [name for name, at in beats if name in holders and now - (at or now) > 10]
        lives = yield [("TTL", b"%s:worker:%s" % (self.prefix, name)) for name in doubted]
        pairs = zip(doubted, lives, strict=True)
        return {name for name, left in pairs if 0 <= or_else(left, -1) < _LEAST_LIFE_SECONDS}

    def _read_subscriptions(self, names: list[bytes]) -> Pipelined[list[bool | None]]:
        """A worker listens for commands on a channel of its own for as long as it lives."""
        if names and self.database.sees_clients:
            channels = (b"%s:pubsub:%s" % (self.prefix, name) for name in names)
            (counts,) = yield [("PUBSUB", "NUMSUB", *channels)]
            if or_else(counts):
                return [bool(count) for count in counts[1::2]]
        return [None] * len(names)

    def _read_limits(self, now: float) -> Pipelined[None]:
        """The tasks that a limit holds back are in one sorted set, whatever their queues."""
        (names,) = yield [("SRANDMEMBER", self.prefix + b":rl-keys", _MAX_LIMITS)]
        keys = sorted(b"%s:rl:%s:rate_limited" % (self.prefix, n) for n in or_else(names, ()))
        sizes = yield [("ZCARD", key) for key in keys]
        held = {key: size for key, size in zip(keys, sizes, strict=True) if or_else(size)}
        self._limits = {
            key: self._limits.get(key)
            or (Passes(self.prefix, key, ["origin"], self.budget), Counter())
            for key in held
        }
        limited = {key: self.limited.get(key, Counter()) for key in held}
        try:
            steps = yield from gather(
                self._limits[k][0].step(n, None, now) for k, n in held.items()
            )
        except Refused:
            return
        for (key, (_, so_far)), (rows, is_whole) in zip(self._limits.items(), steps, strict=True):
            so_far.update(origin for _, (origin,) in rows)
            if is_whole:
                limited[key] = so_far.copy()
                so_far.clear()
        self.limited = limited
