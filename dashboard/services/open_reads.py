"""Scans that go on between requests: a look, a tail, a count by field."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from dashboard.brokers.scans import Scan
from dashboard.model.clock import monotonic
from dashboard.model.message import PAGE_BYTES, Message

_KEPT_SECONDS = 120
_KEPT_READS = 16
_WAITS_FOR_ROOM_SECONDS = 120  # from its start; a look keeps messages from consumers meanwhile
_KEPT_BYTES = 4 * PAGE_BYTES
OpenScan = Callable[[str | None], AbstractContextManager[Scan]]  # from a cursor


class Progress(Struct, frozen=True, kw_only=True):
    """How far a scan has got. It is complete when it has no `next` and is not `incomplete`."""

    scanned: int  # for this answer
    next: str | None
    total: int | None  # how many a whole scan would read
    notes: tuple[str, ...]
    incomplete: str | None  # the note that says why some were passed over or not reached


def progress_of(scan: Scan, scanned: int, cursor: str | None, incomplete: str | None) -> Progress:
    notes = (incomplete, *scan.notes) if incomplete else scan.notes
    return Progress(
        scanned=scanned, next=cursor, total=scan.total, notes=notes, incomplete=incomplete
    )


class Collector(Protocol):
    size_bytes: int

    def add(self, message: Message, scan: Scan) -> None: ...

    def is_full(self) -> bool: ...


class Rows:
    """Numbered messages that wait for their reader, each with the cursor that goes on after it."""

    most = 2000

    def __init__(self) -> None:
        self.first = self.size_bytes = 0  # `first` is the number of the oldest that is kept
        self._rows: deque[tuple[Message, str | None]] = deque()
        self._lock = threading.Lock()

    @property
    def end(self) -> int:
        with self._lock:
            return self.first + len(self._rows)

    def add(self, message: Message, scan: Scan) -> None:
        with self._lock:
            self._rows.append((message, scan.cursor))
            self.size_bytes += message.size

    def is_full(self) -> bool:
        return len(self._rows) >= self.most or self.size_bytes >= PAGE_BYTES

    def drop_before(self, number: int) -> None:
        with self._lock:
            while self.first < number and self._rows:
                self.size_bytes -= self._rows.popleft()[0].size
                self.first += 1

    def since(self, number: int) -> tuple[int, list[tuple[Message, str | None]]]:
        """Those that are kept from this number on, and the number of the first of them."""
        with self._lock:
            return max(number, self.first), list(self._rows)[max(0, number - self.first) :]


class LatestRows(Rows):
    """For a tail, which cannot wait for its reader, so the oldest make room."""

    most = 10_000

    def add(self, message: Message, scan: Scan) -> None:
        super().add(message, scan)
        while len(self._rows) > self.most or self.size_bytes > PAGE_BYTES:
            self.drop_before(self.first + 1)

    def is_full(self) -> bool:
        return False


C = TypeVar("C", bound=Collector)


class OpenRead(Generic[C]):
    """A scan in a thread of its own, which stops once nobody has asked for `idle_seconds`."""

    def __init__(
        self, queue_id: str, collector: C, idle_seconds: float, cursor: str | None = None
    ) -> None:
        self.token, self.queue_id, self.collector = uuid.uuid4().hex, queue_id, collector
        self.scan: Scan | None = None
        self.asked_at = monotonic()
        self._idle_seconds, self._cursor = idle_seconds, cursor
        self._thread = threading.Thread()
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._incomplete: str | None = None
        self._reported = 0  # of the scan's count

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_ended(self) -> bool:
        return not self.is_running and self.scan is not None and self.scan.is_ended

    def resume(self, open_scan: OpenScan, *, waits_for_room: bool = False) -> None:
        """Start, or go on from where the last scan stopped."""
        with self._lock:
            if not (self.is_running or self.is_ended):
                self.asked_at, self._error = monotonic(), None
                arguments = open_scan, waits_for_room
                self._thread = threading.Thread(target=self._run, args=arguments, daemon=True)
                self._thread.start()

    def wait(self, seconds: float, is_ready: Callable[[], object] = bool) -> None:
        """Until the scan has stopped or has enough for an answer. Raises what stopped it."""
        deadline = monotonic() + seconds
        self.asked_at = monotonic()
        while self.is_running and not (self.scan and (is_ready() or monotonic() > deadline)):
            self._thread.join(0.01)
            self.asked_at = monotonic()
        if self._error:
            raise self._error

    def progress(self, cursor: str | None) -> Progress:
        with self._lock:
            scan = self.scan
            assert scan, "wait() returns only once there is a scan"
            before, self._reported = self._reported, scan.scanned
            self._incomplete = scan.incomplete or self._incomplete
            return progress_of(scan, self._reported - before, cursor, self._incomplete)

    def _run(self, open_scan: OpenScan, waits_for_room: bool) -> None:
        waits_until = monotonic() + (_WAITS_FOR_ROOM_SECONDS if waits_for_room else 0)

        def is_wanted() -> bool:
            return monotonic() - self.asked_at <= self._idle_seconds and not scan.is_cancelled

        def goes_on() -> bool:
            while self.collector.is_full() and is_wanted() and monotonic() < waits_until:
                time.sleep(0.005)
            return is_wanted() and not self.collector.is_full()

        try:
            with open_scan(self._cursor) as scan:
                with self._lock:
                    if self.scan:
                        self._reported -= self.scan.scanned
                        self._incomplete = self.scan.incomplete or self._incomplete
                    self.scan = scan
                try:
                    for message in scan.messages(goes_on):
                        self.collector.add(message, scan)
                finally:
                    self._cursor = scan.cursor or self._cursor
        except Exception as error:  # the request that waits for it reports it
            self._error = error


class OpenReads:
    """By key. Those that have stopped are forgotten, oldest first."""

    def __init__(self) -> None:
        self._reads: dict[str, OpenRead[Any]] = {}
        self._lock = threading.Lock()

    def find(self, key: str, queue_id: str, kind: type[C]) -> OpenRead[C] | None:
        read = self._reads.get(key)
        is_same = read and read.queue_id == queue_id and isinstance(read.collector, kind)
        return read if is_same else None

    def keep(self, key: str, read: OpenRead[C]) -> OpenRead[C]:
        with self._lock:
            kept, size = {key: read}, 0
            for old_key, old in sorted(self._reads.items(), key=lambda item: -item[1].asked_at):
                size += old.collector.size_bytes
                is_fresh = monotonic() - old.asked_at < _KEPT_SECONDS
                if old.is_running or (is_fresh and len(kept) < _KEPT_READS and size <= _KEPT_BYTES):
                    kept.setdefault(old_key, old)
            self._reads = kept
        return read
