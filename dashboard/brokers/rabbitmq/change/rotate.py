"""Rotate: send every message to its own queue's tail, and show those that match."""

from dashboard.actions.message_action import SelectionOrder
from dashboard.actions.rotate import Rotate
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.ledger import Decision
from dashboard.brokers.rabbitmq.change.move_plan import choose, move_operation
from dashboard.model.errors import Refused
from dashboard.model.wording import counted


def prepare(order: SelectionOrder[Rotate], context: Context) -> Operation:
    with choose(order, context, publishes=True, to_tail=True) as (scope, _):
        if not scope.rotates:
            raise Refused(*refusals.needless_rotation(order.source.name))
    summary = f"Search {order.source.name} by rotating {counted(scope.depth, 'message')}"
    return move_operation(scope, summary, lambda *_: Decision("show"))
