"""Previews of requeue, discard and search by rotation."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from dashboard.actions.base import Action
from dashboard.actions.discard import Discard
from dashboard.actions.requeue import RequeueOrder
from dashboard.actions.rotate import Rotate
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Operation
from dashboard.brokers.rabbitmq import refusals, wire
from dashboard.brokers.rabbitmq.change.choosing import Choice
from dashboard.brokers.rabbitmq.change.sending import require_right_to_publish
from dashboard.brokers.rabbitmq.change.targets import Target, Targets
from dashboard.brokers.rabbitmq.change.transfer import Fate, Transfer
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.scans import Scans
from dashboard.brokers.selection import Overlap
from dashboard.model.address import Address
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.wording import counted, listed

_RENAMED = "x-death and CC headers would change the route, so they travel as x-queuedeck-…."
_UNKNOWN_TARGETS = (
    "Where a queue could destroy one, the trash keeps a copy until a consumer is proven to have "
    "finished it."
)


class Moves:
    """The plan for one source queue."""

    def __init__(
        self,
        order: SelectionOrder[Action],
        source: Source,
        targets: Targets,
        overlap: Overlap,
        observer: QueueObserver,
    ) -> None:
        self._order, self._source, self._targets = order, source, targets
        self._overlap, self._observer = overlap, observer

    def prepare(self, scans: Scans) -> Operation:
        order, source = self._order, self._source
        if source.policy.type == "stream":
            raise Refused(*refusals.STREAM_QUEUE)
        with source.opened() as channel:
            to_origin = isinstance(order, RequeueOrder) and order.to == "origin"
            to_tail = (
                isinstance(order, RequeueOrder)
                and order.to != "origin"
                and (order.to is None or order.to.name == source.name)
            )
            choice = Choice(
                source,
                channel,
                order.selection,
                self._overlap,
                scans,
                to_origin=to_origin,
                to_tail=to_tail,
            )
            if choice.careful and (choice.selective or not isinstance(order.request, Discard)):
                require_right_to_publish(channel.session)
                choice.notes.append(_RENAMED)
            if choice.careful and choice.selective:
                home = self._targets.require(channel.session, source.name)
                choice.risks += home.risks(None)
            if isinstance(order, RequeueOrder):
                return self._requeue(order, choice, channel.session)
        phrase = self._phrase(choice)
        if isinstance(order.request, Rotate):
            if not choice.careful:
                raise Refused(*refusals.needless_rotation(source.name))
            summary = f"Search {source.name} by rotating {counted(choice.depth, 'message')}"
            return self._operation(
                choice, summary, self._transfer(choice, lambda *_: Fate(found=True))
            )
        keep = not (isinstance(order.request, Discard) and order.request.permanent)
        transfer = self._transfer(choice, lambda *_: Fate(keep=keep))
        operation = self._operation(choice, f"Discard {phrase}", transfer)
        return replace(operation, trash_bytes=choice.size_bytes)

    def _requeue(self, order: RequeueOrder, choice: Choice, session: Session) -> Operation:
        source, notes = self._source, []
        each_bytes = choice.size_bytes // max(1, choice.count)
        if order.to == "origin":
            counts = {name: count for name, count in choice.origins.items() if name}
            found = [self._targets.find(session, name) for name in counts]
            targets = [target for target in found if target]
            if choice.origins and not targets:
                raise _no_origin(source.name, choice, list(counts))
            notes.append(
                "Each goes to the queue where it failed. One with no such queue stays here."
            )
            seen = choice.origins.total()
            if homeless := seen - sum(counts[target.name] for target in targets):
                among = "" if seen == choice.count else f" among the first {seen:,}"
                notes.append(f"That is so for {counted(homeless, 'message')}{among}.")
            where = "where they came from"
            if choice.origins.total() == choice.count and targets:
                where = listed([target.name for target in targets])
        else:
            name = order.to.name if order.to else source.name
            counts, targets = {name: choice.count}, [self._targets.require(session, name)]
            where = "its tail" if name == source.name else name
            if name == source.name and source.policy.max_priority and choice.count > 1:
                detail = f"{name} orders by priority, so has no one tail. Choose another queue."
                raise Refused("bad-target", detail)
        for target in targets:
            if target.name != source.name:
                target.require_room(counts[target.name], counts[target.name] * each_bytes)
        # Our own acknowledgements would spoil the source's counts, and a stream has none.
        followed = [
            t for t in targets if t.name != source.name and t.inspection.policy.type != "stream"
        ]
        observer = self._observer if followed or not targets else None
        transfer = self._transfer(choice, partial(self._route, order), observer)
        self._observer.watch_source(source.queue, transfer.taken_from_source)
        operation = self._operation(choice, f"Requeue {self._phrase(choice)} to {where}", transfer)
        whole = len(choice.sample) == choice.count and order.to != "origin"
        keys = {message.routing_key for message in choice.sample} if whole else None
        # With no target known yet, the source shows what this user may do.
        examples = targets or [self._targets.require(session, source.name)]
        risks: dict[str, Risk] = {
            r.code: r for t in examples for r in (*choice.risks, *t.risks(keys))
        }
        if any("x-death" in each.headers or "CC" in each.headers for each in choice.sample):
            notes.append(_RENAMED)
        warnings = self._warnings(order, choice, followed) if observer else []
        return replace(
            operation,
            notes=[
                *choice.notes,
                *notes,
                *warnings,
                *(note for target in targets for note in target.notes()),
            ],
            risks=list(risks.values()),
            trash_bytes=choice.size_bytes if order.rewrite else None,
            targets=[replace(Address.of(source.queue), name=target.name) for target in targets],
            copy_bytes=choice.size_bytes if warnings and not order.rewrite else None,
            observer=observer,
            consumer_sign=self._observer.consumer_sign(followed) if targets else "possible",
        )

    def _warnings(self, order: RequeueOrder, choice: Choice, targets: list[Target]) -> list[str]:
        if not targets:
            return [_UNKNOWN_TARGETS]
        origins = self._source.origins
        to_origin = order.to == "origin"
        keys = {(to_origin and origins.of(m.headers)[1]) or m.routing_key for m in choice.sample}
        has_ttl = any("expiration" in message.properties for message in choice.sample)
        warnings = (self._observer.paths.warning(each, keys, has_ttl) for each in targets)
        return [each for each in warnings if each]

    def _route(self, order: RequeueOrder, session: Session, delivery: Delivery) -> Fate:
        if (user := wire.user_id(delivery.wire)) and not self._targets.may_send_as(user):
            return Fate(stays=f"Only {user}, or an impersonator, may publish with its user_id.")
        key, name = None, order.to.name if isinstance(order.to, Address) else self._source.name
        if order.to == "origin":
            origin, key = self._source.origins.of(wire.decode(delivery.wire)[0])
            if not (origin and origin.queue):
                return Fate(stays="Nothing says where it came from.")
            if len((key or "").encode()) > 255:
                return Fate(stays="Its original routing key is longer than AMQP allows.")
            name = origin.queue
        target = self._targets.require(session, name)
        fate = Fate(target=target, routing_key=key)
        if name != self._source.name:
            key = delivery.routing_key if key is None else key
            fate.at_risk = self._observer.paths.can_destroy(target, key, delivery.wire)
        if order.rewrite:
            if (rewritten := order.rewrite(delivery.message(self._source.origins))) is None:
                return Fate(stays="It does not have the field to reset.")
            fate.body, fate.keep = rewritten.body, True
        return fate

    def _phrase(self, choice: Choice) -> str:
        bound = "up to " if choice.careful and choice.selective else ""
        return f"{bound}{counted(choice.count, 'message')} from {self._source.name}"

    def _transfer(
        self,
        choice: Choice,
        decide: Callable[[Session, Delivery], Fate],
        observer: QueueObserver | None = None,
    ) -> Transfer:
        def tell(deliveries: list[Delivery]) -> None:
            self._overlap.tell(choice.removed, map(Delivery.fingerprint, deliveries))

        return Transfer(self._source, choice, self._targets, decide, tell, observer)

    def _operation(self, choice: Choice, summary: str, transfer: Transfer) -> Operation:
        return Operation(
            count=choice.count,
            summary=summary,
            run=transfer.run,
            sample=choice.sample,
            notes=choice.notes,
            risks=choice.risks,
        )


def _no_origin(name: str, choice: Choice, missing: list[str]) -> Refused:
    seen = choice.origins.total()
    which = "these messages" if seen == choice.count else f"the first {seen:,} messages in {name}"
    why = f"None of {which} says where it came from."
    if missing:
        why = f"There is no longer a queue called {listed(missing)}, where {which} came from."
    return Refused("no-origin", f"{why} Choose a queue to send them to.")
