"""From chunks of a queue to one page of messages, within bounds of time and memory."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.model.clock import monotonic
from dashboard.model.message import PAGE_BYTES, Matcher, Message, Page, Query

_CHUNK_BYTES = 1_000_000
_CHUNK_ITEMS = 1000


class Chunk(Struct):
    """Items as Redis sent them. A `Message` is only made of one that is wanted."""

    items: list[Any]
    raw: Callable[[list[Any]], bytes]  # the payloads of some items, joined
    message: Callable[[int], Message]  # by index
    cursor: Callable[[int], str]  # to go on after this index
    last: bool = False
    sieved: bool = True  # false where a message holds more than its item does

    def matching(self, matcher: Matcher | None) -> Iterator[int]:
        if matcher is None:
            return iter(range(len(self.items)))
        suspects = self.suspects(matcher, 0, len(self.items))
        return (index for index in suspects if matcher.matches(self.message(index)))

    def suspects(self, matcher: Matcher | None, start: int, end: int) -> Iterator[int]:
        if matcher is None or end - start <= 8 or not self.sieved:
            yield from range(start, end)
        elif matcher.might_match(self.raw(self.items[start:end])):
            step = (end - start) // 8 + 1
            for part in range(start, end, step):
                yield from self.suspects(matcher, part, min(end, part + step))


class Stride:
    """How many items to ask for next. It starts small, since one item can be 20 MB."""

    def __init__(self) -> None:
        self.count = 2

    def saw(self, sizes: list[int]) -> None:
        """`sizes`: of all the items just read, or a sample."""
        fitting = _CHUNK_BYTES * len(sizes) // max(1, sum(sizes))
        self.count = max(1, min(self.count * 8, fitting, _CHUNK_ITEMS))


def fill_page(chunks: Iterator[Chunk], query: Query, total: int | None) -> Page:
    deadline = monotonic() + BROWSE_SECONDS
    messages: list[Message] = []
    scanned = size = 0
    for chunk in chunks:
        end = len(chunk.items) - 1
        for index in chunk.suspects(query.matcher, 0, len(chunk.items)):
            message = chunk.message(index)
            is_named = query.ids is None or message.id in query.ids
            if is_named and (query.matcher is None or query.matcher.matches(message)):
                messages.append(message)
                size += message.size
            if len(messages) >= query.limit or size >= PAGE_BYTES or monotonic() > deadline:
                more = None if chunk.last and index == end else chunk.cursor(index)
                return Page(messages=messages, scanned=scanned + index + 1, next=more, total=total)
        scanned += len(chunk.items)
        if chunk.items and not chunk.last and monotonic() > deadline:
            return Page(messages=messages, scanned=scanned, next=chunk.cursor(end), total=total)
    return Page(messages=messages, scanned=scanned, next=None, total=total)
