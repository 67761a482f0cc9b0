"""Reading a stream queue from an offset, which changes nothing."""

from collections import deque

from msgspec.structs import replace
from pika.data import LongLong

from dashboard.brokers.rabbitmq.read.taking import Delivery, subscribe
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.scans import BATCH_BYTES, Batch, Batches
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Selection

_OFFSET = "x-stream-offset"
_QUIET_SECONDS = 0.6  # a stream has no end mark, so a silence this long may be its end


def scan_stream(source: Source, selection: Selection, cursor: str | None) -> Batches:
    """A cursor is the next offset and, once it is known, the first that came after we began."""
    cursor, _, known_end = (cursor or "").partition(".")
    given = [*filter(None, (cursor, known_end, selection.start)), *(selection.ids or ())]
    if not all(each.isdecimal() and len(each) < 12 for each in given):
        raise BadRequest("bad-id", "On a stream queue, an id is an offset such as 1200.")
    offsets = set(map(int, selection.ids or ()))
    start = cursor or selection.start or min(offsets, default=None)
    end = max(offsets) + 1 if offsets else int(known_end) if known_end else None

    def batch_of(read: dict[int, Message]) -> Batch:
        in_range = [offset for offset in read if end is None or offset < end]
        kept = [offset for offset in in_range if not offsets or offset in offsets]
        return Batch(
            kept,
            lambda index: replace(read[kept[index]], id=str(kept[index])),
            lambda index: f"{kept[index] + 1}.{end or ''}",
            matcher=selection.matcher,
            filtered_out=len(in_range) - len(kept),
            total=source.queue.figures.length,
            is_last=not read or (end is not None and max(read) + 1 >= end),
        )

    arrived, newer = deque[Delivery](), deque[Delivery]()
    with source.opened() as channel:
        # Without an end, a stream that is being written to would be read for ever.
        if end is None:
            subscribe(channel, source.name, 1, newer.append, {_OFFSET: "next"})
        position = {_OFFSET: "first" if start is None else LongLong(start)}
        subscribe(channel, source.name, source.prefetch(200), arrived.append, position)
        while arrived or _more_arrives(source, channel, arrived):
            read = _drain(source, channel, arrived)
            if end is None and newer:
                end = _offset(newer[0].message(source.origins))
            yield (batch := batch_of(read))
            if batch.is_last:
                return
        yield batch_of({})


def _drain(source: Source, channel: Channel, arrived: deque[Delivery]) -> dict[int, Message]:
    """A batch of messages by offset. On a stream, an ack only makes room in the prefetch."""
    read, size = {}, 0
    while arrived and size < BATCH_BYTES:
        delivery = arrived.popleft()
        channel.raw.basic_ack(delivery.tag)
        message = delivery.message(source.origins)
        read[_offset(message)], size = message, size + message.size
    return read


def _offset(message: Message) -> int:
    return int(message.headers[_OFFSET])


def _more_arrives(source: Source, channel: Channel, arrived: deque[Delivery]) -> bool:
    """A silence may be a stalled link or broker. It is the end only if an answer overtakes it."""
    for seconds in (_QUIET_SECONDS, _QUIET_SECONDS / 6):
        if channel.session.wait(lambda: arrived, seconds):
            return True
        channel.depth(source.name)
    return bool(arrived)
