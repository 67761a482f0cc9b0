"""Claiming, requeueing and discarding stream entries."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.keeping import kept_while
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.change.targets import ACROSS_SLOTS, StreamTarget
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.brokers.redis.node import as_dict
from dashboard.brokers.redis.read.streams import Pending, StreamReader
from dashboard.brokers.selection import Spool, paced
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.message import Message
from dashboard.model.names import to_bytes, to_text
from dashboard.model.orders import Address, Claim, Discard, Requeue, Risk, Selection
from dashboard.model.wording import counted, duration, listed


class Entries:
    """The entries that a selection names: a group's pending ones, or a groupless stream's."""

    def __init__(
        self,
        stream: StreamReader,
        selection: Selection,
        stale_after: float,
        spare: str | None = None,
    ) -> None:
        self.stream = stream
        self.spool = Spool()
        self.group: str | None = None
        self.notes: list[str] = []
        self.risks: list[Risk] = []
        self._selection = selection
        self._owners: Counter[bytes] = Counter()
        self._passed_over = 0
        first: list[Pending] = []
        youngest = float("inf")
        for page in self._pages(None if spare is None else to_bytes(spare)):
            page = page[: selection.limit - self.spool.count] if selection.limit else page
            self.spool.extend(page)
            self._owners.update([entry[1] for entry in page])
            first += page[: SAMPLE_SIZE - len(first)]
            youngest = min([youngest, *[entry[2] for entry in page]])
            if self.spool.count == selection.limit:
                break
        self.sample = self.messages(first)
        self.typical_bytes = max([0, *(message.size for message in self.sample)])
        self._explain(youngest / 1000, stale_after)

    @property
    def phrase(self) -> str:
        """`512 messages from worker-3 in orders › billing`."""
        source = f"{self.stream.name} › {self.group}" if self.group else self.stream.name
        if self.group and len(self._owners) == 1:
            source = f"{to_text(next(iter(self._owners)))} in {source}"
        return f"{counted(self.spool.count, 'message')} from {source}"

    def messages(self, entries: list[Pending]) -> list[Message]:
        chunks = self.stream.with_bodies(entries, self.group)
        return [chunk.message(index) for chunk in chunks for index in range(len(chunk.items))]

    def batches(self, control: Control, most: int) -> Iterator[list[Pending]]:
        return paced(control, self.spool, self.spool.count, most)

    def take(
        self,
        action: str,
        batch: list[Pending],
        new_owner: str = "",
        target: bytes | None = None,
        receipts: bytes | None = None,
        fields: tuple[tuple[bytes, bytes], ...] = (),
    ) -> Outcomes:
        keys = [key for key in (self.stream.key, target, receipts) if key is not None]
        command: tuple[Any, ...] = (
            *("EVAL", scripts.TAKE_ENTRIES, len(keys), *keys, action, scripts.optional(self.group)),
            next(iter(self._owners)) if len(self._owners) == 1 else "",
            *(to_bytes(new_owner), 0 if target is None else 2, len(keys) if receipts else 0),
            *(2 * len(fields), *chain(*fields), *chain.from_iterable(batch)),
        )
        keyspace = self.stream.keyspace
        return Outcomes(*(keyspace.write if batch else keyspace.read)(*command))

    def kept_and_taken(
        self,
        control: Control,
        batch: list[Pending],
        target: bytes | None,
        rewritten: Message | None,
    ) -> Outcomes:
        found = {message.id: message for message in self.messages(batch)}
        messages = [found.get(entry[0].decode()) or Message(gone=True) for entry in batch]
        action, fields = ("add", rewritten.fields) if rewritten else ("remove", ())
        return kept_while(
            self.stream.keyspace,
            self.stream.key,
            control,
            messages,
            lambda receipts: self.take(action, batch, "", target, receipts, fields),
        )

    def _pages(self, spare: bytes | None) -> Iterator[list[Pending]]:
        selection, stream = self._selection, self.stream
        if selection.state == "waiting":
            yield from self._ungrouped()
            return
        self.group, _ = stream.group(selection.group)
        if selection.consumer is not None:
            require_consumer(stream, self.group, selection.consumer)
        # A group that was moved back holds entries beyond its position, so ask for the last one.
        end = stream.keyspace.read("XPENDING", stream.key, to_bytes(self.group))[2] or b"0-0"
        for page in stream.pending(self.group, selection.consumer, selection.ids, end=end):
            idle = [entry for entry in page if entry[2] >= selection.min_idle_ms]
            self._passed_over += len(page) - len(idle)
            page = [entry for entry in idle if entry[1] != spare]
            if selection.matcher:
                chunks = stream.with_bodies(page, self.group)
                ids = {c.items[i][0] for c in chunks for i in c.matching(selection.matcher)}
                page = [entry for entry in page if entry[0] in ids]
            yield page

    def _ungrouped(self) -> Iterator[list[Pending]]:
        selection, stream = self._selection, self.stream
        if stream.groups():
            raise Refused(
                "has-groups",
                f"Removing entries from {stream.name} would take them from every group. "
                "Choose a group's pending entries, or move the group past them.",
            )
        if selection.ids is None:
            last = as_dict(stream.keyspace.read("XINFO", "STREAM", stream.key))[
                b"last-generated-id"
            ]
            chunks = stream.entries(b"-", last)
        else:
            chunks = stream.by_id(selection.ids)
        for chunk in chunks:
            yield [[chunk.items[i][0], b"", 0, 0] for i in chunk.matching(selection.matcher)]

    def _explain(self, youngest: float, stale_after: float) -> None:
        selection = self._selection
        if self._passed_over:
            self.notes.append(
                f"Left out: {counted(self._passed_over, 'entry', 'entries')} idle for less than "
                f"{duration(selection.min_idle_ms / 1000)}."
            )
        if any(message.gone for message in self.sample):
            self.notes.append(
                "Some were trimmed or deleted. They will be cleared and counted as lost."
            )
        if self.group and youngest < stale_after:
            owners = listed(list(map(to_text, self._owners)))
            ago = duration(youngest)
            text = f"{owners} may still be working on them: one was delivered {ago} ago."
            self.risks.append(Risk("active-consumer", text))


def require_consumer(stream: StreamReader, group: str, consumer: str) -> None:
    if consumer not in (known := stream.consumers(group)):
        raise Refused(
            "no-such-consumer",
            f"{group} has no consumer called {consumer}; it has {listed(list(known)) or 'none'}.",
        )


def prepare_claim(
    order: Claim, stream: StreamReader, stale_after: float, observers: Observers
) -> Operation:
    group, _ = stream.group(order.selection.group)
    new_owner = order.to_consumer
    require_consumer(stream, group, new_owner)
    entries = Entries(stream, order.selection, stale_after, spare=new_owner)
    entries.take("claim", [], new_owner).check()
    observer = observers.of_stream(Address.of(order.source), stream, [group])

    def run(control: Control) -> Iterator[Step]:
        for batch in entries.batches(control, 1000):
            outcomes = entries.take("claim", batch, new_owner)
            observer.note_claimed(outcomes.done(batch), new_owner)
            yield from outcomes.steps()

    note = (
        f"{new_owner} sees them only if it reads its own pending entries; one that reads only new "
        "entries does not. Queuedeck checks afterwards, and offers to requeue them if need be."
    )
    return Operation(
        count=entries.spool.count,
        summary=f"Claim {entries.phrase} for {new_owner}",
        run=run,
        sample=entries.sample,
        notes=[*entries.notes, note],
        risks=entries.risks,
        observer=observer,
    )


def prepare_requeue(
    order: Requeue,
    stream: StreamReader,
    target: StreamTarget,
    stale_after: float,
    observers: Observers,
) -> Operation:
    target.require_own_ids()
    own_tail, key = target.key == stream.key, target.key
    if own_tail and order.selection.state == "waiting":
        raise BadRequest(
            "target-needed", f"{stream.name} has no group. Name another stream in `to`."
        )
    entries = Entries(stream, order.selection, stale_after)
    atomic = stream.keyspace.together(stream.key, key)
    if order.rewrite and not atomic:
        raise Refused("other-slot", "In a cluster an edited entry must stay in its own slot.")
    entries.take("add", [], target=key if atomic else None).check()
    groups = [entries.group or ""] if own_tail else target.groups
    observer = observers.of_stream(target.address, target.stream, groups, order.source)

    def move(control: Control, batch: list[Pending]) -> Outcomes:
        read = entries.messages(batch) if order.rewrite or observer.wants_bodies else []
        sent = [each for each in read if not each.gone]
        if order.rewrite:
            if not (sent := [each for each in map(order.rewrite, sent) if each]):
                return Outcomes(b"s", b"", [])
            outcomes = entries.kept_and_taken(control, batch, key, sent[0])
        elif atomic:
            outcomes = entries.take("add", batch, target=key)
        else:
            outcomes = _across_slots(entries, batch, target)
        if sent and not order.rewrite:
            moved = {entry[0].decode() for entry in outcomes.done(batch)}
            sent = [each for each in sent if each.id in moved]
        copies = outcomes.extra or ()
        observer.note_added(copies, sent[: len(copies)], together=atomic)
        return outcomes

    def run(control: Control) -> Iterator[Step]:
        most = 1 if order.rewrite else batch_size(entries.typical_bytes, 250)
        for batch in entries.batches(control, most):
            yield from move(control, batch).steps()

    others = [name for name in target.groups if own_tail and name != entries.group]
    text = f"{listed(others)} will receive the copies too, and may handle them a second time."
    return Operation(
        count=entries.spool.count,
        summary=f"Requeue {entries.phrase}" + ("" if own_tail else f" to {target.stream.name}"),
        run=run,
        sample=entries.sample,
        notes=[
            *entries.notes,
            *target.notes,
            f"Each is copied to the tail under a new id, and then "
            f"{'acknowledged' if entries.group else 'deleted'}.",
            *([] if atomic else [ACROSS_SLOTS]),
        ],
        risks=entries.risks + ([Risk("other-groups", text)] if others else []),
        trash_bytes=entries.typical_bytes * entries.spool.count if order.rewrite else 0,
        targets=[target.address],
        observer=observer if groups else None,
        consumer_sign=observer.consumer_sign,
    )


def _across_slots(entries: Entries, batch: list[Pending], target: StreamTarget) -> Outcomes:
    check = entries.take("check", batch)
    check.check()
    present = entries.messages([entry for n, entry in enumerate(batch) if check.is_done(n)])
    added = {m.id: target.add(m.fields) for m in present if not m.gone}
    removed = entries.take(
        "remove",
        [
            entry
            for n, entry in enumerate(batch)
            if entry[0].decode() in added or check.letters[n] == ord("l")
        ],
    )
    return replace(check, error=removed.error, extra=list(added.values()))


def prepare_discard(order: Discard, stream: StreamReader, stale_after: float) -> Operation:
    entries = Entries(stream, order.selection, stale_after)
    entries.take("remove", []).check()

    def run(control: Control) -> Iterator[Step]:
        for batch in entries.batches(control, batch_size(entries.typical_bytes, 250)):
            if order.permanent:
                yield from entries.take("remove", batch).steps()
            else:
                yield from entries.kept_and_taken(control, batch, None, None).steps()

    note = f"They are acknowledged for {entries.group}, and stay in the stream."
    return Operation(
        count=entries.spool.count,
        summary=f"Discard {entries.phrase}",
        run=run,
        sample=entries.sample,
        notes=entries.notes + ([note] if entries.group else []),
        risks=entries.risks,
        trash_bytes=entries.typical_bytes * entries.spool.count,
    )
