"""Requeueing and discarding list elements."""

import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from itertools import groupby, takewhile
from typing import Any

from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.keeping import kept_while
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.change.targets import ACROSS_SLOTS, ListTarget
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.brokers.redis.node import checked
from dashboard.brokers.redis.read.lists import ListReader, parse_element_id
from dashboard.brokers.selection import Overlap, Spool, paced
from dashboard.messages.fingerprint import fingerprint
from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.orders import Discard, Requeue, Selection
from dashboard.model.queue import Queue
from dashboard.model.wording import counted

# How far past its place to look for an element: at first, when it is known to be there, and all.
_NEAR, _FAR, _ANYWHERE = 200, 10_000, 2**31
Handler = Callable[[Control, int, list[Message]], Outcomes]


class Elements:
    """The elements that a selection names, and the script that takes them out."""

    def __init__(self, source: Queue, reader: ListReader, selection: Selection, overlap: Overlap):
        self.reader = reader
        self.spool = Spool()
        self.sample: list[Message] = []
        self.size_bytes = self._largest = 0
        self._overlap, self._removed = overlap, overlap.follow(source.id)
        self._tombstone = f"queuedeck:taken:{uuid.uuid4().hex}"
        self._slid = [0] * len(reader.lists)
        self.slack = _NEAR
        for chosen in _choose(reader, selection):
            chosen = chosen[: selection.limit - self.spool.count] if selection.limit else chosen
            self.spool.extend([(each.id, each.body) for each in chosen])
            self.sample += chosen[: SAMPLE_SIZE - len(self.sample)]
            sizes = [len(each.body) for each in chosen]
            self.size_bytes, self._largest = (
                self.size_bytes + sum(sizes),
                max([self._largest, *sizes]),
            )
            if self.spool.count == selection.limit:
                break
        self.phrase = f"{counted(self.spool.count, 'message')} from {source.name}"

    def run(self, control: Control, handle: Handler) -> Iterator[Step]:
        """`handle` is given elements of one list, and may deal with only the first few.

        Searching far for each missing element would take quadratic time, so those are looked for
        together afterwards, in one pass.
        """
        missing = yield from self._work_through(self.spool, control, handle)
        if missing and control.allowance(1):
            found = self._find_again(missing)
            self.slack, self._slid = _FAR, [0] * len(self._slid)
            missing += yield from self._work_through(found, control, handle)
            yield Step(skipped={"It has left the list since the preview.": missing.total()})

    def _work_through(
        self, spool: Spool, control: Control, handle: Handler
    ) -> Generator[Step, None, Counter[str]]:
        missing: Counter[str] = Counter()
        for batch in paced(control, spool, spool.count, batch_size(self._largest)):
            is_gone = self._removed.accounts_for
            fresh = [Message(id=id_, body=body) for id_, body in batch if not is_gone(id_[:20])]
            if len(fresh) < len(batch):
                yield Step(skipped={"Another job has moved it.": len(batch) - len(fresh)})
            for part, group in groupby(fresh, lambda message: int(message.id[21])):
                left, most = list(group), len(fresh)
                while left:
                    outcomes = handle(control, part, left[:most])
                    letters = list(zip(left, outcomes.letters.decode(), strict=False))
                    self._overlap.tell(self._removed, (m.id[:20] for m, o in letters if o == "d"))
                    missing.update(m.id[:20] for m, outcome in letters if outcome == "m")
                    yield from outcomes.steps()
                    left, most = left[len(letters) :], 2 * len(letters)
        return missing

    def _find_again(self, missing: Counter[str]) -> Spool:
        found = Spool()
        for chunk in self.reader.elements():
            again = []
            for index, element in enumerate(chunk.items):
                if missing[key := fingerprint(element)]:
                    missing[key] -= 1
                    # The leading 0 keeps its id apart from that of an equal one already taken.
                    start, _, place = chunk.message(index).id.rpartition("-")
                    again.append((f"{start}-0{place}", element))
            found.extend(again)
        return found

    def take(
        self,
        part: int,
        batch: list[Message],
        target: ListTarget | None = None,
        receipts: bytes | None = None,
        bodies: list[bytes] | None = None,
    ) -> Outcomes:
        source = self.reader.lists[part]
        into = target.key_for(part) if target else None
        keys = [key for key in (source, into, receipts) if key is not None]
        command: list[Any] = [
            *("EVAL", scripts.TAKE_ELEMENTS, len(keys), *keys, self.reader.head),
            *(target.verb if target else "", 2 if target else 0, len(keys) if receipts else 0),
            *(self.slack, self._tombstone),
        ]
        for index, message in enumerate(batch):
            place = int(message.id[23:]) + self._slid[part]
            command += message.id, place, message.body, b"=" + bodies[index] if bodies else b""
        keyspace = self.reader.keyspace
        outcomes = Outcomes(*(keyspace.write if batch else keyspace.read)(*command))
        self._slid[part] += outcomes.extra
        return outcomes

    def kept_and_taken(
        self,
        control: Control,
        part: int,
        batch: list[Message],
        target: ListTarget | None = None,
        bodies: list[bytes] | None = None,
    ) -> Outcomes:
        return kept_while(
            self.reader.keyspace,
            self.reader.lists[part],
            control,
            batch,
            lambda receipts: self.take(part, batch, target, receipts, bodies),
        )


