"""Requeue: move the chosen messages to one queue, or each to the queue where it failed."""

from functools import partial

from msgspec.structs import replace

from dashboard.actions.requeue import RequeueOrder
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.ledger import Decision
from dashboard.brokers.rabbitmq.change.move_plan import choose, move_operation
from dashboard.brokers.rabbitmq.change.returning import returned
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.read.origin import NO_ORIGIN, Provenance
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.selection import require_field_to_reset
from dashboard.brokers.stacks.base import CannotReturn
from dashboard.model.address import Address
from dashboard.model.errors import Refused
from dashboard.model.wording import counted, listed

_UNKNOWN_TARGETS = (
    "Where a queue could destroy one, the trash keeps a copy until a consumer is proven to have "
    "finished it."
)
_COPIES_KEPT = "The trash keeps copies until a consumer is proven to have finished them."
_UNKNOWN_STACKS = (
    "One that a library such as MassTransit or EasyNetQ gave up on goes to its consumer as it "
    "first came, without the notes of its failure."
)


def prepare(order: RequeueOrder, context: Context) -> Operation:
    to = order.to
    if isinstance(to, Address) and (to.kind, to.scope) != ("rabbitmq", context.vhost):
        raise Refused("bad-target", "Choose a queue in the same virtual host.")
    name = None if to == "origin" else (to or order.source).name
    with choose(
        order, context, publishes=True, to_origin=name is None, to_tail=name == order.source.name
    ) as (scope, session):
        operation = _preview(order, name, scope, session)
    require_field_to_reset(order, operation, context.broker, context.scans)
    return operation


