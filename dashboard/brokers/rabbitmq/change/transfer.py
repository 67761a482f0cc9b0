"""Running a move, discard or rotation: take, publish, and acknowledge only what was confirmed."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct

from dashboard.brokers.base import Control, Step
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.choosing import Choice
from dashboard.brokers.rabbitmq.change.sending import WINDOW, Parcel, Sender
from dashboard.brokers.rabbitmq.change.targets import Target, Targets
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.read.taking import Delivery, Taker
from dashboard.brokers.rabbitmq.session import Channel, Session
from dashboard.brokers.rabbitmq.source import Source
from dashboard.model.errors import OutcomeUnknown, Problem, Refused, Unavailable
from dashboard.model.message import Message
from dashboard.model.trash import KeptState

_TURN_SECONDS = 130  # a search in progress ends within this
_UNMATCHED = "It does not match."


class Fate(Struct, kw_only=True, gc=False):
    """What becomes of one wanted message. With no target, and not staying, it is discarded."""

    target: Target | None = None
    routing_key: str | None = None  # None: its own
    body: bytes | None = None  # None: its own
    keep: bool = False  # leave the original in the trash
    at_risk: bool = False  # the target could destroy it, so a copy is kept until there is proof
    stays: str | None = None  # why it is skipped
    found: bool = False


class _Ticket(Struct, gc=False):
    delivery: Delivery
    fate: Fate | None  # None: it was not wanted
    kept: int | None = None
    homeward: bool = False  # on its way to the source's own tail


class Transfer:
    def __init__(
        self,
        source: Source,
        choice: Choice,
        targets: Targets,
        decide: Callable[[Session, Delivery], Fate],
        tell: Callable[[list[Delivery]], None],
        observer: QueueObserver | None,
    ) -> None:
        self._source, self._choice, self._targets = source, choice, targets
        self._decide, self._tell, self._observer = decide, tell, observer
        self._counted = source.policy.type == "quorum"
        self._settled: list[_Ticket] = []
        self._in_hand: dict[int, _Ticket] = {}  # by tag: copied to the trash, and not acknowledged
        self._parked: list[_Ticket] = []
        self._refused: list[Parcel] = []
        self._reported = self._rotated = self._taken = 0
        self._live: tuple[Taker, Sender] | None = None

    def run(self, control: Control) -> Iterator[Step]:
        source, choice = self._source, self._choice
        with source.opened(_TURN_SECONDS) as channel:
            source.inspect_again()
            self._targets.forget()
            choice.discount_other_jobs()
            depth, consumers = channel.depth(source.name)
            if harm := choice.harm_now(source, depth):
                raise Refused("changed", f"Since the preview: {harm}")
            window = 0 if choice.careful else source.window(WINDOW)
            taker = source.taker(channel, min(choice.depth, depth), consumers, window)
            sender = Sender(channel.session, self._confirmed, self._targets.may_send_as)
            self._live = taker, sender
            try:
                yield from self._steps(control, taker, sender, max(1, window // 4))
            except Problem as problem:
                yield from self._break_off(control, taker, sender, problem)
            finally:
                sender.remove_exchanges()
                self._live, self._taken = None, taker.received - self._rotated

    def taken_from_source(self) -> int:
        """Asking also keeps the job's connections alive while it waits."""
        if not self._live:
            return self._taken
        taker, sender = self._live
        taker.channel.session.wait(lambda: False, 0)
        self._source.touch()
        sender.drain()
        taker.await_prefetch()
        homeward = sum(ticket.homeward for ticket in self._settled)
        return taker.received - self._rotated - homeward

    def _steps(self, control: Control, taker: Taker, sender: Sender, most: int) -> Iterator[Step]:
        choice, ended = self._choice, False
        # A rotation goes all the way round even when it has found all, to keep the order.
        while not ended and (choice.left or (choice.careful and taker.taken)):
            if not (room := control.allowance(most)):
                break
            self._source.touch()
            on_trial = control.on_trial
            tickets, ended = self._take(taker, room, on_trial)
            self._dispatch(control, taker, sender, tickets)
            if on_trial or room < most or most == 1 or ended or not choice.left:
                sender.drain()
            if on_trial:
                sender.remove_exchanges()
            yield self._account(control, taker.channel)
            self._stop_if_refused(taker, sender)
        self._send_parked_home(taker, sender)
        sender.drain()
        self._stop_if_refused(taker, sender)
        taker.finish()
        yield self._account(control, taker.channel)
        if ended or not choice.left:
            yield Step(skipped=choice.reasons_for_missing(max(0, choice.count - self._reported)))

    def _take(self, taker: Taker, room: int, on_trial: bool) -> tuple[list[_Ticket], bool]:
        choice, tickets = self._choice, list[_Ticket]()
        # A trial that fails must leave the rest untouched, so nothing is taken ahead.
        policy = self._source.policy
        singly = on_trial and not (choice.selective or policy.single_active_consumer)
        for _ in range(1000):
            if (delivery := taker.next(singly=singly)) is None:
                return tickets, True
            if choice.left and choice.wants(delivery):
                tickets.append(_Ticket(delivery, self._fate(taker.channel.session, delivery)))
            elif choice.careful:
                tickets.append(_Ticket(delivery, None))
            else:
                taker.hold(delivery)
            if len(tickets) >= room or not choice.left:
                break
        return tickets, False

    def _fate(self, session: Session, delivery: Delivery) -> Fate:
        try:
            return self._decide(session, delivery)
        except Unavailable:
            raise
        except Refused as refused:
            return Fate(stays=refused.detail)

    def _dispatch(
        self, control: Control, taker: Taker, sender: Sender, tickets: list[_Ticket]
    ) -> None:
        source, careful = self._source, self._choice.careful
        at_risk = [(t.fate, t.delivery) for t in tickets if t.fate and t.fate.at_risk]
        if at_risk and not control.wants_copies(sum(len(d.body) + len(d.wire) for _, d in at_risk)):
            for unprotected, _ in at_risk:
                unprotected.at_risk = False
        lasting = [t for t in tickets if t.fate and (t.fate.keep or t.fate.at_risk)]
        if kept := tickets if careful else lasting:
            messages = [each.delivery.message(source.origins, "") for each in kept]
            keys = control.keep(messages, briefly=not lasting)
            for ticket, key in zip(kept, keys, strict=True):
                ticket.kept, self._in_hand[ticket.delivery.tag] = key, ticket
        self._require_room(taker, sender, tickets)
        for ticket in tickets:
            fate = ticket.fate
            if fate and fate.target:
                self._send(sender, ticket, fate.target, fate)
            elif fate and not (fate.stays or fate.found):
                self._acknowledge(taker, [ticket])
            elif careful and wire.has_priority(ticket.delivery.wire):
                self._parked.append(ticket)  # sent home now, it would come round again at once
            elif careful:
                self._send_home(taker, sender, ticket)
            else:
                taker.hold(ticket.delivery)
                self._settled.append(ticket)

    def _require_room(self, taker: Taker, sender: Sender, tickets: list[_Ticket]) -> None:
        fates = [(t.fate.target, t) for t in tickets if t.fate and t.fate.target]
        for target in {each.name: each for each, _ in fates if each.is_capped}.values():
            own = [ticket for each, ticket in fates if each is target]
            sender.drain()
            self._targets.recount(taker.channel, target)
            try:
                target.require_room(len(own), sum(len(each.delivery.body) for each in own))
            except Refused:
                if self._choice.careful:
                    self._send_home(taker, sender, own[0])
                raise

    def _send(self, sender: Sender, ticket: _Ticket, target: Target, fate: Fate) -> None:
        delivery = ticket.delivery
        key = delivery.routing_key if fate.routing_key is None else fate.routing_key
        body = delivery.body if fate.body is None else fate.body
        properties = wire.for_travel(delivery.wire, counted=self._counted)
        if self._observer and not ticket.homeward:
            self._observer.expect(target, key, properties, body)
        exchange, key = sender.route_to(target.name, key, target.keeps_keys)
        target.note_sent(len(body))
        sender.send(Parcel(ticket, exchange, key, body), properties)

    def _send_home(self, taker: Taker, sender: Sender, ticket: _Ticket) -> None:
        ticket.homeward = True
        home = self._targets.require(taker.channel.session, self._source.name)
        self._send(sender, ticket, home, Fate())

    def _send_parked_home(self, taker: Taker, sender: Sender) -> None:
        parked, self._parked = self._parked, []
        for ticket in parked:
            self._send_home(taker, sender, ticket)

    def _confirmed(self, parcels: list[Parcel]) -> None:
        if self._live:
            taker = self._live[0]
            self._acknowledge(taker, [parcel.ticket for parcel in parcels if not parcel.refusal])
            for parcel in (each for each in parcels if each.refusal):
                self._refused.append(parcel)
                taker.hold(parcel.ticket.delivery)

    def _acknowledge(self, taker: Taker, tickets: list[_Ticket]) -> None:
        taker.ack([ticket.delivery.tag for ticket in tickets])
        self._source.touch(len(tickets))
        self._settled += tickets
        for ticket in tickets if self._in_hand else ():
            self._in_hand.pop(ticket.delivery.tag, None)

    def _account(self, control: Control, channel: Channel | None) -> Step:
        """Settle the trash and count. With no channel, the trash is left as unsure as we are."""
        tickets, self._settled = self._settled, []
        left = [t for t in tickets if t.fate and not (t.homeward or t.fate.stays or t.fate.found)]
        trashed = {t.kept for t in left if t.fate and t.fate.keep and t.kept is not None}
        if trashed and channel:
            channel.depth(self._source.name)  # its answer proves that the acknowledgements arrived
            control.mark_kept(list(trashed), KeptState.REMOVED)
        unproven = {t.kept for t in left if t.fate and t.fate.at_risk and t.kept is not None}
        control.keep_until_proven(list(unproven - trashed))
        kept = {ticket.kept for ticket in tickets if ticket.kept is not None}
        control.forget_kept(list(kept - trashed - unproven))
        self._tell([ticket.delivery for ticket in left])
        sent = Counter(t.fate.target.name for t in left if t.fate and t.fate.target)
        self._rotated += sent[self._source.name] + sum(ticket.homeward for ticket in tickets)
        if self._observer:
            for name, count in sent.items():
                self._observer.note_sent(name, count)
        skipped = Counter(t.fate.stays for t in tickets if t.fate and t.fate.stays)
        skipped[_UNMATCHED] = self._choice.counts_all * sum(not t.fate for t in tickets)
        found = tuple(self._found(t.delivery) for t in tickets if t.fate and t.fate.found)
        step = Step(done=len(left) + len(found), skipped=skipped, found=found)
        self._reported += step.done + skipped.total()
        return step

    def _found(self, delivery: Delivery) -> Message:
        return delivery.message(self._source.origins, f"{delivery.fingerprint()}-{delivery.tag}")

    def _stop_if_refused(self, taker: Taker, sender: Sender) -> None:
        if not self._refused:
            return
        parcel, home = self._refused[0], self._source.name
        ticket: _Ticket = parcel.ticket
        target = ticket.fate.target if ticket.fate and not ticket.homeward else None
        if self._choice.careful and target:
            self._send_home(taker, sender, ticket)
        why = "is gone" if parcel.refusal == "unroutable" else "is full or refused a message"
        raise Refused("target-refused", f"{target.name if target else home} {why}.")

    def _break_off(
        self, control: Control, taker: Taker, sender: Sender, problem: Problem
    ) -> Iterator[Step]:
        """Settle what can still be settled, and say what is certain."""
        clean, stranded = False, list[_Ticket]()
        if not isinstance(problem, Unavailable):
            with suppress(Refused):
                self._send_parked_home(taker, sender)
                sender.drain()
            with suppress(Refused):
                # One that a return could destroy is left in the trash.
                in_hand = self._in_hand.values() if self._choice.careful else ()
                stranded = [t for t in in_hand if not self._source.survives_return(t.delivery)]
                taker.ack([ticket.delivery.tag for ticket in stranded])
                taker.finish()
                clean = True
        yield self._account(control, taker.channel if clean else None)
        if clean:
            removed = {each.kept for each in stranded if each.kept is not None}
            copies = {each.kept for each in self._in_hand.values() if each.kept is not None}
            control.mark_kept(sorted(removed), KeptState.REMOVED)
            control.forget_kept(sorted(copies - removed))
            self._in_hand = {each.delivery.tag: each for each in stranded}
        said = [problem.detail, f"The rest stay in {self._source.name}, if it still exists."]
        if self._choice.careful and self._in_hand:
            said.append(
                f"The trash holds the {len(self._in_hand):,} in hand: restore from this job."
            )
        if doubtful := len(sender.unconfirmed) if clean else WINDOW:
            said.append(f"None is lost, but up to {doubtful} may be in both places.")
        if clean:
            raise Refused(problem.code, " ".join(said))
        crash = "If RabbitMQ itself crashed, it may also bring back some that were already done."
        raise OutcomeUnknown(" ".join(("Outcome unknown.", *said, crash)))
