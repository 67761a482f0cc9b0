"""Finding the keys that are queues, a little in each poll."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from dashboard.brokers.redis import frameworks
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.frameworks import JobQueue
from dashboard.brokers.redis.node import Command, Node, SlowCommand, failed, reason
from dashboard.brokers.redis.pipelining import Pipelined, gather, run_pipelined
from dashboard.brokers.redis.watch.lists import EARLIEST, LATEST
from dashboard.model.clock import monotonic
from dashboard.model.kinds import Kind

_COUNT = 1000
_FILTERS: dict[str, Command] = {
    "stream": ("TYPE", "stream"),
    "list": ("TYPE", "list"),
    "zset": ("TYPE", "zset"),
    "bindings": ("MATCH", b"*" + frameworks.CELERY_BINDINGS + b"*"),
}
_FIRST_PASS_SECONDS, _LATER_PASS_SECONDS = 0.3, 0.02  # in one poll
_REST_SECONDS = 15  # between passes, while the number of keys stands still
_MAX_PASSED_OVER = 10_000
_SCHEDULE_NAME = re.compile(rb"delay|schedul|retr[yi]|defer|due|timer|later", re.IGNORECASE)


class Found(Struct, frozen=True):
    key: bytes
    kind: Kind
    jobs: JobQueue | None = None


class Scan:
    """Passes over the keys of one node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.progress = 0.0  # of the first pass
        self.gap: str | None = None
        self._cursors: dict[str, bytes] = {}
        self._calls = 0
        self._began = (0.0, -1)  # when the last pass did, and how many keys there were

    def step(self, take: Callable[[str, list[bytes]], None]) -> None:
        (size,) = self.node.ask([("DBSIZE",)])
        size = -1 if failed(size) else size
        started = monotonic()
        if not self._cursors:
            rested = started - self._began[0] > _REST_SECONDS
            if not (rested or size != self._began[1] or 0 < size <= _COUNT):
                return
            self._cursors, self._began = dict.fromkeys(_FILTERS, b"0"), (started, size)
            take("registries", [])
        seconds = _FIRST_PASS_SECONDS if self.progress < 1 else _LATER_PASS_SECONDS
        while self._cursors and monotonic() - started < seconds:
            self._advance(take)
        if self.progress < 1:
            self.progress = min(0.99, self._calls * _COUNT / max(size, 1)) if self._cursors else 1

    def _advance(self, take: Callable[[str, list[bytes]], None]) -> None:
        cursors, self._cursors = self._cursors, {}
        commands = [
            SlowCommand(("SCAN", at, "COUNT", _COUNT, *_FILTERS[n])) for n, at in cursors.items()
        ]
        self._calls += 1
        self.gap = None
        for name, reply in zip(cursors, self.node.ask(commands), strict=True):
            if failed(reply):
                self.gap = f"Only declared queues are shown, as SCAN failed: {reason(reply)}"
                continue
            if reply[0] != b"0":
                self._cursors[name] = reply[0]
            if reply[1]:
                take(name, reply[1])


class Discovery:
    def __init__(self, keyspace: Keyspace, is_new: Callable[[bytes], bool]) -> None:
        self._keyspace = keyspace
        self._is_new = is_new
        self._scans: dict[Node, Scan] = {}
        self._passed_over: set[bytes] = set()  # sorted sets that are no schedule
        self._passed_over_until = 0.0

    @property
    def scans(self) -> Iterable[Scan]:
        return self._scans.values()

    def step(self) -> list[Found]:
        if monotonic() > self._passed_over_until or len(self._passed_over) > _MAX_PASSED_OVER:
            self._passed_over, self._passed_over_until = set(), monotonic() + 60
        nodes = self._keyspace.deployment.primaries(self._keyspace.db)
        self._scans = {node: self._scans.get(node) or Scan(node) for node in nodes}
        found: list[Found] = []
        for scan in self.scans:
            scan.step(lambda name, keys: found.extend(self._sort_out(name, keys)))
        return found

    def _sort_out(self, name: str, keys: list[bytes]) -> list[Found]:
        if name in ("registries", "bindings"):
            return run_pipelined(self._keyspace, _registered(keys))
        new = [
            key
            for key in keys
            if self._is_new(key)
            and key not in self._passed_over
            and not frameworks.BOOKKEEPING.search(key)
        ]
        now = self._keyspace.deployment.clock.now()
        results = run_pipelined(self._keyspace, gather(identify(key, name, now) for key in new))
        self._passed_over.update(k for k, found in zip(new, results, strict=True) if not found)
        return list(filter(None, results))


def identify(key: bytes, key_type: str, now: float) -> Pipelined[Found | None]:
    for jobs in frameworks.candidates(key, is_list=key_type == "list"):
        if 1 in (yield [jobs.command(proof) for proof in jobs.layout.proofs]):
            return Found(jobs.lists[0], "list", jobs)
    if key_type != "zset":
        return Found(key, "list" if key_type == "list" else "stream")
    return Found(key, "schedule") if (yield from _is_schedule(key, now + 1)) else None


def _is_schedule(key: bytes, now: float) -> Pipelined[bool]:
    """All scores are times, and its name says so or some of them are still to come."""
    counts: list[Any] = yield [
        ("ZCARD", key),
        *(("ZCOUNT", key, since * u, LATEST * u) for since in (EARLIEST, now) for u in (1, 1000)),
    ]
    if any(map(failed, counts)) or not counts[0] or counts[0] not in counts[1:3]:
        return False
    return bool(any(counts[3:]) or _SCHEDULE_NAME.search(key))


def _registered(bindings: list[bytes]) -> Pipelined[list[Found]]:
    """Job queues that are listed in a set, and so can be found while they are empty."""
    bindings = [key for key in bindings if not key.endswith((b".pidbox", b".celeryev"))]
    replies = yield [("SMEMBERS", key) for key in bindings or [b"rq:queues"]]
    listed: list[Any] = [[] if failed(reply) else reply for reply in replies]
    if bindings:
        queues = [
            JobQueue(frameworks.CELERY, key.partition(frameworks.CELERY_BINDINGS)[0], name)
            for key, members in zip(bindings, listed, strict=True)
            for member in members
            if (name := member.rpartition(b"\x06\x16")[2])
        ]
    else:
        queues = [JobQueue(frameworks.RQ, b"", key.removeprefix(b"rq:queue:")) for key in listed[0]]
    return [Found(jobs.lists[0], "list", jobs) for jobs in queues]
