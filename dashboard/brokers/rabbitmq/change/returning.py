"""Giving a message from a stack's error queue the form that its consumer expects."""

from msgspec import Struct

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.read.origin import SENT_TO_HEADER
from dashboard.brokers.stacks.base import CannotReturn, Stack
from dashboard.model.message import Message


class Returned(Struct, frozen=True):
    body: bytes
    wire: bytes
    identity: int  # the same again if it fails once more, and is given this form anew
    has_id: bool  # so that an equal message is hardly another


def returned(message: Message, stack: Stack, sent_to: str | None = None) -> Returned:
    """`sent_to`: the queue to note on it. Raises `CannotReturn`."""
    original = stack.original(message)
    added = dict(original.headers)
    if sent_to:
        added[SENT_TO_HEADER] = wire.text_value(sent_to)
    try:
        own = message.wire if original.properties is None else wire.encode({}, original.properties)
        properties = wire.with_headers(own, added, (*stack.failure_headers, "x-delivery-count"))
    except ValueError:
        raise CannotReturn(f"The properties that {stack.name} noted cannot be sent.") from None
    return as_sent(original.body, properties, original.content)


def as_sent(body: bytes, properties: bytes, content: bytes | None = None) -> Returned:
    ids = wire.ids(properties)
    return Returned(body, properties, hash((content or body, ids)), any(ids))
