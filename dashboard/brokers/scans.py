"""Reading a queue's messages in batches. Every such read, whoever wants it, runs through here."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from msgspec import Struct

from dashboard.brokers.turns import DECODING, FOREGROUND, Slots
from dashboard.model.errors import Refused
from dashboard.model.message import Matcher, Message, Payloads

BATCH_BYTES = 1_000_000  # about the most in a batch, unless one message alone is larger
MAX_SCANS = 24
MAX_SHORT_SCANS = 8  # beside those, so that a page of the table never waits for an export
_WAIT_SECONDS = 20  # for one of those to end
_CANCEL_SECONDS = 10
T = TypeVar("T")


class Batch(Struct):
    """Items as the broker sent them. A `Message` is made only of one that may be wanted."""

    items: Sequence[Any]
    message: Callable[[int], Message]  # by index
    cursor: Callable[[int], str]  # to go on after this index
    matcher: Matcher | None = None  # still to be applied
    payloads: Callable[[Sequence[Any]], Payloads] | None = None  # given the items
    # By indexes. Given only where a message of plain payloads has just those and its id.
    ids: Callable[[Sequence[int]], list[str]] | None = None
    filtered_out: int = 0  # read as well, and already known not to match
    unreadable: int = 0  # passed over so far, since it cannot be told whether they match
    total: int | None = None  # how many a whole scan would read
    is_last: bool = False  # the queue is known to have no more
    stopped_early: bool = False  # the scan ends here, and one from its cursor would find more
    notes: tuple[str, ...] = ()  # replace those of earlier batches
    incomplete: str | None = None  # why some messages were passed over, or will not be reached

    def candidates(self) -> Sequence[int]:
        """The indexes that may match. Most of the others are ruled out together, undecoded."""
        if self.matcher is None or self.payloads is None:
            return range(len(self.items))
        return self.matcher.candidates(self.payloads(self.items))

    def judged(self) -> Iterator[tuple[int, Message | None]]:
        """Each candidate's index, with its message if that matches. Needs the `DECODING` turn."""
        for index in self.candidates():
            message = self.message(index)
            verdict = self.matcher is None or self.matcher.matches(message)
            self.unreadable += verdict is None
            yield index, message if verdict else None
            DECODING.share()

    def take_unreadable(self) -> int:
        count, self.unreadable = self.unreadable, 0
        return count

    def matching(self) -> Sequence[int]:
        if self.matcher is None:
            return range(len(self.items))
        with DECODING:
            return [index for index, message in self.judged() if message]


Batches = Generator[Batch, None, None]
# Gives a result for each of these indexes, in parts that do not take long.
Converter = Callable[[Batch, Sequence[int]], Iterator[list[T]]]


class Scan:
    """One pass over a queue, which knows how far it has got."""

    def __init__(self, batches: Batches) -> None:
        self.scanned = self.unreadable = 0
        self.total: int | None = None
        self.notes: tuple[str, ...] = ()
        self.incomplete: str | None = None
        self.is_ended = False  # no cursor would find more; it is complete unless `incomplete`
        self.has_begun = False  # the broker has given a batch, if only an empty one
        self.is_cancelled = False  # any thread may set this
        self._batches = batches
        self._last_read: tuple[Batch, int] | None = None
        self._last_cursor: str | None = None

    def __iter__(self) -> Iterator[Batch]:
        batch = None
        for batch in self._batches:
            if self.is_cancelled:
                raise Refused("cancelled", "The reading of messages was cancelled.")
            self.has_begun, self.total, self.notes = True, batch.total, batch.notes
            self.incomplete = batch.incomplete or self.incomplete
            self.scanned += batch.filtered_out + len(batch.items)
            self.unreadable += batch.take_unreadable()
            yield batch
            FOREGROUND.give_way()
        self.is_ended = not (batch and batch.stopped_early)

    def messages(self, goes_on: Callable[[], bool] = lambda: True) -> Iterator[Message]:
        """Those that match. `goes_on` is asked after each one that had to be decoded.

        Both it and the caller's handling of a message have the `DECODING` turn.
        """
        for batch in self:
            last = len(batch.items) - 1
            with DECODING:
                for index, message in batch.judged():
                    self._last_read = batch, index
                    self.unreadable += batch.take_unreadable()
                    if message:
                        yield message
                    if not goes_on():
                        self.scanned -= last - index
                        self.is_ended = batch.is_last and index == last
                        return
                if batch.items:
                    self._last_read = batch, last
                if not (batch.is_last or goes_on()):
                    return

    def converted(self, convert: Converter[T], goes_on: Callable[[], bool]) -> Iterator[list[T]]:
        """The same, converted a batch at a time."""
        for batch in self:
            indexes, done = batch.matching(), 0
            with DECODING:
                for part in convert(batch, indexes):
                    done += len(part)
                    self._last_read = batch, indexes[done - 1]
                    yield part
                    if done < len(indexes) and not goes_on():
                        return
                    DECODING.share()
            if batch.items:
                self._last_read = batch, len(batch.items) - 1
            if not (batch.is_last or goes_on()):
                return

    @property
    def cursor(self) -> str | None:
        """Goes on after the last that has been handed on, if any has."""
        last = self._last_read
        return last[0].cursor(last[1]) if last else self._last_cursor

    def close(self) -> None:
        """Gives back what it holds on the broker, and lets go of its last batch."""
        self._last_cursor, self._last_read = self.cursor, None
        self._batches.close()


class Scans:
    def __init__(self) -> None:
        self._running: set[Scan] = set()
        self._changed = threading.Condition()
        self._slots = Slots(MAX_SCANS, f"{MAX_SCANS} queues are being read.")
        self._short_slots = Slots(MAX_SHORT_SCANS, f"{MAX_SHORT_SCANS} other pages are being read.")

    @contextmanager
    def run(self, batches: Batches, *, is_short: bool = False) -> Iterator[Scan]:
        """Leaving it closes the batches, and so gives back whatever they hold on the broker."""
        scan, slots = Scan(batches), self._short_slots if is_short else self._slots
        with slots.held(_WAIT_SECONDS), DECODING.for_work(is_short=is_short):
            with self._changed:
                self._running.add(scan)
            try:
                with closing(scan):
                    yield scan
            finally:
                with self._changed:
                    self._running.remove(scan)
                    self._changed.notify_all()

    def cancel_all(self) -> None:
        with self._changed:
            for scan in self._running:
                scan.is_cancelled = True
            self._changed.wait_for(lambda: not self._running, _CANCEL_SECONDS)
