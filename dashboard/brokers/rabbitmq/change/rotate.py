"""Rotate: send every message to its own queue's tail, and show those that match."""

from dashboard.actions.rotate import Rotate
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.ledger import Decision
from dashboard.brokers.rabbitmq.change.move_plan import choose, move_operation
from dashboard.model.errors import Refused
from dashboard.model.wording import counted


def prepare(order: SelectionOrder[Rotate], context: Context) -> Operation:
    with choose(order, context, publishes=True, to_tail=True) as (choice, _):
        if not choice.rotates:
            raise Refused(*refusals.needless_rotation(order.source.name))
    summary = f"Search {order.source.name} by rotating {counted(choice.depth, 'message')}"
    return move_operation(choice, summary, lambda *_: Decision("show"))
