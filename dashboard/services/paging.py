"""From a scan to one answer, within about a second. Its `next` goes on from there."""

import re
import threading
from collections.abc import Callable
from itertools import takewhile
from typing import Generic, TypeVar

from msgspec.structs import replace

from dashboard.brokers.base import Broker
from dashboard.brokers.scans import Converter, Scan, Scans
from dashboard.brokers.turns import DECODING
from dashboard.messages.tally import Tally
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest, Busy, Problem
from dashboard.model.message import Message, Selection
from dashboard.model.queue import Queue
from dashboard.model.wording import counted
from dashboard.services.open_reads import (
    LatestRows,
    OpenRead,
    OpenReads,
    OpenScan,
    Progress,
    Rows,
    progress_of,
)

MAX_TAILS = 8
_SHORT_PAGE = 100  # messages
_ANSWER_SECONDS = 0.7
# How long a scan goes on with nobody asking. One that can be resumed at no cost stops at once.
_LOOK_IDLE_SECONDS, _TAIL_IDLE_SECONDS, _RESUMABLE_IDLE_SECONDS = 5, 10, 0.1
# The open read, the number of its next row, and the broker's own cursor for when it is forgotten.
_CURSOR = re.compile(r"([0-9a-f]{32})\.([0-9]{1,15})\.(.*)")
_PAGE_SECONDS = 2  # of decoding what is on one page
T = TypeVar("T")


class Page(Generic[T]):
    """Messages, each turned at once into what its reader gets, so that few are held unpacked."""

    def __init__(
        self,
        limit: int,
        convert: Callable[[Message], T],
        size_of: Callable[[T], int],
        room: int,
        convert_many: Converter[T] | None = None,
    ) -> None:
        """`room`: the size at which it is full. With `convert_many`, it may pass its limits."""
        self.convert_many = convert_many
        self.items: list[T] = []
        self.limit, self.seconds_spent = limit, 0.0
        self._convert, self._size_of, self._room = convert, size_of, room

    def add(self, message: Message) -> None:
        began = monotonic()
        self.items.append(item := self._convert(message))
        self._room -= self._size_of(item)
        self.seconds_spent += monotonic() - began

    def extend(self, converted: list[T]) -> None:
        self.items += converted
        self._room -= sum(map(self._size_of, converted))

    @property
    def is_full(self) -> bool:
        has_room = len(self.items) < self.limit and self._room > 0
        return not has_room or self.seconds_spent > _PAGE_SECONDS


class Counting:
    """A tally as the collector of an open read."""

    can_start_again = False

    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    @property
    def size_bytes(self) -> int:
        return 500 * len(self.tally.counts)

    def add(self, message: Message, scan: Scan) -> None:
        self.tally.add(message)

    def is_full(self) -> bool:
        return False