def _choose(reader: ListReader, selection: Selection) -> Iterator[list[Message]]:
    matcher = selection.matcher
    if selection.ids is not None:
        yield [each for each in reader.find(selection.ids) if not matcher or matcher.matches(each)]
    else:
        for chunk in reader.elements():
            yield list(map(chunk.message, chunk.matching(matcher)))


def part_of(message: Message) -> int:
    return parse_element_id(message.id)[1]


class _Move:
    def __init__(
        self, order: Requeue, elements: Elements, target: ListTarget, observers: Observers
    ) -> None:
        reader = elements.reader
        self._rewrite, self._elements, self._target = order.rewrite, elements, target
        self._keyspace = reader.keyspace
        self.atomic = self._keyspace.together(*reader.lists, *target.lists)
        self.observer = observers.of_list(target.address, self._keyspace, target.push, order.source)

    def run(self, control: Control) -> Iterator[Step]:
        return self._elements.run(control, self._handle)

    def _handle(self, control: Control, part: int, batch: list[Message]) -> Outcomes:
        elements, target = self._elements, self._target
        sent = batch
        if self._rewrite:
            sent = [each for each in takewhile(bool, map(self._rewrite, batch)) if each]
            if not (batch := batch[: len(sent)]):
                return Outcomes(b"s", b"", 0)
        bodies = [each.body for each in sent]
        target.require_fit(bodies)
        if not self.atomic:
            outcomes = self._across_slots(part, batch)
        elif self._rewrite:
            outcomes = elements.kept_and_taken(control, part, batch, target, bodies)
        else:
            outcomes = elements.take(part, batch, target)
        self.observer.note_removed(elements.reader.lists[part], outcomes.done(batch))
        self.observer.note_pushed(target.key_for(part), outcomes.done(sent))
        return outcomes

    def _across_slots(self, part: int, batch: list[Message]) -> Outcomes:
        reader, target = self._elements.reader, self._target
        rank = 1 if reader.head == "left" else -1
        (index,) = self._keyspace.ask([("LPOS", reader.lists[part], batch[0].body, "RANK", rank)])
        if checked(index) is None:
            return Outcomes(b"s", b"", 0)
        self._keyspace.write(target.verb, target.key_for(part), batch[0].body)
        self._elements.slack = _ANYWHERE
        return Outcomes(b"d", self._elements.take(part, batch[:1]).error, 0)


def prepare_requeue(
    order: Requeue, elements: Elements, target: ListTarget, observers: Observers
) -> Operation:
    move = _Move(order, elements, target, observers)
    if order.rewrite and not move.atomic:
        raise Refused("other-slot", "In a cluster a changed element must stay in its own slot.")
    target.require_fit(each.body for each in elements.sample)
    elements.take(0, [], target if move.atomic else None).check()
    own_tail = target.lists[0] == elements.reader.lists[0]
    end = "its head" if target.push == elements.reader.head else "its tail"
    return Operation(
        count=elements.spool.count,
        summary=f"Requeue {elements.phrase} to {end if own_tail else target.address.name}",
        run=move.run,
        sample=elements.sample,
        notes=[*target.notes, *_in_use(order.source), *([] if move.atomic else [ACROSS_SLOTS])],
        risks=target.risks(elements.spool.count),
        trash_bytes=elements.size_bytes if order.rewrite else 0,
        targets=[target.address],
        observer=move.observer,
        consumer_sign="possible",
    )


def prepare_discard(order: Discard, elements: Elements) -> Operation:
    def handle(control: Control, part: int, batch: list[Message]) -> Outcomes:
        if order.permanent:
            return elements.take(part, batch)
        return elements.kept_and_taken(control, part, batch)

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
