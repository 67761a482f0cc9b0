"""Requeueing stream entries or list elements, perhaps edited on the way."""

from functools import partial
from itertools import takewhile
from typing import Generic

from msgspec.structs import replace

from dashboard.actions.requeue import RequeueOrder
from dashboard.brokers.base import Control, Operation
from dashboard.brokers.redis.change.across_slots import ACROSS_SLOTS, move_across_slots
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.elements import Elements
from dashboard.brokers.redis.change.entries import Entries
from dashboard.brokers.redis.change.failure_streams import return_entries
from dashboard.brokers.redis.change.parked_entries import return_parked
from dashboard.brokers.redis.change.receipts import TrashCopies
from dashboard.brokers.redis.change.selected import Handler, Selected, T
from dashboard.brokers.redis.change.targets import ListTarget, StreamTarget, Target
from dashboard.brokers.redis.read.lists import Element
from dashboard.brokers.redis.read.streams import Pending
from dashboard.brokers.redis.scripts.results import Outcome, Result
from dashboard.brokers.selection import require_field_to_reset
from dashboard.model.address import Address
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.wording import listed


def prepare(order: RequeueOrder, context: Context) -> Operation:
    source = order.source
    may_have_failures = source.is_failure_stream or (source.kind == "stream" and not source.groups)
    if source.kind == "stream" and order.to == "origin":
        if operation := return_parked(order, context, None):
            return operation
        if may_have_failures:
            return return_entries(order, context, None)
    to = _destination(order, context)
    may_be_parked = source.kind == "stream" and source.role == "dead-letter" and not source.groups
    is_for_consumers = may_be_parked and _is_read(to, context)
    if is_for_consumers and (operation := return_parked(order, context, to)):
        return operation
    if source.is_failure_stream and to != order.address and _is_read(to, context):
        return return_entries(order, context, to)
    operation = (_of_elements if to.kind == "list" else _of_entries)(order, context, to)
    require_field_to_reset(order, operation, context.broker, context.scans)
    return operation


def _is_read(stream: Address, context: Context) -> bool:
    """Whether consumers read it. Entries sent to any other stream keep their failure's fields."""
    polled = context.watcher.queues.get(stream.id)
    return bool(StreamTarget(stream, context).groups) and not (polled and polled.is_failure_stream)


def _destination(order: RequeueOrder, context: Context) -> Address:
    source, to = order.source, order.to or order.address
    if to == "origin":
        origins = [q for q in context.watcher.queues.values() if q.failure_queue == source.id]
        if len(origins) != 1:
            raise Refused("no-origin", f"{source.name} is not the failure list of one queue.")
        to = Address.of(origins[0])
    if (to.kind, to.scope) != (source.kind, source.scope):
        raise Refused("bad-target", f"Choose another {source.kind} in the same database.")
    context.require_changeable(to)
    return to


def _of_entries(order: RequeueOrder, context: Context, to: Address) -> Operation:
    target = StreamTarget(to, context)
    target.require_own_ids()
    own_tail = target.keys == context.keys(order.address)
    if own_tail and order.selection.state == "waiting":
        raise BadRequest("target-needed", f"{to.name} has no group. Name another stream in `to`.")
    entries = Entries(order, context)
    move = _Move(order, context, entries, target)
    groups = [entries.group or ""] if own_tail else target.groups
    observer = context.stream_observer(to, groups, order.source)

    def requeue(control: Control, batch: list[Pending]) -> Result:
        originals = entries.messages(batch) if order.rewrite or observer.wants_bodies else []
        result, sent = move.send(control, batch, originals)
        observer.note_added(result.new_ids, sent, together=move.is_atomic)
        return result

    then = "acknowledged" if entries.group else "deleted"
    entries.notes += *target.notes, f"Each is copied to the tail under a new id, and then {then}."
    if others := [name for name in target.groups if own_tail and name != entries.group]:
        text = f"{listed(others)} will receive the copies too, and may handle them a second time."
        entries.risks.append(Risk("other-groups", text))
    operation = move.operation(requeue, "" if own_tail else f" to {to.name}")
    sign = observer.consumer_sign
    return replace(operation, observer=observer if groups else None, consumer_sign=sign)


def _of_elements(order: RequeueOrder, context: Context, to: Address) -> Operation:
    request, source = order.request, order.address
    if request.source_push:
        context.push_answers[source] = request.source_push
    target = ListTarget(to, context, request.push)
    answer = request.source_push or (request.push if to == source else None)
    push = context.push_side(source, answer)
    elements = Elements(order, context, push, guess=target.push)
    target.require_fit(elements.sample)
    move = _Move(order, context, elements, target)
    observer = context.list_observer(to, target.push, order.source)

    def requeue(control: Control, batch: list[Element]) -> Result:
        originals = elements.messages(batch)
        result, sent = move.send(control, batch, originals)
        observer.note_removed(elements.key, result.done(originals))
        observer.note_pushed(target.key_for(elements.part), sent)
        return result

    elements.notes[:0] = target.notes
    elements.risks += target.risks(elements.spool.count)
    if elements.spool.count > 1 and not (push or elements.risks):
        text = (
            f"Redis does not say which end of {order.source.name} its producers push to. It is "
            f"taken to be the {target.push}, as for {to.name}; if it is not, the newest go first."
        )
        elements.risks.append(Risk("reorders", text))
    end = "its head" if target.push == elements.reader.head else "its tail"
    where = end if target.keys[0] == elements.keys[0] else to.name
    operation = move.operation(requeue, f" to {where}")
    return replace(operation, observer=observer, consumer_sign="possible")


class _Move(Generic[T]):
    """Adds each batch to the target before it removes it: in one script, unless across slots."""

    def __init__(
        self, order: RequeueOrder, context: Context, selected: Selected[T], target: Target
    ) -> None:
        self._rewrite, self._selected, self._target = order.rewrite, selected, target
        self._guard, self._copies = context.guard, TrashCopies(context.guard)
        self.is_atomic = context.keyspace.in_one_slot(*selected.keys, *target.keys)
        if order.rewrite and not self.is_atomic:
            what = "a changed element" if order.address.kind == "list" else "an edited entry"
            raise Refused("other-slot", f"In a cluster {what} must stay in its own slot.")
        self._guard.is_required = not self.is_atomic
        (selected.move([], target, ()) if self.is_atomic else selected.remove([])).checked()

    def operation(self, handle: Handler[T], where: str) -> Operation:
        if not self.is_atomic:
            self._selected.notes.append(ACROSS_SLOTS)
        trash_bytes = self._selected.size_bytes if self._rewrite else None
        operation = self._selected.operation("Requeue", handle, where)
        return replace(operation, trash_bytes=trash_bytes, targets=[self._target.address])

    def send(
        self, control: Control, batch: list[T], originals: list[Message]
    ) -> tuple[Result, list[Message]]:
        """Also returns what the target now has, as far as the `originals` were read."""
        selected, to = self._selected, self._target
        if not self._rewrite or originals[0].gone:
            to.require_fit(originals)
            if self.is_atomic:
                result = selected.move(batch, to, ())
            else:
                add = partial(to.add, part=selected.part)
                result = move_across_slots(selected, batch, add, self._guard)
            return result, result.done(originals)
        edited = [each for each in takewhile(bool, map(self._rewrite, originals)) if each]
        if not edited:
            return Result(bytes([Outcome.NO_FIELD])), []
        to.require_fit(edited)
        move = partial(selected.move, batch[: len(edited)], to, edited)
        result = self._copies.keep_and_remove(control, selected.key, originals[: len(edited)], move)
        return result, result.done(edited)
