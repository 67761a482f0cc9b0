"""Finding the keys that are queues, a little in each poll."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command, Node, SlowCommand, failed, reason
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.watch.base import BOOKKEEPING
from dashboard.brokers.redis.watch.schedules import EARLIEST, LATEST
from dashboard.model.clock import monotonic
from dashboard.model.kinds import Kind
from dashboard.model.names import to_text
from dashboard.model.queue import is_named_like_schedule

Sought = str | type[FrameworkQueue]  # keys of this Redis type, or this framework's registries
_FILTERS: dict[Sought, Command] = {
    **{key_type: ("TYPE", key_type) for key_type in ("stream", "list", "zset")},
    **{each: ("MATCH", each.registry_glob) for each in FRAMEWORKS if each.registry_glob},
}
_COUNT = 1000
_FIRST_PASS_SECONDS, _LATER_PASS_SECONDS = 0.3, 0.02  # the most to spend in one poll
_REST_SECONDS = 15  # between passes, while the number of keys stands still
_MAX_REJECTED = 10_000


class Found(Struct, frozen=True):
    key: bytes
    kind: Kind
    owner: FrameworkQueue | None = None


class KeyWalk:
    """Repeated SCAN passes over the keys of one node."""

    def __init__(self, node: Node) -> None:
        self.progress = 0.0  # of the first pass
        self.gap: str | None = None
        self._node = node
        self._cursors: dict[Sought, bytes] = {}
        self._calls = 0
        self._began_at = 0.0  # of the last pass
        self._size: int | None = None  # how many keys there were then

    def step(self) -> Iterator[tuple[Sought, list[bytes]]]:
        """This poll's share of a pass. The caller's time between batches counts toward it."""
        (size,) = self._node.ask([("DBSIZE",)])
        size = None if failed(size) else size
        started = monotonic()
        if not self._cursors:
            rested = started - self._began_at > _REST_SECONDS
            if not (rested or size != self._size or 0 < (size or 0) <= _COUNT):
                return
            self._cursors, self._began_at, self._size = dict.fromkeys(_FILTERS, b"0"), started, size
            yield from ((each, [each.registry_key]) for each in FRAMEWORKS if each.registry_key)
        seconds = _FIRST_PASS_SECONDS if self.progress < 1 else _LATER_PASS_SECONDS
        while self._cursors and monotonic() - started < seconds:
            yield from self._advance()
        if self.progress < 1:
            self.progress = min(0.99, self._calls * _COUNT / (size or 1)) if self._cursors else 1

    def _advance(self) -> Iterator[tuple[Sought, list[bytes]]]:
        cursors, self._cursors = self._cursors, {}
        commands = [
            SlowCommand(("SCAN", cursor, "COUNT", _COUNT, *_FILTERS[sought]))
            for sought, cursor in cursors.items()
        ]
        self._calls += 1
        self.gap = None
        for sought, reply in zip(cursors, self._node.ask(commands), strict=True):
            if failed(reply):
                self.gap = f"Only declared queues are shown, as SCAN failed: {reason(reply)}"
                continue
            cursor, keys = reply
            if cursor != b"0":
                self._cursors[sought] = cursor
            if keys:
                yield sought, keys


class Discovery:
    def __init__(self, keyspace: Keyspace, is_new: Callable[[bytes], bool]) -> None:
        self.walks: dict[Node, KeyWalk] = {}
        self._keyspace = keyspace
        self._is_new = is_new
        self._rejected: set[bytes] = set()  # sorted sets that were found to be no schedule
        self._rejected_until = 0.0

    def step(self) -> list[Found]:
        if monotonic() > self._rejected_until or len(self._rejected) > _MAX_REJECTED:
            self._rejected, self._rejected_until = set(), monotonic() + 60
        nodes = self._keyspace.deployment.primaries(self._keyspace.db)
        self.walks = {node: self.walks.get(node) or KeyWalk(node) for node in nodes}
        batches = (batch for walk in self.walks.values() for batch in walk.step())
        return [found for sought, keys in batches for found in self._queues_among(sought, keys)]

    def _queues_among(self, sought: Sought, keys: list[bytes]) -> list[Found]:
        if not isinstance(sought, str):
            owners = self._keyspace.run(sought.find_registered(keys))
            return [Found(owner.lists[0], "list", owner) for owner in owners]
        new = [
            key
            for key in keys
            if self._is_new(key) and key not in self._rejected and not BOOKKEEPING.search(key)
        ]
        now = self._keyspace.deployment.clock.now()
        results = self._keyspace.run(gather(identify(key, sought, now) for key in new))
        self._rejected.update(key for key, found in zip(new, results, strict=True) if not found)
        return list(filter(None, results))


def identify(key: bytes, key_type: str, now: float) -> Pipelined[Found | None]:
    """The queue that a key is, or is part of. None for a sorted set that is no schedule."""
    for adapter in FRAMEWORKS:
        owner = adapter.from_key(key, is_list=key_type == "list")
        if owner and (yield from owner.prove()):
            return Found(owner.lists[0], "list", owner)
    if key_type != "zset":
        return Found(key, "list" if key_type == "list" else "stream")
    return Found(key, "schedule") if (yield from _is_schedule(key, now + 1)) else None


def _is_schedule(key: bytes, now: float) -> Pipelined[bool]:
    """All scores are times, and its name says so or some of them are still to come."""
    counts: list[Any] = yield [
        ("ZCARD", key),
        *(("ZCOUNT", key, since * u, LATEST * u) for since in (EARLIEST, now) for u in (1, 1000)),
    ]
    size, as_seconds, as_milliseconds, *to_come = counts
    if any(map(failed, counts)) or not size or size not in (as_seconds, as_milliseconds):
        return False
    return bool(any(to_come) or is_named_like_schedule(to_text(key)))
