"""What RQ's queues share: workers, the suspension, and rate limits."""

from collections import Counter, defaultdict
from collections.abc import Callable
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
        self.holding: dict[bytes, set[bytes]] = {}  # each queue sets who holds its tasks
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
        is_new = any(names - (self.workers or {}).keys() for names in self.holding.values())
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
        workers, serving, queues_of = {}, defaultdict(list), {}
        unheard, self._unheard, self.unrecognised = self._unheard, {}, None
        for name, row, is_listening in zip(names, rows, listening, strict=True):
            queues, state, host, heartbeat, death, version = row
            is_gone = bool(death) or not (heartbeat or is_listening)
            if is_listening is False:
                since, then = unheard.get(name, (now, heartbeat))
                self._unheard[name] = since, _ = (since if then == heartbeat else now), heartbeat
                is_gone = is_gone or now - since >= _RECONNECT_SECONDS
                self._due_at = min(self._due_at, self._due_at if is_gone else now + 0.5)
            workers[name] = Worker(
                name=to_text(name),
                state="gone" if is_gone else "busy" if state == b"busy" else "idle",
                host=to_text(host) if host else None,
                last_seen_at=moment(heartbeat),
            )
            queues_of[name] = queues.split(b",") if queues else self._queues_of.get(name, [])
            for queue in queues_of[name]:
                serving[queue].append(name)
            if version and not is_gone and version.partition(b".")[0] not in _KNOWN_VERSIONS:
                self.unrecognised = (
                    f"A worker runs RQ {to_text(version[:20])}, and Queuedeck knows the keys of "
                    "RQ 1 to 3 only. Use `rq requeue`."
                )
        self.workers, self.serving, self._queues_of = workers, dict(serving), queues_of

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
