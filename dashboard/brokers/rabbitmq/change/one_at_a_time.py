"""The move for a queue that handing a message back would harm. Those that stay go to its tail.

    taken ─► copied ─┬─ to discard ───────────────────────────► acknowledged
             to the  ├─ to send ─► published ─┬─ confirmed ───► acknowledged
             trash   │                        └─ refused ─┐ (and the move ends)
                     └─ to stay ──────────────────────────┴─► published to the source's tail
                                                                └─ confirmed ─► acknowledged

If even the tail refuses one, it is handed back where that is sure to be harmless, and otherwise
acknowledged and left in the trash.

A lost connection hands back all that it was given, so only one message is ever taken and not yet
in the trash. That costs a round trip each. The publish of the one before shares that round trip.
"""

from functools import cached_property

from dashboard.brokers.base import Step
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.ledger import Decision, Taken
from dashboard.brokers.rabbitmq.change.move import Move
from dashboard.brokers.rabbitmq.change.scope import MoveScope
from dashboard.brokers.rabbitmq.change.sending import require_right_to_publish
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.selection import Spool
from dashboard.model.errors import Refused
from dashboard.model.jobs import DOES_NOT_MATCH, FEWER_MATCH, Risk

_AT_ONCE_SECONDS = 0.05  # a job that waits longer between steps is held to a rate


class OneAtATimeScope(MoveScope):
    """The preview cannot look, so its count is an upper bound, and the job selects as it goes."""

    rotates = True

    def preview(self, session: Session, consumers: int, *, to_tail: bool, publishes: bool) -> None:
        source = self.source
        self._needs_room_at_tail = self.is_selective or to_tail
        if harm := self.harm_now(self.depth):
            raise Refused("look-would-harm", harm)
        source.require_deliveries(consumers)
        text = (
            f"{source.name} cannot be looked into without harm, so there is no sample. "
            "Messages are taken one at a time, and any that stay go to its tail."
        )
        self.risks.append(Risk("reorders", text))
        if self.is_selective or publishes:
            require_right_to_publish(session)
            self.notes.append(wire.RENAMED_NOTE)
        if self.is_selective:
            self.count = min(self.count, self._selector.remaining)
            self.risks += self.context.targets.require(session, source.name).risks(None)
        self.counts_whole_queue = self.count == self.depth

    def begin(self) -> None:
        super().begin()
        wait = self._needs_room_at_tail
        self._has_low_priorities = self.source.may_have_low_priorities(self.depth, wait=wait)

    def would_overtake(self, delivery: Delivery) -> bool:
        """Whether at the tail it might come before others that were there first."""
        return self._has_low_priorities or wire.has_priority(delivery.wire)

    def phrase(self) -> str:
        return f"up to {super().phrase()}" if self.is_selective else super().phrase()

    def harm_now(self, ready: int) -> str | None:
        return self.source.harm_of_rotating(ready) if self._needs_room_at_tail else None

    def reasons_for_missing(self, count: int) -> dict[str, int]:
        if self.is_selective and self._selector.ids is None and not self.counts_whole_queue:
            return {FEWER_MATCH: count}
        return super().reasons_for_missing(count)


class OneAtATimeMove(Move):
    _scope: OneAtATimeScope
    _overlaps = False  # the last step left its confirm and its proof to the next

    def _prefetch(self) -> None:
        return None

    def _has_work(self) -> bool:
        """Once begun it goes all the way round, even after its last match, to keep the order."""
        return super()._has_work() or self._reader.taken > 0

    def _step(self, room: int, on_trial: bool) -> bool:
        self._overlaps = False
        if (delivery := self._reader.next()) is None:
            return True
        if self._scope.wants(delivery):
            message = self._decided(delivery)
        elif self._scope.counts_whole_queue:
            message = Taken(delivery, Decision("skip", DOES_NOT_MATCH))
        else:
            message = Taken(delivery, Decision("ignore"))
        self._ledger.copy_to_trash([message], copy_all=True)
        self._sender.drain()
        if self._refused:  # the previous one was refused: the move ends, and this one is put back
            message.decision = Decision("ignore")
            return False
        self._require_room([message])
        if message.decision.leaves:
            self._send_or_discard(message)
        elif self._scope.would_overtake(delivery):
            self._hold(message)
        else:
            self._put_back(message)
        self._overlaps = not on_trial and self._may_overlap(message)
        if not self._overlaps:
            self._sender.drain()
        return False

    def _may_overlap(self, message: Taken) -> bool:
        """Whether the next message may be taken before this one is confirmed.

        Not if the next step may wait, or if this publish may be refused with that one in hand.
        """
        target = message.decision.target
        if self._source.policy.is_limited or (target and not self._room.is_ample(target, 1)):
            return False
        return self._waited < _AT_ONCE_SECONDS

    def _report_step(self) -> Step:
        return self._ledger.report(self._channel, lags=self._overlaps)

    @cached_property
    def _held_bodies(self) -> Spool:
        return Spool()

    def _hold(self, message: Taken) -> None:
        """Until the end. That may be the whole queue, so its body waits on disk."""
        if message.decision.verb != "show":
            self._held_bodies.extend([message.delivery.body])
            message.body_page, message.delivery.body = self._held_bodies.page_count - 1, b""

    def _put_back(self, message: Taken) -> None:
        message.is_rotated, page = True, message.body_page
        body = message.delivery.body if page is None else self._held_bodies.page(page)[0]
        source = self._scope.context.targets.require(self._channel.session, self._source.name)
        self._send(message, source, message.delivery.routing_key, body)

    def _flush(self) -> None:
        """Those that stay and would have overtaken others were held until now."""
        for message in list(self._ledger.copied.values()):
            if not (message.decision.leaves or message.is_rotated):
                self._put_back(message)
        super()._flush()

    def _unsafe_to_hand_back(self) -> list[Taken]:
        unsettled = self._ledger.copied.values()
        return [each for each in unsettled if not self._source.survives_return(each.delivery)]

    def _advice_on_trash(self) -> list[str]:
        held = len(self._ledger.copied)
        return [f"The trash holds the {held:,} in hand: restore from this job."] if held else []
