"""Discard: acknowledge the chosen messages, once the trash has them."""

from msgspec.structs import replace

from dashboard.actions.discard import Discard
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.ledger import Decision
from dashboard.brokers.rabbitmq.change.move_plan import choose, move_operation


def prepare(order: SelectionOrder[Discard], context: Context) -> Operation:
    decision = Decision("discard", keeps_original=not order.request.permanent)
    with choose(order, context, publishes=False) as (choice, _):
        operation = move_operation(choice, f"Discard {choice.phrase()}", lambda *_: decision)
    return replace(operation, trash_bytes=choice.size_bytes)
