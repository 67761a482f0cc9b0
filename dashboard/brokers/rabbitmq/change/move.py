"""What both kinds of move share: take, publish, and acknowledge only what was confirmed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress

from dashboard.brokers.base import Control, Step
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.ledger import Decision, Ledger, Taken
from dashboard.brokers.rabbitmq.change.room import Room
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.change.sending import Outgoing, Sender
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel, Session
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Problem, Refused, Unavailable

Decide = Callable[[Session, Delivery], Decision]  # is asked about each chosen message
_UNCONFIRMED = "RabbitMQ has stopped confirming what is published."
_CRASH = "If RabbitMQ itself crashed, it may also bring back some that were already done."


class Move(ABC):
    """One run of a requeue, discard or rotation, on a channel that has the source to itself."""

    def __init__(
        self,
        scope: MoveScope,
        decide: Decide,
        observer: QueueObserver | None,
        channel: Channel,
        control: Control,
    ) -> None:
        self._scope, self._source, self._decide = scope, scope.source, decide
        self._channel, self._control = channel, control
        self._source.inspect_again()  # the plan may be ten minutes old
        scope.context.targets.forget()
        scope.begin()
        ready, consumers = channel.depth(self._source.name)
        if harm := scope.harm_now(ready):
            raise Refused("changed", f"Since the preview: {harm}")
        prefetch = self._prefetch()
        self._step_size = self._step_size_for(prefetch) if prefetch else 1
        self._reader = self._source.reader(
            channel, min(scope.depth, ready), consumers, prefetch, may_widen=self._reads_far_ahead
        )
        targets = scope.context.targets
        self._sender = Sender(channel.session, self._on_confirm, targets, observer, scope.window)
        self._ledger = Ledger(scope, control, observer)
        self._room = Room(channel)
        self._waited = math.inf  # seconds, for the allowance of the present step
        self._refused: list[Outgoing[Taken]] = []
        self._has_ended = False

    @abstractmethod
    def _prefetch(self) -> int | None:
        """How many messages the broker may deliver before they are asked for, if any."""

    @abstractmethod
    def _step(self, room: int, on_trial: bool) -> bool:
        """Take and deal with up to `room` messages. Returns whether the queue had no more."""

    @abstractmethod
    def _put_back(self, message: Taken) -> None:
        """Return a message that its target will not take. The move ends next."""

    @property
    def _reads_far_ahead(self) -> bool:
        """Whether something other than the prefetch bounds what a crash can repeat."""
        return False

    def _step_size_for(self, prefetch: int) -> int:
        """A part of it, so that deliveries, publishes and confirms are on their way together."""
        return max(1, prefetch // 4)

    def _report_step(self) -> Step:
        return self._ledger.report(self._channel)

    def _has_work(self) -> bool:
        return self._scope.remaining > 0

    def _flush(self) -> None:
        """Wait until all that is to be published has been confirmed."""
        self._sender.drain()

    def _unsafe_to_hand_back(self) -> list[Taken]:
        """The unsettled messages to leave in the trash if the move breaks off."""
        return []

    def _advice_on_trash(self) -> list[str]:
        return []

    def run(self) -> Iterator[Step]:
        is_settled = False
        try:
            yield from self._steps()
            is_settled = True
        except Problem as problem:
            yield from self._break_off(problem)
        finally:
            self._sender.finish(is_settled=is_settled)
            self._has_ended = True

    def taken_from_source(self) -> int:
        """By how many the move has shortened the source. Asking keeps its connections alive."""
        if not self._has_ended:
            self._channel.session.pause(0)
            self._source.note_own_use()
            self._sender.drain()
            self._reader.await_prefetch()
        return self._reader.out_of_queue - self._ledger.back_in_source

    def _steps(self) -> Iterator[Step]:
        scope, control, at_end = self._scope, self._control, False
        while not at_end and self._has_work() and (room := self._allowance()):
            self._source.note_own_use()
            on_trial = control.on_trial
            at_end = self._step(room, on_trial)
            if on_trial:
                self._sender.remove_exchanges()
            yield self._report_step()
            self._stop_if_refused()
        self._flush()
        self._stop_if_refused()
        self._reader.finish()
        yield self._ledger.report(self._channel)
        if at_end or not scope.remaining:
            missing = max(0, scope.count - self._ledger.reported)
            if missing:  # a queue that has lost its quorum calls itself empty
                self._source.require_reachable()
            yield Step(skipped=scope.reasons_for_missing(missing))

    def _allowance(self) -> int:
        asked_at = monotonic()
        room = self._control.allowance(self._step_size)
        self._waited = monotonic() - asked_at if self._reader.taken else math.inf
        return room

    def _decided(self, delivery: Delivery) -> Taken:
        try:
            return Taken(delivery, self._decide(self._channel.session, delivery))
        except Unavailable:
            raise
        except Refused as refusal:
            return Taken(delivery, Decision("skip", refusal.detail))

    def _require_room(self, batch: list[Taken]) -> None:
        targets = {t.name: t for each in batch if (t := each.decision.target)}
        for target in (each for each in targets.values() if each.is_capped):
            own = [each for each in batch if each.decision.target is target]
            if self._room.is_ample(target, len(own)):
                continue
            self._sender.drain()
            try:
                self._room.require(target, len(own), sum(len(m.delivery.body) for m in own))
            except Refused:
                self._put_back(own[0])
                raise

    def _send_or_discard(self, message: Taken) -> None:
        delivery, decision = message.delivery, message.decision
        if decision.target:
            key = decision.new_routing_key
            key = delivery.routing_key if key is None else key
            body = delivery.body if decision.new_body is None else decision.new_body
            self._send(message, decision.target, key, body, decision.new_properties)
        else:
            self._acknowledge([message])

    def _send(
        self,
        message: Taken,
        target: Target,
        key: object,
        body: bytes,
        properties: bytes | None = None,
    ) -> None:
        is_quorum = self._source.policy.type == "quorum"
        properties = wire.for_republishing(
            properties or message.delivery.wire, drop_delivery_count=is_quorum
        )
        self._sender.send_to(target, message, key, properties, body, not message.is_rotated)

    def _on_confirm(self, confirmed: list[Outgoing[Taken]]) -> None:
        if self._has_ended:  # they may have been handed back, and no report would count them
            return
        self._acknowledge([each.item for each in confirmed if not each.failure])
        for each in confirmed:
            if each.failure:
                self._refused.append(each)
                self._reader.hold(each.item.delivery)

    def _acknowledge(self, batch: list[Taken]) -> None:
        self._reader.ack([each.delivery.tag for each in batch])
        self._source.note_own_use(acks=len(batch))
        self._ledger.note_settled(batch)

    def _stop_if_refused(self) -> None:
        if not self._refused:
            return
        message, failure = self._refused[0].item, self._refused[0].failure
        if target := None if message.is_rotated else message.decision.target:
            self._put_back(message)
        why = "is gone" if failure == "unroutable" else "is full or refused a message"
        if self._scope.context.trouble():  # a queue whose node is down does the same
            why = "did not take a message"
        raise Refused("target-refused", f"{(target or self._source).name} {why}.")

    def _break_off(self, problem: Problem) -> Iterator[Step]:
        """Settle what can still be settled, and say what is certain."""
        session, is_clean = self._channel.session, False
        # A window that is full of unconfirmed messages makes the source seem to give none.
        if problem.code == "no-deliveries" and self._sender.unconfirmed:
            problem = session.blocked or Refused("unconfirmed", _UNCONFIRMED)
        is_stalled = problem.code in ("broker-alarm", "unconfirmed")
        if not isinstance(problem, Unavailable):
            if not is_stalled:
                with suppress(Refused):
                    self._flush()
            self._has_ended, in_doubt = True, len(self._sender.unconfirmed)
            with suppress(Refused):
                left_in_trash = self._unsafe_to_hand_back()
                self._reader.ack([each.delivery.tag for each in left_in_trash])
                self._reader.finish()
                is_clean = True
        yield self._ledger.report(self._channel if is_clean else None)
        if is_clean:
            self._ledger.note_handed_back(except_for=left_in_trash)
        trouble = self._scope.context.trouble()
        rest = f"The rest stay in {self._source.name}, if it still exists."
        said = [problem.detail, trouble, rest]
        said += self._advice_on_trash()
        if is_clean and trouble:  # a node may have stored one, and died before it could say so
            in_doubt += sum(each.failure == "rejected" for each in self._refused)
        if doubtful := in_doubt if is_clean else self._scope.window:
            said.append(f"None is lost, but up to {doubtful} may be in both places.")
        if not is_clean:
            said.append(_CRASH)
        elif not (doubtful and (trouble or is_stalled)):
            raise Refused(problem.code, " ".join(filter(None, said)))
        raise OutcomeUnknown(" ".join(filter(None, ("Outcome unknown.", *said))))
