"""An export's lines, read a piece at a time, so that a slow client holds nothing on a broker."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from dashboard.brokers.scans import Batch
from dashboard.messages.json_lines import incomplete_line, plain_lines, to_line, to_lines
from dashboard.messages.view import ViewRules
from dashboard.model.errors import Problem
from dashboard.model.message import Message, Selection
from dashboard.model.queue import Queue
from dashboard.services.open_reads import Progress
from dashboard.services.paging import Page, Paging

_PIECE_LINES, _PIECE_BYTES = 20_000, 1_500_000
_PATIENCE = 15  # how often a download that has begun asks again for a turn
T = TypeVar("T")


def export_lines(
    paging: Paging,
    queue: Queue,
    selection: Selection,
    cursor: str | None,
    rules: ViewRules | None,
    if_incomplete: Callable[[str], object],
) -> Iterator[bytes]:
    """The first piece is read at once, so that a refusal comes before the response begins."""
    pieces: list[bytes] = []  # popped as it is handed on, so that a slow reader holds none here

    def line(message: Message) -> bytes:
        return b"" if message.gone else to_line(message, rules)

    def read(cursor: str | None) -> Progress:
        page = Page(_PIECE_LINES, line, len, _PIECE_BYTES, partial(_lines_of, rules))
        progress = paging.fill(page, queue, selection, cursor, scans_past_page=True)
        pieces.append(b"".join(page.items))
        return progress

    def lines(progress: Progress) -> Iterator[bytes]:
        incomplete = None
        try:
            while True:
                yield pieces.pop()
                incomplete = progress.incomplete or incomplete
                if progress.next is None:
                    break
                progress = patiently(partial(read, progress.next))
        except Problem as problem:  # the response has begun, so its status cannot say so
            incomplete = problem.detail
        if incomplete:
            yield incomplete_line(incomplete)
            if_incomplete(incomplete)

    return lines(read(cursor))


def _lines_of(
    rules: ViewRules | None, batch: Batch, indexes: Sequence[int]
) -> Iterator[list[bytes]]:
    """A part at a time. Plain messages are quicker without a `Message` being made of each."""
    lines: list[Any] = [None] * len(indexes)
    if rules and batch.ids and batch.payloads:
        payloads = batch.payloads([batch.items[index] for index in indexes])
        lines = plain_lines(batch.ids(indexes), payloads, rules)
    others, start = deque(place for place, line in enumerate(lines) if line is None), 0
    for part in to_lines((batch.message(indexes[place]) for place in list(others)), rules):
        for line in part:
            lines[others.popleft()] = line
        end = others[0] if others else len(lines)
        yield lines[start:end]
        start = end
    if start < len(lines):
        yield lines[start:]


def patiently(read: Callable[[], T]) -> T:
    """Work that has begun waits for its turn, where new work would be refused."""
    for _ in range(_PATIENCE):
        try:
            return read()
        except Problem as problem:
            if problem.code != "busy":
                raise
        time.sleep(1)
    return read()
