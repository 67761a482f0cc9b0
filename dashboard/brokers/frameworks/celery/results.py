"""Watching the result backend of one Redis server, on a thread, so that no poll waits for it.

Celery publishes each result as it stores it, which tells of new failures at once. Passes of SCAN
find the older ones, and any that were missed.
"""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from dashboard.brokers.frameworks.celery.bindings import BINDINGS
from dashboard.brokers.frameworks.celery.failures import Failed, FailureIndex, Listing
from dashboard.brokers.frameworks.celery.records import (
    HEAD_BYTES,
    KEY,
    first_records,
    read_record,
    status_in,
)
from dashboard.brokers.frameworks.celery.retry_errors import RetryErrors
from dashboard.brokers.frameworks.recent_failures import SAMPLE
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.deployment import Deployment, Keyspace
from dashboard.brokers.redis.listening import Listener
from dashboard.brokers.redis.node import checked, parse_info
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem, Unavailable

log = logging.getLogger(__name__)
_PATTERN = b"*" + KEY + b"*"
_SCAN_COUNT = 500
_WHOLE_AT_ONCE = 50
_STEP_SECONDS = 0.05
_MAX_HEARD = 50_000
_BROKER_KEYS = [BINDINGS + each for each in (b"celery", b"celeryev", b"celery.pidbox")]


class _Walk(Struct):
    """The passes over one database."""

    steps: Iterator[None] | None = None  # of the pass that is under way
    size: int = 0  # how many keys there were as it began
    cost: float = 0.0  # the seconds that it has taken
    ended_at: float | None = None
    listening_since: float | None = None


