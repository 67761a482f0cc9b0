"""Reading a stream queue from an offset, which changes nothing."""

import uuid
from collections import deque
from typing import Any

from msgspec.structs import replace
from pika.data import LongLong

from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel, amqp_name
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.brokers.scans import BATCH_BYTES, Batch, Batches
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Selection

_QUIET_SECONDS = 0.6  # a stream has no end mark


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
        kept = [n for n in read if (end is None or n < end) and (not offsets or n in offsets)]
        return Batch(
            kept,
            lambda index: replace(read[kept[index]], id=str(kept[index])),
            lambda index: f"{kept[index] + 1}.{end or ''}",
            matcher=selection.matcher,
            total=source.queue.figures.length,
            is_last=end is not None and max(read) + 1 >= end,
        )

    with source.opened() as channel:
        # Without an end, a stream that is being written to would be read for ever.
        newer = _subscribe(source, channel, "next", 1) if end is None else deque()
        position = "first" if start is None else LongLong(start)
        arrived = _subscribe(source, channel, position, source.window(200))
        while arrived or _more_arrives(source, channel, arrived):
            read = _drain(source, channel, arrived)
            if end is None and newer:
                end = _offset(newer[0].message(source.origins))
            yield (batch := batch_of(read))
            if batch.is_last:
                return


def _drain(source: Source, channel: Channel, arrived: deque[Delivery]) -> dict[int, Message]:
    """By offset. Acknowledging a stream's message only makes room for the next."""
    read, size = {}, 0
    while arrived and size < BATCH_BYTES:
        delivery = arrived.popleft()
        channel.raw.basic_ack(delivery.tag)
        message = delivery.message(source.origins)
        read[_offset(message)], size = message, size + message.size
    return read


def _offset(message: Message) -> int:
    return int(message.headers["x-stream-offset"])


def _subscribe(source: Source, channel: Channel, position: object, window: int) -> deque[Delivery]:
    arrived: deque[Delivery] = deque()

    def receive(_: object, method: Any, properties: Any, body: bytes) -> None:
        arrived.append(Delivery.of(method, properties, body))

    channel.call("basic_qos", prefetch_count=window)
    channel.call(
        "basic_consume",
        queue=amqp_name(source.name),
        on_message_callback=receive,
        consumer_tag=f"{OWN_TAG}{uuid.uuid4().hex[:12]}",
        arguments={"x-stream-offset": position},
    )
    return arrived


def _more_arrives(source: Source, channel: Channel, arrived: deque[Delivery]) -> bool:
    """A silence may be a stalled link or broker. It is the end only if an answer overtakes it."""
    for seconds in (_QUIET_SECONDS, _QUIET_SECONDS / 6):
        if channel.session.wait(lambda: arrived, seconds):
            return True
        channel.depth(source.name)
    return bool(arrived)
