"""Claiming, requeueing and discarding stream entries."""

from collections.abc import Iterator

from dashboard.actions.claim import Claim
from dashboard.actions.discard import Discard
from dashboard.actions.requeue import RequeueOrder
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis.change.keeping import Keeper
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.change.selected_entries import Entries, require_consumer
from dashboard.brokers.redis.change.survival import Survival
from dashboard.brokers.redis.change.targets import ACROSS_SLOTS, StreamTarget
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.brokers.redis.node import failed
from dashboard.brokers.redis.read.streams import Pending, StreamReader
from dashboard.brokers.scans import Scans
from dashboard.model.address import Address
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.jobs import Risk
from dashboard.model.wording import listed


def prepare_claim(
    order: SelectionOrder[Claim],
    stream: StreamReader,
    scans: Scans,
    stale_after: float,
    observers: Observers,
) -> Operation:
    group, _ = stream.group(order.selection.group)
    new_owner = order.request.to_consumer
    require_consumer(stream, group, new_owner)
    entries = Entries(stream, order.selection, scans, stale_after, spare=new_owner, sized=False)
    entries.take("claim", [], new_owner).check()
    observer = observers.of_stream(Address.of(order.source), stream, [group])

    def run(control: Control) -> Iterator[Step]:
        for batch in entries.batches(control, 1000):
            outcomes = entries.take("claim", batch, new_owner)
            now = [
                [*entry[:3], count]
                for entry, count in zip(batch, outcomes.extra or (), strict=False)
            ]
            observer.note_claimed(outcomes.done(now), new_owner)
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
    order: RequeueOrder,
    stream: StreamReader,
    scans: Scans,
    target: StreamTarget,
    stale_after: float,
    observers: Observers,
    survival: Survival,
) -> Operation:
    target.require_own_ids()
    own_tail, key = target.key == stream.key, target.key
    if own_tail and order.selection.state == "waiting":
        raise BadRequest(
            "target-needed", f"{stream.name} has no group. Name another stream in `to`."
        )
    entries = Entries(stream, order.selection, scans, stale_after)
    atomic = stream.keyspace.in_one_slot(stream.key, key)
    if order.rewrite and not atomic:
        raise Refused("other-slot", "In a cluster an edited entry must stay in its own slot.")
    survival.is_required = not atomic
    entries.take("add", [], target=key if atomic else None).check()
    groups = [entries.group or ""] if own_tail else target.groups
    observer = observers.of_stream(target.address, target.stream, groups, order.source)
    keeper = Keeper(survival)

    def move(control: Control, batch: list[Pending]) -> Outcomes:
        read = entries.messages(batch) if order.rewrite or observer.wants_bodies else []
        sent = [each for each in read if not each.gone]
        if order.rewrite and sent:
            if not (sent := [each for each in map(order.rewrite, sent) if each]):
                return Outcomes(b"n", b"", [])
            outcomes = entries.kept_and_taken(control, keeper, batch, key, sent[0])
        elif atomic:
            outcomes = entries.take("add", batch, target=key)
        else:
            outcomes = _across_slots(entries, batch, target, survival)
        if sent and not order.rewrite:
            moved = {entry[0].decode() for entry in outcomes.done(batch)}
            sent = [each for each in sent if each.id in moved]
        copies = outcomes.extra or ()
        observer.note_added(copies, sent[: len(copies)], together=atomic)
        return outcomes

    def run(control: Control) -> Iterator[Step]:
        most = 1 if order.rewrite else batch_size(entries.largest_bytes, 250)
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
        trash_bytes=entries.size_bytes if order.rewrite else None,
        targets=[target.address],
        observer=observer if groups else None,
        consumer_sign=observer.consumer_sign,
    )


def _across_slots(
    entries: Entries, batch: list[Pending], target: StreamTarget, survival: Survival
) -> Outcomes:
    check = entries.take("check", batch)
    check.check()
    present = [each for each in entries.messages(check.done(batch)) if not each.gone]
    replies = target.add(present)
    copies = {
        m.id.encode(): new for m, new in zip(present, replies, strict=True) if not failed(new)
    }
    refused = next(filter(failed, replies), None)
    letters = bytearray(check.letters)
    for index, entry in enumerate(batch):
        if check.is_done(index) and entry[0] not in copies:
            letters[index] = ord("m" if refused else "x")
    survival.confirm()
    handled = [entry for entry, letter in zip(batch, letters, strict=True) if letter in b"dl"]
    removed = entries.take("remove", handled)
    survival.confirm()  # so that a failover of the source can repeat only this batch
    error = str(refused).encode() if refused else removed.error
    repeated = len(removed.letters.translate(None, b"dl"))
    return Outcomes(bytes(letters), error, list(copies.values()), repeated)


def prepare_discard(
    order: SelectionOrder[Discard],
    stream: StreamReader,
    scans: Scans,
    stale_after: float,
    survival: Survival,
) -> Operation:
    entries, keeper = Entries(stream, order.selection, scans, stale_after), Keeper(survival)
    entries.take("remove", []).check()

    def run(control: Control) -> Iterator[Step]:
        for batch in entries.batches(control, batch_size(entries.largest_bytes, 250)):
            if order.request.permanent:
                yield from entries.take("remove", batch).steps()
            else:
                yield from entries.kept_and_taken(control, keeper, batch, None, None).steps()

    note = f"They are acknowledged for {entries.group}, and stay in the stream."
    return Operation(
        count=entries.spool.count,
        summary=f"Discard {entries.phrase}",
        run=run,
        sample=entries.sample,
        notes=entries.notes + ([note] if entries.group else []),
        risks=entries.risks,
        trash_bytes=entries.size_bytes,
    )