class Paging:
    def __init__(self, broker_of: Callable[[str], Broker], scans: Scans) -> None:
        self._broker_of, self._scans = broker_of, scans
        self._open = OpenReads()
        self._tails: list[OpenRead[LatestRows]] = []
        self._starting_tail = threading.Lock()

    def fill(
        self,
        page: Page[T],
        queue: Queue,
        selection: Selection,
        cursor: str | None,
        *,
        scans_past_page: bool,
    ) -> Progress:
        """`scans_past_page`: more than this page may have to be read, as in a search or export."""
        if queue.read_by == "tail":
            return self._tail(page, queue, selection, cursor)
        is_short = not scans_past_page and page.limit <= _SHORT_PAGE
        most = None if scans_past_page or selection.ids else page.limit
        open_scan = self._opener(queue, selection, most, is_short=is_short)
        if _holds_messages(queue):
            with DECODING.for_work(is_short=is_short):
                return self._look(page, queue, open_scan, cursor, scans_past_page)

        def goes_on() -> bool:
            is_early = monotonic() - page.seconds_spent < deadline or not scan.cursor
            return is_early and not page.is_full

        with open_scan(cursor) as scan:
            deadline = monotonic() + _ANSWER_SECONDS
            if page.convert_many:
                for converted in scan.converted(page.convert_many, goes_on):
                    page.extend(converted)
            else:
                for message in scan.messages(goes_on):
                    page.add(message)
        more = None if scan.is_ended else scan.cursor
        return progress_of(scan, scan.scanned, scan.unreadable, more, scan.incomplete)

    def count(
        self, queue: Queue, selection: Selection, cursor: str | None, tally: Tally
    ) -> tuple[Tally, Progress]:
        """Adds to `tally`, or with a cursor to the one that its count began with."""
        if not cursor:
            idle_seconds = _LOOK_IDLE_SECONDS if _holds_messages(queue) else _RESUMABLE_IDLE_SECONDS
            read = OpenRead(queue.id, Counting(tally), idle_seconds)
            self._open.keep(read.token, read)
        elif found := self._open.find(cursor, queue.id, Counting):
            read = found
        else:
            raise BadRequest("bad-cursor", "That count has been forgotten. Start it again.")
        read.resume(self._opener(queue, selection, None))
        try:
            read.wait(_ANSWER_SECONDS)
        except Problem:
            read.is_reported = not cursor  # nobody has the token of a count that failed at once
            raise
        more = None if read.is_ended else read.token
        return read.collector.tally, read.progress(more)

    def _opener(
        self,
        queue: Queue,
        selection: Selection,
        max_messages: int | None,
        *,
        is_short: bool = False,
    ) -> OpenScan:
        broker = self._broker_of(queue.broker)
        return lambda cursor: self._scans.run(
            broker.scan(queue, selection, cursor, max_messages), is_short=is_short
        )

    def _look(
        self,
        page: Page[T],
        queue: Queue,
        open_scan: OpenScan,
        cursor: str | None,
        scans_past_page: bool,
    ) -> Progress:
        limit = page.limit
        token, number, position = _parsed(cursor)
        read = self._open.find(token, queue.id, Rows)
        if not (read and read.collector.first <= number <= read.collector.end):
            rows = Rows(self._open.has_room)
            read, number = OpenRead(queue.id, rows, _LOOK_IDLE_SECONDS, position), 0
        rows = read.collector
        rows.drop_before(number)
        # Waiting for the reader keeps messages from consumers. It is worth that only where the
        # rows make so few pages that the look would have to be repeated for nearly every one.
        waits = scans_past_page and 2 * limit >= rows.most
        self._open.keep(read.token, read)
        if rows.end == number:
            read.resume(open_scan, waits_for_room=waits)
        if scans_past_page:
            read.wait(
                _ANSWER_SECONDS, lambda: waits and (rows.is_full() or rows.end >= number + limit)
            )
        else:  # a plain look answers only when its messages are back in the queue
            read.wait(float("inf"))
        is_ended = read.is_ended
        with DECODING:
            for message, after in takewhile(lambda _: not page.is_full, rows.since(number)[1]):
                page.add(message)
                number, position = number + 1, after
                DECODING.share()
        more = (
            None if is_ended and number == rows.end else f"{read.token}.{number}.{position or ''}"
        )
        return replace(read.progress(more), found_ahead=rows.end - number)

    def _tail(
        self, page: Page[T], queue: Queue, selection: Selection, cursor: str | None
    ) -> Progress:
        """Everyone who tails a channel shares one subscription, and applies their own search."""
        token, number, _ = _parsed(cursor)
        with self._starting_tail:
            read = self._open.find(queue.id, queue.id, LatestRows)
            if not (read and read.is_running):
                self._tails = [each for each in self._tails if each.is_running]
                if len(self._tails) >= MAX_TAILS:
                    detail = f"{MAX_TAILS} channels are being tailed already."
                    raise Busy(detail, "too-many-tails")
                read = OpenRead(queue.id, LatestRows(), _TAIL_IDLE_SECONDS)
                self._open.keep(queue.id, read).resume(self._opener(queue, Selection(), None))
                self._tails.append(read)
        rows, is_same = read.collector, token == read.token
        number = number if is_same else 0
        read.wait(float("inf"), lambda: read.scan and read.scan.has_begun)
        read.wait(_ANSWER_SECONDS, lambda: not is_same or rows.end > number)
        first, heard = rows.since(number)
        numbered = list(enumerate((message for message, _ in heard), first + 1))
        end, deadline, unreadable = first + len(heard), monotonic() + _PAGE_SECONDS, 0
        with DECODING:
            # With no cursor, the latest that were heard.
            for after, message in numbered if cursor else reversed(numbered):
                is_named = selection.ids is None or message.id in selection.ids
                verdict = is_named and (not selection.matcher or selection.matcher.matches(message))
                unreadable += verdict is None
                if verdict:
                    page.add(message)
                if page.is_full or monotonic() > deadline:
                    end = after if cursor else end
                    break
                DECODING.share()
        if not cursor:
            page.items.reverse()
        gap = None
        if cursor and not is_same:
            gap = "Queuedeck was not listening for a time, and missed whatever was published then."
        elif cursor and first > number:
            gap = f"{counted(first - number, 'message')} went by too fast to show."
        return Progress(
            scanned=end - first,
            unreadable=unreadable,
            next=f"{read.token}.{end}.",
            total=None,
            notes=(gap,) if gap else (),
            incomplete=gap,
        )


def _holds_messages(queue: Queue) -> bool:
    """Whether a scan keeps them from consumers, and cannot be resumed but only repeated."""
    return queue.read_by == "look" and not queue.seeks_by


def _parsed(cursor: str | None) -> tuple[str, int, str | None]:
    if not cursor:
        return "", 0, None
    if not (found := _CURSOR.fullmatch(cursor)):
        raise BadRequest("bad-cursor", "That is not a cursor of this queue.")
    return found[1], int(found[2]), found[3] or None
