"""Requeueing and discarding list elements."""

from collections.abc import Iterator
from itertools import takewhile

from dashboard.actions.discard import Discard
from dashboard.actions.requeue import RequeueOrder
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis.change.keeping import Keeper
from dashboard.brokers.redis.change.outcomes import Outcomes
from dashboard.brokers.redis.change.selected_elements import Elements
from dashboard.brokers.redis.change.survival import Survival
from dashboard.brokers.redis.change.targets import ACROSS_SLOTS, ListTarget
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.model.details import Side
from dashboard.model.element_ids import ElementId
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.queue import Queue


def part_of(message: Message) -> int:
    return ElementId.parse(message.id).part


class _Move:
    def __init__(
        self,
        order: RequeueOrder,
        elements: Elements,
        target: ListTarget,
        observers: Observers,
        survival: Survival,
    ) -> None:
        reader = elements.reader
        self._rewrite, self._elements, self._target = order.rewrite, elements, target
        self._keyspace = reader.keyspace
        self.atomic = self._keyspace.in_one_slot(*reader.lists, *target.lists)
        self._survival, self._keeper = survival, Keeper(survival)
        survival.is_required = not self.atomic
        self.observer = observers.of_list(target.address, self._keyspace, target.push, order.source)

    def run(self, control: Control) -> Iterator[Step]:
        return self._elements.run(control, self._handle)

    def _handle(self, control: Control, part: int, batch: list[Message]) -> Outcomes:
        elements, target = self._elements, self._target
        sent = batch
        if self._rewrite:
            sent = [each for each in takewhile(bool, map(self._rewrite, batch)) if each]
            if not (batch := batch[: len(sent)]):
                return Outcomes(b"n", b"", 0)
        bodies = [each.body for each in sent]
        target.require_fit(bodies)
        if not self.atomic:
            outcomes = self._across_slots(part, batch)
        elif self._rewrite:
            outcomes = elements.kept_and_taken(control, self._keeper, part, batch, target, bodies)
        else:
            outcomes = elements.take(part, batch, target)
        self.observer.note_removed(elements.reader.lists[part], outcomes.done(batch))
        self.observer.note_pushed(target.key_for(part), outcomes.done(sent))
        return outcomes

    def _across_slots(self, part: int, batch: list[Message]) -> Outcomes:
        elements, target = self._elements, self._target
        found = elements.look_for(part, batch)
        if not (present := found.done(batch)):
            return found
        self._keyspace.write(target.verb, target.key_for(part), *(each.body for each in present))
        self._survival.confirm()
        repeated = elements.remove_copied(part, present)
        self._survival.confirm()  # so that a failover of the source can repeat only this batch
        return Outcomes(found.letters, b"", 0, repeated)


def prepare_requeue(
    order: RequeueOrder,
    elements: Elements,
    target: ListTarget,
    observers: Observers,
    survival: Survival,
    source_push: Side | None,
) -> Operation:
    move = _Move(order, elements, target, observers, survival)
    if order.rewrite and not move.atomic:
        raise Refused("other-slot", "In a cluster a changed element must stay in its own slot.")
    target.require_fit(each.body for each in elements.sample)
    elements.take(0, [], target if move.atomic else None).check()
    own_tail = target.lists[0] == elements.reader.lists[0]
    end = "its head" if target.push == elements.reader.head else "its tail"
    count, name = elements.spool.count, order.source.name
    guess = (
        f"Redis does not say which end of {name} its producers push to. It is taken to be the "
        f"{target.push}, as for {target.address.name}; if it is not, the newest go first."
    )
    return Operation(
        count=count,
        summary=f"Requeue {elements.phrase} to {end if own_tail else target.address.name}",
        run=move.run,
        sample=elements.sample,
        notes=[*target.notes, *_in_use(order.source), *([] if move.atomic else [ACROSS_SLOTS])],
        risks=target.risks(count)
        or ([Risk("reorders", guess)] if count > 1 and not source_push else []),
        trash_bytes=elements.size_bytes if order.rewrite else None,
        targets=[target.address],
        observer=move.observer,
        consumer_sign="possible",
    )


def prepare_discard(
    order: SelectionOrder[Discard], elements: Elements, survival: Survival
) -> Operation:
    keeper = Keeper(survival)

    def handle(control: Control, part: int, batch: list[Message]) -> Outcomes:
        if order.request.permanent:
            return elements.take(part, batch)
        return elements.kept_and_taken(control, keeper, part, batch)

    elements.take(0, []).check()
    return Operation(
        count=elements.spool.count,
        summary=f"Discard {elements.phrase}",
        run=lambda control: elements.run(control, handle),
        sample=elements.sample,
        notes=_in_use(order.source),
        trash_bytes=elements.size_bytes,
    )


def _in_use(source: Queue) -> list[str]:
    note = "A consumer that reads first and removes later may be working on an element that waits."
    return [] if source.framework or source.role == "dead-letter" else [note]
