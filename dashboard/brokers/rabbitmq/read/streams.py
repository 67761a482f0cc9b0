"""Reading a stream queue from an offset, which changes nothing."""

import time
from collections import deque
from typing import Any

from msgspec.structs import replace
from pika.data import LongLong

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.model.errors import BadRequest
from dashboard.model.message import PAGE_BYTES, Message, Page, Query

_QUIET_SECONDS = 0.6  # a stream has no end mark


def browse_stream(source: Source, query: Query) -> Page:
    given = [*filter(None, (query.cursor, query.start)), *(query.ids or ())]
    if not all(each.isdecimal() and len(each) < 12 for each in given):
        raise BadRequest("bad-id", "On a stream queue, an id is an offset such as 1200.")
    offsets = set(map(int, query.ids or ()))
    start = query.cursor or query.start or min(offsets, default=None)
    arrived: deque[Delivery] = deque()

    def receive(_: object, method: Any, properties: Any, body: bytes) -> None:
        arrived.append(Delivery.of(method, properties, body))

    messages: list[Message] = []
    scanned = size = 0
    with source.opened() as channel:
        channel.call("basic_qos", prefetch_count=source.window(200))
        channel.call(
            "basic_consume",
            queue=amqp_name(source.name),
            on_message_callback=receive,
            consumer_tag=f"{OWN_TAG}stream",
            arguments={"x-stream-offset": "first" if start is None else LongLong(start)},
        )
        deadline = time.monotonic() + BROWSE_SECONDS
        while channel.session.wait(lambda: arrived, _QUIET_SECONDS):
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
            ended = offsets and offset >= max(offsets)
            if (
                ended
                or len(messages) >= query.limit
                or size >= PAGE_BYTES
                or time.monotonic() > deadline
            ):
                more = None if ended else str(offset + 1)
                return Page(
                    messages=messages, scanned=scanned, next=more, total=source.queue.length
                )
    return Page(messages=messages, scanned=scanned, next=None, total=source.queue.length)
