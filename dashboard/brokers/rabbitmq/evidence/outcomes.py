"""What became of the messages that were sent to one queue, from all that can be seen of it."""

import time

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.evidence.listener import Heard
from dashboard.brokers.rabbitmq.evidence.passage import Passage
from dashboard.brokers.rabbitmq.evidence.surplus import Surplus
from dashboard.model.evidence import Observation

_DEAD_LETTER_SECONDS = 0.25  # for one to reach the next queue
_STATISTICS_SECONDS = 4 * LAG_SECONDS  # after which they are not going to come
_LOOPS = 3  # redeliveries of each, beyond which a message is failing and not just unlucky


class Witness(Struct, frozen=True, kw_only=True):
    """What is seen outside the queue."""

    heard: Heard
    hears_all: bool  # every failure and expiry of ours would have been heard
    most_dead: int | None  # how far their dead-letter queue grew while they were here
    is_safe: bool  # their dead letters come to rest somewhere
    may_expire: bool
    had_consumer: bool
    advice: str  # what would let us prove more


class Outcomes:
    def __init__(self, name: str, passage: Passage, counters: Counters) -> None:
        self._name, self._passage, self._counters = name, passage, counters
        self._rejections = Surplus(time.monotonic())
        self._as_of = -float("inf")  # of the last statistics that count all we had sent by then
        self._noted = (counters.since, time.monotonic())
        self.is_looping = False  # a consumer keeps handing one back
        self._finished = self._failed = self._expired = 0

    def observe(self, witness: Witness) -> Observation:
        passage, since, heard = self._passage, self._counters.since, witness.heard
        as_of, sent = self._counters.as_of, passage.sent.now
        if self._counters.exist and since.published >= passage.sent.at(as_of):
            self._as_of = as_of
            self._note_rejections()
        counted = passage.past_head.at(self._as_of)
        dropped = self._dropped(counted if self._counters.exist else passage.past_head.now, witness)
        self._finished = max(self._finished, self._proven_finished(counted, dropped, witness))
        if not witness.hears_all:
            self._expired = max(self._expired, dropped if witness.may_expire else 0)
        self._failed = max(self._failed, self._proven_failed(dropped, witness))
        failed = max(self._failed + heard.republished, heard.failed)
        expired = max(self._expired, heard.expired)
        finished = max(0, min(self._finished - heard.republished, sent - failed - expired))
        settled = failed + expired + finished
        left = max(passage.gone.now, passage.presumed_gone, settled)
        seen = Observation(
            finished=finished,
            failed=failed,
            expired=expired,
            waiting=sent - max(left, passage.past_head.now),
            held=max(0, passage.past_head.now - left),
            backlog_moves=passage.moves,
        )
        purged = max(0, dropped - expired)
        return seen + self._unproven(left - settled, counted, purged, witness)

    def _dropped(self, past_head: int, witness: Witness) -> int:
        """How many left without being delivered, as far as that shows."""
        since, passage = self._counters.since, self._passage
        if not self._counters.exist:
            return 0 if witness.had_consumer else past_head
        fewer_deliveries = past_head - since.delivered - since.auto_acked
        waiting = max(passage.ready.at(self._as_of + each) for each in (0, 0.5, 1, LAG_SECONDS))
        unaccounted = since.undelivered - waiting if not passage.before.ready else 0
        return max(0, fewer_deliveries, min(past_head, unaccounted) * (unaccounted > 2))

    def _proven_finished(self, counted: int, dropped: int, witness: Witness) -> int:
        passage, since, heard = self._passage, self._counters.since, witness.heard
        before = passage.before
        # Of every delivery since we began, no more than these lack an acknowledgement.
        unacked = since.unacked + self._counters.earlier_holds + before.held + since.auto_acked
        proofs = [counted - dropped - unacked + (0 if before.messages else since.redelivered)]
        if witness.may_expire and before.ready:  # the backlog's deliveries would hide an expiry
            proofs = []
        gone = min(counted, passage.gone.ago(_DEAD_LETTER_SECONDS)) - since.auto_acked
        if witness.hears_all:
            dead = heard.failed - heard.republished + heard.unsure
            proofs.append(gone - dead - max(dropped, heard.expired))
        if witness.most_dead is not None:
            proofs.append(gone - witness.most_dead - dropped)
        return min(since.acked, max([0, *proofs]))

    def _proven_failed(self, dropped: int, witness: Witness) -> int:
        """More left than anyone acknowledged, or the only ones there keep being handed back."""
        passage, since = self._passage, self._counters.since
        gone = passage.gone.at(self._as_of) - max(dropped, witness.heard.expired)
        is_alone = not passage.before.messages and since.published == passage.sent.at(self._as_of)
        is_repeated = since.redelivered >= _LOOPS * passage.sent.now > _LOOPS * self._finished
        rejected = min(gone - since.acked - since.auto_acked, since.unacked - since.redelivered)
        if witness.hears_all or (witness.may_expire and not is_alone):
            rejected = 0
        self.is_looping = is_alone and is_repeated and rejected <= 0
        return max(rejected, int(self.is_looping))

    def _note_rejections(self) -> None:
        (since, noted_at), passage = self._noted, self._passage
        now = self._counters.since
        if now != since or self._as_of - noted_at > LAG_SECONDS:
            with_ours = passage.gone.at(noted_at) < passage.sent.now
            held = passage.past_head.at(self._as_of) - max(passage.gone.now, passage.presumed_gone)
            rejected = now.unacked - now.redelivered - max(0, held)
            self._rejections.note(rejected, max(noted_at, self._as_of), with_ours=with_ours)
            self._noted = now, max(noted_at, self._as_of)

    def _unproven(self, count: int, counted: int, purged: int, witness: Witness) -> Observation:
        """Those that have left the queue, with nothing proven of them."""
        passage, name, rejections = self._passage, self._name, self._rejections
        if count <= 0:
            return Observation()
        if not self._counters.exist:
            doubt = "This broker's statistics are off, so it does not count acknowledgements."
            is_clear = witness.hears_all or witness.most_dead == 0
            return Observation(taken=max(0, count - purged) * is_clear, doubt=doubt)
        if passage.past_head.ago(_STATISTICS_SECONDS) > counted:
            return Observation(doubt=f"RabbitMQ's statistics do not count the messages of {name}.")
        is_compared = witness.is_safe and not (witness.hears_all or rejections.is_judged)
        patience = 3 * LAG_SECONDS if is_compared else LAG_SECONDS + 1
        if counted < passage.past_head.now or passage.gone.now > passage.gone.ago(patience):
            return Observation(checking=count)
        if purged:
            doubt = f"Messages left {name} without being delivered: it may have been purged."
            return Observation(doubt=doubt)
        if witness.may_expire and not witness.hears_all:
            return Observation(doubt=f"Some may have expired in {name}. {witness.advice}")
        return self._suspected(count, witness)

    def _suspected(self, count: int, witness: Witness) -> Observation:
        name, since, rejections = self._name, self._counters.since, self._rejections
        most = rejections.beyond() if witness.is_safe else rejections.during
        most = min(most, count if witness.most_dead is None else witness.most_dead)
        suspected = max(0, min(count, witness.heard.unsure if witness.hears_all else most))
        seen = Observation(suspected=suspected, taken=count - suspected)
        if suspected or (rejections.during > 0 and not witness.hears_all):
            doubt = f"Messages failed in {name} meanwhile, and RabbitMQ does not say whose."
            return replace(seen, doubt=f"{doubt} {witness.advice}".strip())
        if since.auto_acked:
            return replace(seen, doubt=f"A consumer of {name} does not acknowledge.")
        doubt = f"The consumers of {name} always hold something, and RabbitMQ does not say what."
        return replace(seen, doubt=doubt)