def _preview(
    order: RequeueOrder, name: str | None, scope: MoveScope, session: Session
) -> Operation:
    """`name`: that of the one target, unless each message goes to its origin."""
    source, context = scope.source, scope.context
    if name is None:
        targets, where, notes = _origins(scope, session)
    else:
        targets, notes = [context.targets.require(session, name)], []
        where = "its tail" if name == source.name else name
        if name == source.name and source.policy.max_priority and scope.count > 1:
            detail = f"{name} orders by priority, so has no one tail. Choose another queue."
            raise Refused("bad-target", detail)
    others = [target for target in targets if target.name != source.name]
    for target in others:
        count = scope.origins[target.name] if name is None else scope.count
        target.require_room(count, count * (scope.size_bytes // max(1, scope.count)))
    # Our own acknowledgements would spoil the source's counts, and a stream has none.
    followed = [target for target in others if target.inspection.policy.type != "stream"]
    observer = context.observer if followed or not targets else None
    knows_keys = len(scope.sample) == scope.count and name is not None
    keys = {message.routing_key for message in scope.sample} if knows_keys else None
    # With no target known yet, the source shows what this user may do.
    examples = targets or [context.targets.require(session, source.name)]
    risks = {r.code: r for each in examples for r in (*scope.risks, *each.risks(keys))}
    notes += _changes(scope, targets, to_origin=name is None)
    if any("x-death" in each.headers or "CC" in each.headers for each in scope.sample):
        notes.append(wire.RENAMED_NOTE)
    warnings = _warnings_of_loss(scope, followed, to_origin=name is None) if observer else []
    summary = f"Requeue {scope.phrase()} to {where}"
    return replace(
        move_operation(scope, summary, partial(_decide, order, name, scope), observer),
        notes=[*scope.notes, *notes, *warnings, *(n for each in targets for n in each.notes())],
        risks=list(risks.values()),
        trash_bytes=scope.size_bytes if order.rewrite else None,
        targets=[replace(order.address, name=target.name) for target in targets],
        copy_bytes=scope.size_bytes if warnings and not order.rewrite else None,
        consumer_sign=context.observer.consumer_sign(followed) if targets else "possible",
    )


def _origins(scope: MoveScope, session: Session) -> tuple[list[Target], str, list[str]]:
    """The queues that the preview's look found as origins, a phrase for them, and notes."""
    names, seen = [name for name in scope.origins if name], scope.origins.total()
    targets = [each for name in names if (each := scope.context.targets.find(session, name))]
    saw_all = seen == scope.count
    if seen and not targets:
        first = f"the first {seen:,} messages in {scope.source.name}"
        which = "these messages" if saw_all else first
        why = f"None of {which} says where it came from."
        doubts = {scope.source.origins.of(each).doubt for each in scope.sample} - {NO_ORIGIN}
        why += f" For example: {min(doubts)}" if doubts else ""
        if names:
            why = f"There is no longer a queue called {listed(names)}, where {which} came from."
        raise Refused("no-origin", f"{why} Choose a queue to send them to.")
    notes = ["Each goes to the queue where it failed. One with no such queue stays here."]
    if staying := seen - sum(scope.origins[target.name] for target in targets):
        among = "" if saw_all else f" among the first {seen:,}"
        notes.append(f"That is so for {counted(staying, 'message')}{among}.")
    where = listed([t.name for t in targets]) if saw_all and targets else "where they came from"
    return targets, where, notes


def _warnings_of_loss(scope: MoveScope, targets: list[Target], *, to_origin: bool) -> list[str]:
    if not targets:
        return [_UNKNOWN_TARGETS]
    origins, paths = scope.source.origins, scope.context.observer.paths
    keys = {(to_origin and origins.of(m).routing_key) or m.routing_key for m in scope.sample}
    has_ttl = any("expiration" in message.properties for message in scope.sample)
    warnings = [warning for each in targets if (warning := paths.warning(each, keys, has_ttl))]
    # A stack's consumer has its error queue, so needs no dead-letter exchange.
    have_stacks = scope.sample and all(origins.of(message).stack for message in scope.sample)
    return [_COPIES_KEPT] if warnings and have_stacks and to_origin else warnings


def _decide(
    order: RequeueOrder, name: str | None, scope: MoveScope, session: Session, delivery: Delivery
) -> Decision:
    source, context = scope.source, scope.context
    message = delivery.undescribed()
    found = source.origins.of(message)
    if not (queue := name or found.queue):
        return Decision("skip", found.doubt)
    target = context.targets.require(session, queue)
    stack = found.stack if _goes_to_consumer(found, target, scope) else None
    key = found.routing_key if stack or name is None else None
    if len((key or "").encode()) > 255:
        return Decision("skip", "Its original routing key is longer than AMQP allows.")
    decision, sent = Decision("send", target=target, new_routing_key=key), None
    if order.rewrite:
        if (edited := order.rewrite(message)) is None:
            return Decision("skip", "It does not have the field to reset.")
        if changed := {k: v for k, v in edited.headers.items() if v is not message.headers[k]}:
            texts = {name: wire.text_value(text) for name, text in changed.items()}
            decision.new_properties = wire.with_headers(delivery.wire, texts, ("x-delivery-count",))
        message, decision.new_body, decision.keeps_original = edited, edited.body, True
    if stack and found.failure:
        try:
            sent = returned(
                message, stack, queue if found.failure.route and not found.failure.queues else None
            )
        except CannotReturn as refusal:
            return Decision("skip", str(refusal))
        decision.new_body, decision.new_properties = sent.body, sent.wire
    properties = decision.new_properties or delivery.wire
    if why := context.targets.forbidden_user_id(properties):
        return Decision("skip", why)
    if queue != source.name:
        key = delivery.routing_key if key is None else key
        decision.is_at_risk = context.observer.paths.can_destroy(target, key, properties)
    if sent and stack and found.failure:
        context.observer.returns.expect(queue, stack, found.failure, sent)
    return decision


def _goes_to_consumer(found: Provenance, target: Target, scope: MoveScope) -> bool:
    """Whether the target will retry a stack's failure. One that is only put aside is unchanged."""
    if not found.stack or target.name == scope.source.name:
        return False
    if target.name == found.queue or target.name in found.candidates:
        return True
    paths = scope.context.observer.paths
    polled = paths.host.polled.get(target.name)
    is_work = paths.is_read(target) and not (polled and polled.role == "dead-letter")
    return is_work and (found.stack.needs_change or not found.queue)


def _changes(scope: MoveScope, targets: list[Target], *, to_origin: bool) -> list[str]:
    """What is changed in the sample's messages on the way, and why some of them will stay."""
    if not scope.sample:
        return [_UNKNOWN_STACKS] if to_origin or scope.source.queue.role == "dead-letter" else []
    notes = []
    for message in scope.sample:
        found = scope.source.origins.of(message)
        own = [each for each in targets if not to_origin or each.name == found.queue]
        if found.stack and own and _goes_to_consumer(found, own[0], scope):
            notes.append(found.stack.note)
            try:
                returned(message, found.stack)
            except CannotReturn as refusal:
                notes.append(f"At least one will stay. {refusal}")
        elif to_origin and found.doubt != NO_ORIGIN:
            notes.append(f"At least one will stay. {found.doubt}")
    if notes and scope.count > len(scope.sample):  # stacks can share an error queue
        notes.append("Any that another library gave up on are changed as that one needs.")
    return list(dict.fromkeys(notes))
