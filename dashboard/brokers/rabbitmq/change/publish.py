"""Publish: send test messages or a file's, and say where they will go."""

from collections.abc import Iterator

from msgspec.structs import replace

from dashboard.actions.publish import PublishOrder
from dashboard.brokers.base import Control, Operation
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.forecast import forecast
from dashboard.brokers.rabbitmq.change.publisher import Publisher
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.selection import paced
from dashboard.messages.json_lines import with_line_number
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message


def prepare(order: PublishOrder, context: Context) -> Operation:
    publisher = Publisher[Message](order.address, context, lambda message: message)
    messages = [replace(each, wire=_wire_of(each)) for each in order.messages]

    def forecast_now() -> tuple[list[str], list[Risk]]:
        if not context.is_managed:
            return [], []
        return forecast(context.virtual_host(), order.address, messages, publisher.target)

    def batches(control: Control) -> Iterator[list[Message]]:
        publisher.notes, risks_now = forecast_now()
        if new := [each for each in risks_now if each.code not in {r.code for r in risks}]:
            raise Refused("changed", f"Since the preview: {new[0].text}")
        yield from paced(control, messages, len(messages), WINDOW)

    size = sum(message.size for message in messages)
    operation = publisher.preview("Publish", len(messages), size, order.messages, batches)
    notes, risks = forecast_now()
    return replace(operation, notes=[*notes, *operation.notes], risks=[*risks, *operation.risks])


def _wire_of(message: Message) -> bytes:
    try:
        if message.fields:
            raise ValueError("RabbitMQ takes a body; only a Redis stream has fields.")
        if len(message.routing_key.encode()) > 255:
            raise ValueError("A routing key may have 255 bytes at most.")
        return wire.validated(message.wire or wire.encode(message.headers, message.properties))
    except ValueError as error:
        raise BadRequest("bad-message", with_line_number(message, str(error))) from None
