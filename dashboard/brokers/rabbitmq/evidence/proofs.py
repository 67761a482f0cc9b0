"""What can be proven of the messages that were sent to one queue. A proof, once made, stands."""

from msgspec import Struct

from dashboard.brokers.failure_count import FailureCount
from dashboard.brokers.rabbitmq.evidence.balance import Balance
from dashboard.brokers.rabbitmq.evidence.counters import Counters, Counts
from dashboard.brokers.rabbitmq.evidence.listener import Recognised
from dashboard.brokers.rabbitmq.evidence.progress import Progress
from dashboard.brokers.rabbitmq.evidence.rejections import Rejections

_DEAD_LETTER_SECONDS = 0.25  # for one to reach the next queue
_LOOPS = 3  # redeliveries of each, beyond which a message is failing and not just unlucky


class DeadLetters(Struct, frozen=True, kw_only=True):
    """What is seen of a queue's dead letters."""

    recognised: Recognised
    are_all_seen: bool  # the listener would have got every failure and expiry of ours
    growth: FailureCount | None  # of their dead-letter queue, if nothing takes from it
    may_return: bool  # they wait in a queue with a TTL, as in a retry loop
    advice: str  # what would let us see more


class Proofs:
    """Its counts leave out what the listener recognised, which needs no proof."""

    def __init__(self, progress: Progress, counters: Counters) -> None:
        self.finished = self.failed = self.expired = 0
        self.finished_unless_purged = 0  # with those for which only a purge is not ruled out
        self.dropped = 0  # about so many left the queue without being delivered
        self.is_looping = False  # a consumer keeps handing one back
        self.as_of = counters.as_of  # of the last statistics that are known to cover this queue
        self.rejections = Rejections(progress, counters)
        self._progress, self._counters = progress, counters
        self._balance = Balance(progress, counters)
        self._acked = 0  # the most that `finished_unless_purged` has been
        self._acked_before_rejections = 0

    def update(self, dead_letters: DeadLetters, had_consumer: bool) -> None:
        progress, counters = self._progress, self._counters
        # With a consumer, counters that have not moved at all may just not be counting.
        if counters.exist and (counters.since != Counts() or not had_consumer):
            self.as_of = counters.as_of
            self.rejections.update(self.as_of)
            self._balance.update(self.as_of)
        if counters.exist:
            undelivered = max(0, progress.dequeued.at(self.as_of) - counters.since.all_deliveries)
        else:
            undelivered = 0 if had_consumer else progress.dequeued.now
        if not dead_letters.are_all_seen:
            # They left without a delivery, when their TTL was up or the queue was full.
            self.expired = max(self.expired, min(undelivered, progress.most_expired))
        self.dropped = max(undelivered, self._balance.likely_dropped)
        self._prove_finished(dead_letters)
        self._prove_failed(dead_letters)

    @property
    def _is_alone(self) -> bool:
        """Whether no other message has been in the queue, so that every count is of ours."""
        progress, since = self._progress, self._counters.since
        met = max(since.published, since.first_deliveries)
        return not progress.before.messages and met <= progress.dispatched

    def _with_hidden_expiries(self, dropped: int) -> int:
        """Other messages' deliveries can make up for those of ours that expired."""
        return dropped if self._is_alone else max(dropped, self._progress.most_expired)

    def _prove_finished(self, dead_letters: DeadLetters) -> None:
        dequeued = self._progress.dequeued.at(self.as_of)
        most_dropped = max(self.dropped, dequeued - self._balance.proven_delivered)
        self._acked = max(self._acked, self._least_acked(self.dropped, dead_letters))
        acked_anyway = self._least_acked(most_dropped, dead_letters)
        self.finished = max(self.finished, acked_anyway, self._acked - most_dropped)
        self.finished_unless_purged = max(self.finished, min(self._acked, dequeued - self.dropped))

    def _least_acked(self, dropped: int, dead_letters: DeadLetters) -> int:
        """The best of four proofs, given that no more than `dropped` left undelivered."""
        progress, since, recognised = self._progress, self._counters.since, dead_letters.recognised
        dequeued = progress.dequeued.at(self.as_of)
        gone = min(dequeued, progress.gone.ago(_DEAD_LETTER_SECONDS))
        # In a queue that began empty, one that was handed back has had another delivery since.
        unacked = since.unacked if progress.before.messages else since.held_or_rejected
        most_unacked = max(0, unacked + self._counters.most_held_before(progress.before))
        # Ours were delivered, and only so many of anyone's deliveries lack an acknowledgement.
        proofs = [dequeued - self._with_hidden_expiries(dropped) - most_unacked]
        if dead_letters.are_all_seen:
            undelivered = max(dropped, recognised.expired)
            # The same holds with no allowance for hidden expiries, if each would have been seen.
            proofs.append(dequeued - undelivered - most_unacked)
            # Ours have left the queue, and were not among its dead letters.
            proofs.append(gone - undelivered - recognised.rejected - recognised.unsure)
        if dead_letters.growth:
            # Ours have left the queue, and its dead-letter queue grew by only so many.
            proofs.append(gone - dropped - dead_letters.growth.with_ours)
        return max(0, min(since.acked, max(proofs) - since.auto_acked))

    def _prove_failed(self, dead_letters: DeadLetters) -> None:
        since, sent = self._counters.since, self._progress.sent.now
        if self._progress.has_lost_consumer and self._progress.can_expire:
            return  # what it handed back may have expired since, which looks like a rejection
        if self.rejections.anyones.with_ours <= 0:
            self._acked_before_rejections = self._acked
        rejected = 0 if dead_letters.are_all_seen else self._least_rejected(dead_letters)
        is_repeated = since.redelivered >= _LOOPS * sent > _LOOPS * self._acked
        self.is_looping = self._is_alone and is_repeated and rejected <= 0
        self.failed = max(self.failed, rejected, 1 if self.is_looping else 0)

    def _least_rejected(self, dead_letters: DeadLetters) -> int:
        """The best of three proofs from counts alone."""
        progress, since = self._progress, self._counters.since
        undelivered = max(self._with_hidden_expiries(self.dropped), dead_letters.recognised.expired)
        # At some point consumers had released more of ours than they had acknowledged of anyone's.
        proofs = [self.rejections.ours - undelivered]
        if self._is_alone:
            # Only ours were delivered, and they have gone without an acknowledgement.
            gone = progress.gone.at(self.as_of) - undelivered
            proofs.append(min(gone - since.acked - since.auto_acked, since.unacked))
        rest = progress.sent.now - self._acked_before_rejections
        if not undelivered and self.rejections.are_exactly(rest):
            # The only rejections came while ours passed, and number exactly as many as they do.
            proofs.append(rest)
        return max(proofs)
