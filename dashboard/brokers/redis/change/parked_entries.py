"""Sending parked entries back to the groups that they were taken from, or on to another stream."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from msgspec.structs import replace

from dashboard.actions.requeue import RequeueOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.across_slots import ACROSS_SLOTS, move_across_slots
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.entries import Entries
from dashboard.brokers.redis.change.one_group import Recipients
from dashboard.brokers.redis.change.receipts import TrashCopies
from dashboard.brokers.redis.change.targets import StreamTarget
from dashboard.brokers.redis.evidence.streams import StreamsObserver
from dashboard.brokers.redis.read.streams import Pending
from dashboard.brokers.redis.scripts.results import Receipt, Result
from dashboard.messages.parked import NAMES, parking_of
from dashboard.model.address import Address
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.wording import counted, listed

PARKED_COST = 3  # in plain moves: a script spends longer on our six fields than on most entries
_MAX_ORIGINS = 100
_NOT_PARKED = "It was not parked by Queuedeck, so nothing says where it came from."
_CHOOSE = "Choose a stream to send them to."
Origin = tuple[str, str] | None  # a stream and its group; None for an entry that was not parked


def return_parked(order: RequeueOrder, context: Context, to: Address | None) -> Operation | None:
    """`to`: one stream for all, in place of each one's own. None if none of them was parked."""
    entries = Entries(order, context, cost=PARKED_COST)
    origins = _count_origins(entries, context)
    if not any(origins):
        return None
    move = _Return(order, context, entries, _recipients(origins, order, context, to))
    names = sorted({each.target.address.name for each in move.recipients.values()})
    if not names:
        stream, group = next(filter(None, origins))
        raise Refused("no-origin", f"{stream} no longer has the group {group}. {_CHOOSE}")
    entries.notes.append(
        "Each is copied to the tail under a new id, with its own fields only, and then removed."
    )
    for origin, count in origins.items():
        if origin not in move.recipients:
            entries.notes.append(f"{counted(count, 'message')} will stay. {_why_left(origin)}")
    _explain_groups(entries, list(dict.fromkeys(move.recipients.values())))
    entries.notes += [ACROSS_SLOTS] if context.guard.is_required else []
    return replace(
        entries.operation_of("Requeue", move.run, f" to {listed(names)}"),
        trash_bytes=entries.size_bytes if order.rewrite else None,
        targets=list({each.target.address for each in move.recipients.values()}),
        observer=move.observer,
        consumer_sign=move.observer.consumer_sign,
    )


def _origin(entry: Message) -> Origin:
    parking = parking_of(entry.fields)
    return (parking.stream, parking.group) if parking else None


def _count_origins(entries: Entries, context: Context) -> Counter[Origin]:
    pages = map(entries.spool.page, range(entries.spool.page_count))
    found = Counter[Origin]()
    with context.scans.run(b for page in pages for b in entries.stream.with_bodies(page)) as scan:
        for batch in scan:
            found.update(_origin(batch.message(index)) for index in range(len(batch.items)))
            if len(found) > _MAX_ORIGINS:
                detail = f"These were parked from over {_MAX_ORIGINS} groups. Select fewer."
                raise Refused("too-many-origins", detail)
    return found


def _recipients(
    origins: Counter[Origin], order: RequeueOrder, context: Context, to: Address | None
) -> dict[Origin, Recipients]:
    """An origin that is left out has nowhere to go."""
    found: dict[Origin, Recipients] = {}
    everyone = Recipients(StreamTarget(to, context)) if to else None
    for origin in origins:
        if origin and (to is None or to.name == origin[0]):
            target = StreamTarget(replace(order.address, name=origin[0]), context)
            if origin[1] in target.groups:
                found[origin] = Recipients(target, origin[1])
        if everyone:
            found.setdefault(origin, everyone)
    return found


def _why_left(origin: Origin) -> str:
    return f"{origin[0]} no longer has the group {origin[1]}." if origin else _NOT_PARKED


