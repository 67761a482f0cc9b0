"""Reading a stream queue from an offset, which changes nothing."""

import uuid
from collections import deque
from typing import Any

from msgspec.structs import replace
from pika.data import LongLong

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel, amqp_name
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest
from dashboard.model.message import PAGE_BYTES, Message, Page, Query

_QUIET_SECONDS = 0.6  # a stream has no end mark


def browse_stream(source: Source, query: Query) -> Page:
    """A cursor is the next offset and, once it is known, the first that came after we began."""
    cursor, _, known_end = (query.cursor or "").partition(".")
    given = [*filter(None, (cursor, known_end, query.start)), *(query.ids or ())]
    if not all(each.isdecimal() and len(each) < 12 for each in given):
        raise BadRequest("bad-id", "On a stream queue, an id is an offset such as 1200.")
    offsets = set(map(int, query.ids or ()))
    start = cursor or query.start or min(offsets, default=None)
    end = max(offsets) + 1 if offsets else int(known_end) if known_end else None
    messages: list[Message] = []
    scanned = size = 0
    more = None
    with source.opened() as channel:
        # Without an end, a stream that is being written to would be read for ever.
        newer = _subscribe(source, channel, "next", 1) if end is None else deque()
        position = "first" if start is None else LongLong(start)
        arrived = _subscribe(source, channel, position, source.window(200))
        deadline = monotonic() + BROWSE_SECONDS
        while arrived or _more_arrives(source, channel, arrived):
            delivery = arrived.popleft()
            channel.raw.basic_ack(delivery.tag)
            message = delivery.message(source.origins)
            offset = message.headers["x-stream-offset"]
            scanned += 1
            if (not offsets or offset in offsets) and (
                not query.matcher or query.matcher.matches(message)
            ):
                messages.append(replace(message, id=str(offset)))
                size += message.size
            if end is None and newer:
                end = newer[0].message(source.origins).headers["x-stream-offset"]
            if end is not None and offset + 1 >= end:
                break
            if len(messages) >= query.limit or size >= PAGE_BYTES or monotonic() > deadline:
                more = f"{offset + 1}.{end or ''}"
                break
    return Page(messages=messages, scanned=scanned, next=more, total=source.queue.figures.length)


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
