"""Retrying and discarding a framework's tasks that wait in a queue other than their own."""

from collections.abc import Callable

from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.actions.discard import Discard
from dashboard.actions.message_action import SelectionOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.actions.retry import Retry
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.ledger import Decision
from dashboard.brokers.rabbitmq.change.move_plan import choose, move_operation
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Session, amqp_name
from dashboard.model.message import MessageState
from dashboard.model.queue import Queue
from dashboard.model.wording import counted

_UNREADABLE = "Its encoding cannot be read, so it cannot be made to run now."


def state_of(order: Order[Action]) -> MessageState:
    """The state that an order takes messages from, or that a restore puts them back in."""
    if isinstance(order, RestoreOrder):
        job = order.trashed.job
        usual: MessageState = "failed" if job.action == Retry.name() else "waiting"
        return job.request.get("state") or usual
    return order.selection.state if isinstance(order, SelectionOrder) else "waiting"


def discard_tasks(order: SelectionOrder[Discard], holder: Queue, context: Context) -> Operation:
    decision = Decision("discard", keeps_original=not order.request.permanent)
    with choose(_taking_from(holder, order), context, publishes=False) as (scope, _):
        operation = move_operation(scope, f"Discard {_phrase(order, scope)}", lambda *_: decision)
    return replace(operation, trash_bytes=scope.size_bytes)


def retry_tasks(
    order: SelectionOrder[Action],
    holder: Queue,
    context: Context,
    rewrite: Callable[[bytes], bytes | None],
) -> Operation:
    """Each goes by its queue's name, as from a producer. `rewrite` gives the body to send."""
    name, key = order.source.name, amqp_name(order.source.name)

    def decide(session: Session, delivery: Delivery) -> Decision:
        if why := context.targets.forbidden_user_id(delivery.wire):
            return Decision("skip", why)
        if (body := rewrite(delivery.body)) is None:
            return Decision("skip", _UNREADABLE)
        target = context.targets.require(session, name)
        is_at_risk = context.observer.paths.can_destroy(target, key, delivery.wire)
        return Decision(
            "send", target=target, new_routing_key=key, new_body=body, is_at_risk=is_at_risk
        )

    with choose(_taking_from(holder, order), context, publishes=True) as (scope, session):
        target = context.targets.require(session, name)
        target.require_room(scope.count, scope.size_bytes)
    warning = context.observer.paths.warning(target, {key})
    tasks = _phrase(order, scope)
    summary = f"Retry {tasks}" if order.selection.state == "failed" else f"Run {tasks} now"
    return replace(
        move_operation(scope, summary, decide, context.observer),
        notes=[*scope.notes, *filter(None, [warning]), *target.notes()],
        targets=[order.address],
        copy_bytes=scope.size_bytes if warning else None,
        consumer_sign=context.observer.consumer_sign([target]),
    )


def _taking_from(holder: Queue, order: SelectionOrder[Action]) -> SelectionOrder[Action]:
    return replace(order, source=holder, selection=replace(order.selection, state="waiting"))


def _phrase(order: SelectionOrder[Action], scope: MoveScope) -> str:
    """Without a look, how many match is not known."""
    bound = "up to " if scope.rotates and scope.is_selective else ""
    return f"{bound}{counted(scope.count, f'{order.selection.state} task')} of {order.source.name}"