def _explain_groups(entries: Entries, recipients: Sequence[Recipients]) -> None:
    for each in (each for each in recipients if each.spared):
        entries.notes.append(
            f"Those of {each.group} go to that group alone: {listed(each.spared)} will be moved "
            "past the copies, having read everything else."
        )
    if behind := list(dict.fromkeys(name for each in recipients for name in each.behind)):
        text = (
            f"{listed(behind)} will receive the copies too, and may handle them a second time. "
            "Only a group that has read everything can be moved past them, by a user who may "
            "run XGROUP."
        )
        entries.risks.append(Risk("other-groups", text))


class _Return:
    def __init__(
        self,
        order: RequeueOrder,
        context: Context,
        entries: Entries,
        recipients: dict[Origin, Recipients],
    ) -> None:
        self.recipients, self._entries, self._rewrite = recipients, entries, order.rewrite
        self._keyspace, self._guard = context.keyspace, context.guard
        self._copies = TrashCopies(context.guard)
        entries.remove([]).checked()
        for each in recipients.values():
            each.target.require_own_ids()
            each.add([]).checked()
        self._guard.is_required = not all(map(self._is_atomic, recipients.values()))
        if order.rewrite and self._guard.is_required:
            raise Refused("other-slot", "In a cluster an edited entry must stay in its own slot.")
        self._observers = {
            each: context.stream_observer(
                each.target.address,
                each.target.groups if each.group is None else [each.group],
                order.source,
            )
            for each in recipients.values()
        }
        self.observer = StreamsObserver(list(self._observers.values()))

    def run(self, control: Control) -> Iterator[Step]:
        for batch in self._entries.batches(control):
            by_origin: dict[Origin, list[tuple[Pending, Message]]] = defaultdict(list)
            gone: list[tuple[Pending, Message]] = []
            for entry, parked in zip(batch, self._entries.messages(batch), strict=True):
                (gone if parked.gone else by_origin[_origin(parked)]).append((entry, parked))
            if gone:
                yield from self._entries.remove([entry for entry, _ in gone]).steps()
            for origin, chosen in by_origin.items():
                if origin in self.recipients:
                    own, messages = map(list, zip(*chosen, strict=True))
                    yield from self._send(control, own, messages, origin).steps()
                else:
                    yield Step(skipped={_why_left(origin): len(chosen)})

    def _send(
        self, control: Control, batch: list[Pending], parked: list[Message], origin: Origin
    ) -> Result:
        entries, to = self._entries, self.recipients[origin]
        sent = list(map(self._as_sent, parked))
        edited = list(chain(*sent[0].fields)) if self._rewrite else []
        options = [2 * len(NAMES) if origin else 0, len(edited), *edited, *to.arguments]

        def move(receipt: Receipt | None = None) -> Result:
            script = scripts.RETURN_ENTRIES
            return to.patiently(partial(entries.call, script, batch, options, to.target, receipt))

        def add(found: Sequence[Message]) -> Result:
            return to.add(list(map(self._as_sent, found)))

        if self._rewrite:
            result = self._copies.keep_and_remove(control, entries.key, parked, move)
        elif self._is_atomic(to):
            result = move()
        else:
            result = move_across_slots(entries, batch, add, self._guard)
        together = self._is_atomic(to)
        self._observers[to].note_added(result.new_ids, result.done(sent), together=together)
        return result

    def _as_sent(self, parked: Message) -> Message:
        entry = (self._rewrite(parked) if self._rewrite else None) or parked
        if parking := parking_of(parked.fields):
            entry = parking.without_ours(entry)
        if not entry.fields:
            raise BadRequest("bad-fields", "The edit leaves the entry no field of its own.")
        return entry

    def _is_atomic(self, to: Recipients) -> bool:
        return self._keyspace.in_one_slot(*self._entries.keys, *to.target.keys)
