"""Restore: publish what a job left in the trash, and forget each copy once it is safe to."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from dashboard.actions.restore import RestoreOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.publisher import Publisher
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.change.undelete import undelete
from dashboard.brokers.rabbitmq.evidence.target import RETENTION_MS
from dashboard.brokers.rabbitmq.read.taking import IN_MEMORY_BYTES
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.model.jobs import Risk
from dashboard.model.trash import Kept, KeptState
from dashboard.model.wording import counted

_NO_ROOM = "The queue has no room for it, so it stays in the trash. Restore again once it drains."
_SENT_BEFORE = "It has gone to the queue before, so the others go first. It stays in the trash."


def prepare(order: RestoreOrder, context: Context) -> Operation:
    if definition := order.trashed.definition:
        return undelete(order, definition, context, partial(_of_messages, order))
    return _of_messages(order, context)


def _of_messages(order: RestoreOrder, context: Context) -> Operation:
    publisher = Publisher[Kept](order.address, context, lambda kept: kept.message)
    trashed, sample = order.trashed, order.trashed.sample

    def batches(control: Control) -> Iterator[list[Kept]]:
        most = max(1, min(WINDOW, IN_MEMORY_BYTES * trashed.count // max(1, trashed.size_bytes)))
        while (left := count - publisher.arrived) and (room := control.allowance(min(most, left))):
            if not (batch := control.take_kept(room)):
                return
            yield [kept for kept in batch if not (passed and kept.state is KeptState.DUPLICATE)]

    def run(control: Control) -> Iterator[Step]:
        yield from sending.run(control)
        if publisher.arrived == count < trashed.count:
            yield Step(skipped={_NO_ROOM: trashed.count - passed - count, _SENT_BEFORE: passed})

    def is_at_risk(kept: Kept) -> bool:
        target, key = publisher.target, amqp_name(kept.message.routing_key or order.address.name)
        if target is None:  # its settings cannot be read
            return True
        if _only_retains(target, context) and "expiration" not in kept.message.properties:
            return False
        return context.observer.paths.can_destroy(target, key, kept.message.wire)

    def settle(control: Control, arrived: list[Kept], refused: list[Kept]) -> None:
        unproven = {kept.key for kept in arrived if is_at_risk(kept)}
        control.keep_until_proven(list(unproven))
        control.forget_kept([kept.key for kept in arrived if kept.key not in unproven])
        only_copies = [kept.key for kept in refused if kept.state is KeptState.REMOVED]
        control.mark_kept(only_copies, KeptState.REMOVED)

    size = trashed.count_body_bytes()
    sending = publisher.preview(
        "Restore", trashed.count, size, sample, batches, settle, in_parts=True
    )
    # Copies of an earlier part may be kept until proven, and must not take the next part's room.
    is_part = publisher.room < trashed.count
    passed = trashed.duplicates if is_part and trashed.duplicates < trashed.count else 0
    count = min(publisher.room, trashed.count - passed)
    part = f"Only {count:,} go now, as more would pass its limit. The rest stay in the trash."
    operation = replace(
        sending, run=run, notes=[part, *sending.notes] if is_part else sending.notes
    )
    return _with_cautions(operation, order, publisher.target, context)


def _with_cautions(
    operation: Operation, order: RestoreOrder, target: Target | None, context: Context
) -> Operation:
    trashed, sample = order.trashed, order.trashed.sample
    if target and _only_retains(target, context):
        operation = replace(operation, observer=None)
    elif target:
        paths, has_ttl = context.observer.paths, target.inspection.policy.ttl_ms is not None
        may_expire = has_ttl or any("expiration" in each.properties for each in sample)
        if warning := paths.warning(target, {message.routing_key for message in sample}):
            operation = replace(operation, notes=[*operation.notes, warning])
        elif not (may_expire or paths.is_read(target)):  # they will just lie there
            operation = replace(operation, observer=None)
    if trashed.unsure:
        text = (
            f"{counted(trashed.unsure, 'message')} were changing hands when the job ended. "
            "Any that RabbitMQ has as well would be handled twice."
        )
        operation = replace(operation, risks=[*operation.risks, Risk("duplicates", text)])
    return operation


def _only_retains(target: Target, context: Context) -> bool:
    """Nothing reads it and it keeps messages for days, so no proof would free their copies."""
    is_lasting = (target.inspection.policy.ttl_ms or 0) >= RETENTION_MS
    return is_lasting and not (target.may_drop or context.observer.paths.is_read(target))
