"""From a scan to one answer, within about a second. Its `next` goes on from there."""

import re
import threading
from collections.abc import Callable
from itertools import islice

from dashboard.brokers.base import Broker
from dashboard.brokers.scans import Scan, Scans
from dashboard.messages.tally import Tally
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest
from dashboard.model.message import PAGE_BYTES, Message, Selection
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

_ANSWER_SECONDS = 0.7
# How long a scan goes on with nobody asking. One that can be resumed at no cost stops at once.
_LOOK_IDLE_SECONDS, _TAIL_IDLE_SECONDS, _RESUMABLE_IDLE_SECONDS = 5, 10, 0.1
# The open read, the number of its next row, and the broker's own cursor for when it is forgotten.
_CURSOR = re.compile(r"([0-9a-f]{32})\.([0-9]{1,15})\.(.*)")
Page = tuple[list[Message], Progress]


class Counting:
    """A tally as the collector of an open read."""

    size_bytes = 0

    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    def add(self, message: Message, scan: Scan) -> None:
        self.tally.add(message)

    def is_full(self) -> bool:
        return False


class Paging:
    def __init__(self, broker_of: Callable[[str], Broker], scans: Scans) -> None:
        self._broker_of, self._scans = broker_of, scans
        self._open = OpenReads()
        self._starting_tail = threading.Lock()

    def page(
        self,
        queue: Queue,
        selection: Selection,
        cursor: str | None,
        limit: int,
        *,
        scans_past_page: bool,
    ) -> Page:
        """`scans_past_page`: more than this page may have to be read, as in a search or export."""
        if queue.read_by == "tail":
            return self._tail(queue, selection, cursor, limit)
        open_scan = self._opener(
            queue, selection, None if scans_past_page or selection.ids else limit
        )
        if _holds_messages(queue):
            return self._look(queue, open_scan, cursor, limit, scans_past_page)
        messages: list[Message] = []
        size, deadline = 0, monotonic() + _ANSWER_SECONDS

        def goes_on() -> bool:
            has_room = len(messages) < limit and size < PAGE_BYTES
            return has_room and (monotonic() < deadline or not scan.cursor)

        with open_scan(cursor) as scan:
            for message in scan.messages(goes_on):
                messages.append(message)
                size += message.size
        more = None if scan.is_ended else scan.cursor
        return messages, progress_of(scan, scan.scanned, more, scan.incomplete)

    def count(
        self, queue: Queue, selection: Selection, cursor: str | None, tally: Tally
    ) -> tuple[Tally, Progress]:
        """Adds to `tally`, or with a cursor to the one that its count began with."""
        if not cursor:
            idle_seconds = _LOOK_IDLE_SECONDS if _holds_messages(queue) else _RESUMABLE_IDLE_SECONDS
            read = OpenRead(queue.id, Counting(tally), idle_seconds)
        elif found := self._open.find(cursor, queue.id, Counting):
            read = found
        else:
            raise BadRequest("bad-cursor", "That count has been forgotten. Start it again.")
        read.resume(self._opener(queue, selection, None))
        read.wait(_ANSWER_SECONDS)
        more = None if read.is_ended else self._open.keep(read.token, read).token
        return read.collector.tally, read.progress(more)

    def _opener(self, queue: Queue, selection: Selection, max_messages: int | None) -> OpenScan:
        broker = self._broker_of(queue.broker)
        return lambda cursor: self._scans.run(broker.scan(queue, selection, cursor, max_messages))

    def _look(
        self,
        queue: Queue,
        open_scan: OpenScan,
        cursor: str | None,
        limit: int,
        scans_past_page: bool,
    ) -> Page:
        token, number, position = _parsed(cursor)
        read = self._open.find(token, queue.id, Rows)
        if not (read and read.collector.first <= number <= read.collector.end):
            read, number = OpenRead(queue.id, Rows(), _LOOK_IDLE_SECONDS, position), 0
        rows = read.collector
        rows.drop_before(number)
        # Waiting for the reader keeps messages from consumers. It is worth that only where the
        # rows make so few pages that the look would have to be repeated for nearly every one.
        waits = scans_past_page and 2 * limit >= rows.most
        if rows.end == number:
            read.resume(open_scan, waits_for_room=waits)
        self._open.keep(read.token, read)
        if scans_past_page:
            read.wait(
                _ANSWER_SECONDS, lambda: waits and (rows.is_full() or rows.end >= number + limit)
            )
        else:  # a plain look answers only when its messages are back in the queue
            read.wait(float("inf"))
        is_ended, page = read.is_ended, rows.since(number)[1][:limit]
        number, position = number + len(page), page[-1][1] if page else position
        more = (
            None if is_ended and number == rows.end else f"{read.token}.{number}.{position or ''}"
        )
        return [message for message, _ in page], read.progress(more)

    def _tail(self, queue: Queue, selection: Selection, cursor: str | None, limit: int) -> Page:
        """Everyone who tails a channel shares one subscription, and applies their own search."""
        token, number, _ = _parsed(cursor)
        with self._starting_tail:
            read = self._open.find(queue.id, queue.id, LatestRows)
            if not (read and read.is_running):
                read = OpenRead(queue.id, LatestRows(), _TAIL_IDLE_SECONDS)
                read.resume(self._opener(queue, Selection(), None))
                self._open.keep(queue.id, read)
        rows, is_same = read.collector, token == read.token
        number = number if is_same else 0
        read.wait(float("inf"), lambda: read.scan and read.scan.has_begun)
        read.wait(_ANSWER_SECONDS, lambda: not is_same or rows.end > number)
        first, heard = rows.since(number)
        numbered = list(enumerate((message for message, _ in heard), first + 1))
        matching = (
            (after, message)
            for after, message in (numbered if cursor else reversed(numbered))
            if (selection.ids is None or message.id in selection.ids)
            and (not selection.matcher or selection.matcher.matches(message))
        )
        page = sorted(islice(matching, limit))  # with no cursor, the latest that were heard
        end = page[-1][0] if cursor and len(page) == limit else first + len(heard)
        gap = None
        if cursor and not is_same:
            gap = "Queuedeck was not listening for a time, and missed whatever was published then."
        elif cursor and first > number:
            gap = f"{counted(first - number, 'message')} went by too fast to show."
        progress = Progress(
            scanned=end - first,
            next=f"{read.token}.{end}.",
            total=None,
            notes=(gap,) if gap else (),
            incomplete=gap,
        )
        return [message for _, message in page], progress


def _holds_messages(queue: Queue) -> bool:
    """Whether a scan keeps them from consumers, and cannot be resumed but only repeated."""
    return queue.read_by == "look" and not queue.seeks_by


def _parsed(cursor: str | None) -> tuple[str, int, str | None]:
    if not cursor:
        return "", 0, None
    if not (found := _CURSOR.fullmatch(cursor)):
        raise BadRequest("bad-cursor", "That is not a cursor of this queue.")
    return found[1], int(found[2]), found[3] or None
