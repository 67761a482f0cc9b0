"""Planning a requeue, discard or rotation, in whichever way its source can bear."""

from collections.abc import Iterator
from contextlib import contextmanager

from dashboard.actions.base import Action
from dashboard.actions.message_action import SelectionOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.conversions import conversion_risks
from dashboard.brokers.rabbitmq.change.move import Decide, Move
from dashboard.brokers.rabbitmq.change.one_at_a_time import OneAtATimeMove, OneAtATimeScope
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.change.windowed import WindowedMove, WindowedScope
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.rabbitmq.source import JOB_WAIT_SECONDS
from dashboard.model.errors import Refused


@contextmanager
def choose(
    order: SelectionOrder[Action],
    context: Context,
    *,
    publishes: bool,
    keeps: bool = False,
    to_origin: bool = False,
    to_tail: bool = False,
) -> Iterator[tuple[MoveScope, Session]]:
    """Choose the messages, and keep the session open for the rest of the preview.

    `publishes`: the chosen messages are published, and not just removed. `keeps`: the trash
    keeps them.
    """
    source = context.source(order.source)
    if publishes or source.policy.delivery_limit is not None:
        context.refuse_under_alarm()
    if publishes:  # an origin may depend on bindings, and a poll's are seconds old
        source.origins = context.observer.paths.host.origins(source.name)
    if source.policy.type == "stream":
        raise Refused(*refusals.STREAM_QUEUE)
    with source.opened() as channel:
        ready, consumers = channel.depth(source.name)
        scope: MoveScope
        if source.harm_of_handing_back(ready):
            scope = OneAtATimeScope(source, order.selection, ready, context)
            scope.preview(channel.session, consumers, to_tail=to_tail, publishes=publishes)
        else:
            scope = WindowedScope(source, order.selection, ready, context)
            scope.preview(channel, to_origin=to_origin, publishes=publishes)
        is_copied = publishes or keeps or (scope.rotates and scope.is_selective)
        if is_copied and not source.queue.tasks:  # a job framework speaks AMQP 0-9-1
            scope.risks += conversion_risks(scope)
        yield scope, channel.session


def move_operation(
    scope: MoveScope, summary: str, decide: Decide, observer: QueueObserver | None = None
) -> Operation:
    move: Move | None = None

    def run(control: Control) -> Iterator[Step]:
        nonlocal move
        kind = OneAtATimeMove if scope.rotates else WindowedMove
        with scope.source.opened(JOB_WAIT_SECONDS) as channel:
            move = kind(scope, decide, observer, channel, control)
            yield from move.run()

    if observer:
        observer.watch_source(scope.source.queue, lambda: move.taken_from_source() if move else 0)
    return Operation(
        count=scope.count,
        summary=summary,
        run=run,
        sample=scope.sample,
        notes=scope.notes,
        risks=scope.risks,
        observer=observer,
    )