class Results:
    def __init__(self, deployment: Deployment, interval: float, db: int | None = None) -> None:
        """`db`: where the settings say that it is. Without one, every database is searched."""
        self.listing = Listing()
        self.databases = frozenset(() if db is None else [db])  # those that hold results
        self.brokers = frozenset[int]()  # those that hold some Celery's queues
        self.unreadable = frozenset[int]()  # those with records in a form that we cannot read
        self.is_complete = False  # every database has had a pass
        self.listed_until = 0.0  # the listing has all that was heard before then
        self.problem: str | None = None
        self.index = FailureIndex()
        self.retry_errors = RetryErrors()
        self.sending = threading.Lock()  # held from checking records until they are marked
        self._deployment, self._interval, self._db = deployment, interval, db
        self._walks: dict[int, _Walk] = {}
        self._sizes: dict[int, int] = {}
        self._heard: deque[bytes] = deque(maxlen=_MAX_HEARD)
        self._listener: Listener | None = None
        self._checks: Iterator[None] | None = None
        self._checked: object = None  # what had been seen when the last round of checks began
        self._heard_count = self._heard_by_sizes = 0
        self._list_at = self._check_at = self._size_at = 0.0
        self._closing, self._has_read = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="results", daemon=True)
        self._thread.start()
        self._has_read.wait(0.5)  # so that a single poll sees a backend of the usual size

    def keyspace(self, db: int) -> Keyspace:
        return Keyspace(self._deployment, db)

    def is_listening_in(self, db: int) -> bool:
        own = self._db or self._deployment.endpoint.db or 0
        return db == own and bool(self._listener and self._listener.since)

    def read_again(self, keys: Sequence[bytes]) -> None:
        self._heard += keys

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
        if self._listener:
            self._listener.close()
        if self._db is not None:
            self._deployment.close()

    def _run(self) -> None:
        rest = 0.0
        while not self._closing.wait(rest):
            try:
                rest, self.problem = self._step(), None
            except Problem as error:
                rest = self._start_over(error.detail)
            except Exception:
                log.exception("Reading a result backend failed")
                rest = 60 + self._start_over("An error in Queuedeck ended the reading.")
            if self.is_complete or self.problem:
                self._has_read.set()

    def _start_over(self, problem: str) -> float:
        self.problem, self._walks, self._checks, self._size_at = problem, {}, None, 0
        self._checked = None
        return max(1, self._interval)

    def _step(self) -> float:
        """Returns how long to rest."""
        if monotonic() >= self._size_at:
            self._read_sizes()
        now = self._deployment.clock.local.now()
        has_read_all = self._read_heard()
        spent = self._walk()
        self._check_known()
        self.retry_errors.read(map(self.keyspace, self.databases))
        walks = self._walks.values()
        is_complete = self.is_complete or all(each.ended_at for each in walks)
        is_due = monotonic() >= self._list_at or is_complete != self.is_complete
        if self.index.has_changed and is_due:
            began, self.listing = monotonic(), self.index.listing()
            self._list_at = monotonic() + 10 * (monotonic() - began)
            latest = (each for group in self.listing.groups.values() for each in group[:SAMPLE])
            self.read_again([each.key for each in latest if each.error is None])
        self.is_complete = is_complete
        if has_read_all and not self.index.has_changed:
            self.listed_until = now
        if any(each.steps for each in walks):
            return spent * (9 if self.is_complete else 1)
        return 0.01 if self._heard else min(self._interval / 2, 0.25)

    def _read_sizes(self) -> None:
        deployment, self._size_at = self._deployment, monotonic() + self._interval
        own = self._db or deployment.endpoint.db or 0
        self._heard_by_sizes = self._heard_count
        if self._db is not None:
            deployment.locate()
        sizes: dict[int, int] = {}
        for node in deployment.primaries(own):
            info = or_else(node.ask([("INFO", "keyspace")])[0]) if self._db is None else None
            if info is None:
                sizes[own] = sizes.get(own, 0) + or_else(node.ask([("DBSIZE",)])[0], 1)
            for name, figures in parse_info([info or b""]).items():
                if name.startswith("db"):
                    db, count = int(name[2:]), int(figures.partition(",")[0].partition("=")[2])
                    sizes[db] = sizes.get(db, 0) + count
        self._sizes = sizes
        self._walks = {db: self._walks.get(db) or _Walk() for db in sizes}
        if not self._listener:
            self._listener = Listener(self.keyspace(own), "PSUBSCRIBE", [_PATTERN], self._hear)

    def _hear(self, key: bytes, value: bytes) -> None:
        self._heard_count += 1
        is_news = status_in(value) in ("FAILURE", None) or _id_in(key) in self.index.failed
        if is_news or (not self.databases and not self._heard):
            self._heard.append(key)

    def _read_heard(self) -> bool:
        """Returns whether that was all. A channel does not say which database its key is in."""
        count, most = len(self._heard), 2 * _SCAN_COUNT
        keys = list({self._heard.popleft() for _ in range(min(count, most))})
        for db in sorted({*self.databases, *self._sizes}, key=lambda db: db not in self.databases):
            keys = self._if_allowed(db, keys) if keys else keys
        return count <= most

    def _if_allowed(self, db: int, keys: list[bytes]) -> list[bytes]:
        try:
            return self._read(db, keys)
        except Unavailable as error:
            if error.state != "denied" or db in self.databases:
                raise
            return keys

    def _read(self, db: int, keys: list[bytes], *, in_pass: bool = False) -> list[bytes]:
        """Returns the keys that are not there."""
        keyspace, index = self.keyspace(db), self.index
        heads = keyspace.ask([("GETRANGE", key, 0, HEAD_BYTES - 1) for key in keys])
        absent, wanted = [], []
        for key, head in zip(keys, map(or_else, heads), strict=True):
            status = head and status_in(head)
            if head and status in ("FAILURE", None):
                wanted += [] if in_pass and status and _id_in(key) in index.failed else [key]
            elif index.failed or index.removed:
                index.remove(db, _id_in(key), is_deleted=not head)
            absent += [] if head else [key]
        if len(absent) < len(keys) and db not in self.databases:
            self.databases |= {db}
        while wanted:
            now = self._deployment.clock.local.now()
            values = keyspace.run(first_records(wanted[:_WHOLE_AT_ONCE]))
            some, wanted = wanted[: len(values)], wanted[len(values) :]
            for key, value in zip(some, map(or_else, values), strict=True):
                if (record := read_record(value or b"")).has_failed:
                    index.add(db, key, record, now, in_pass=in_pass)
                else:
                    index.remove(db, _id_in(key), is_deleted=not value)
                    self.unreadable |= {db} if value and not record.fields else set()
        return absent

    def _walk(self) -> float:
        """Goes on with the passes, smallest database first. Returns the time that it took."""
        started, since = monotonic(), self._listener.since if self._listener else None
        for db, walk in sorted(self._walks.items(), key=lambda item: self._sizes[item[0]]):
            size = self._sizes[db]
            if not walk.steps and _is_due(walk, size, since):
                walk.steps, walk.size, walk.cost = self._pass(db), size, 0
                walk.listening_since = since
            while walk.steps and (began := monotonic()) - started < _STEP_SECONDS:
                try:
                    next(walk.steps)
                except StopIteration:
                    walk.steps, walk.ended_at = None, monotonic()
                except Unavailable as error:
                    if error.state != "denied" or db in self.databases:
                        raise
                    walk.steps, walk.ended_at, walk.cost = None, monotonic(), 15
                walk.cost += monotonic() - began
        return monotonic() - started

    def _pass(self, db: int) -> Iterator[None]:
        is_broker = 1 in self.keyspace(db).ask([("EXISTS", key) for key in _BROKER_KEYS])
        self.brokers = self.brokers | {db} if is_broker else self.brokers - {db}
        for node in self._deployment.primaries(db):
            cursor: Any = None
            while cursor != b"0":
                count = _SCAN_COUNT * (4 if node.pacer.is_far else 1)
                (reply,) = node.ask([("SCAN", cursor or 0, "MATCH", _PATTERN, "COUNT", count)])
                cursor, keys = checked(reply)
                self._read(db, keys, in_pass=True)
                if cursor != b"0":
                    yield
        self.index.end_pass(db)

    def _check_known(self) -> None:
        """Nothing is published when a record expires, or is deleted or restored."""
        # A record can come and go between two readings of the sizes, so a check follows the second.
        seen, began = (self._sizes, self._heard_by_sizes), monotonic()
        if began < self._check_at:
            return
        if not self._checks and seen != self._checked:
            self._checks, self._checked = self._check_round(), seen
        while self._checks and monotonic() - began < _STEP_SECONDS:
            if next(self._checks, True):
                self._checks = None
        self._check_at = began + 10 * (monotonic() - began)

    def _check_round(self) -> Iterator[None]:
        deleted = [each for each in self.index.removed.values() if each]
        for failed, exists in ((list(self.index.failed.values()), True), (deleted, False)):
            for start in range(0, len(failed), _SCAN_COUNT):
                some: list[Failed] = sorted(failed[start : start + _SCAN_COUNT], key=lambda f: f.db)
                for db, group in groupby(some, lambda each: each.db):
                    keys = [each.key for each in group]
                    if self.keyspace(db).ask([("EXISTS", *keys)]) != [len(keys) * exists]:
                        self._read(db, keys, in_pass=True)
                yield


def _is_due(walk: _Walk, size: int, listening_since: float | None) -> bool:
    """A rest is a multiple of what the last pass took, which bounds the load on any database."""
    if walk.ended_at is None:
        return True
    rested = monotonic() - walk.ended_at
    if size > 1.1 * walk.size:
        return rested > 4 * walk.cost
    if listening_since != walk.listening_since or (not listening_since and size != walk.size):
        return rested > 20 * walk.cost
    return rested > max(1 if size != walk.size else 30, 200 * walk.cost)


def _id_in(key: bytes) -> str:
    return key.rpartition(KEY)[2].decode(errors="replace")
