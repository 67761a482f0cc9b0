"""What became of the messages that were sent to one queue, from all that can be seen of it."""

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.rabbitmq.evidence.balance import Balance
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters, Counts
from dashboard.brokers.rabbitmq.evidence.listener import Heard
from dashboard.brokers.rabbitmq.evidence.passage import Passage
from dashboard.brokers.rabbitmq.evidence.rejections import Rejections
from dashboard.brokers.surplus import Surplus
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation

_DEAD_LETTER_SECONDS = 0.25  # for one to reach the next queue
_STATISTICS_SECONDS = 4 * LAG_SECONDS  # after which they are not going to come
_LOOPS = 3  # redeliveries of each, beyond which a message is failing and not just unlucky


class Witness(Struct, frozen=True, kw_only=True):
    """What is seen outside the queue."""

    heard: Heard
    hears_all: bool  # every failure and expiry of ours would have been heard
    growth: Surplus | None  # of their dead-letter queue, if nothing takes from it
    may_return: bool  # its dead letters wait in a queue with a TTL, as in a retry loop
    had_consumer: bool
    advice: str  # what would let us prove more


class Outcomes:
    def __init__(self, name: str, passage: Passage, counters: Counters) -> None:
        self.is_looping = False  # a consumer keeps handing one back
        self.acknowledged_unless_purged = 0  # of those that were last reported as `taken`
        self._name, self._passage, self._counters = name, passage, counters
        self._rejections = Rejections(passage, counters)
        self._balance = Balance(passage, counters)
        self._as_of = -float("inf")  # of the last statistics that count all we had sent by then
        self._finished = self._failed = self._expired = 0
        self._acknowledged = 0  # the finished ones, and those that are unless they were purged
        self._finished_first = 0  # before anyone's message was rejected

    def observe(self, witness: Witness) -> Observation:
        passage, counters, heard = self._passage, self._counters, witness.heard
        # RabbitMQ sometimes forgets to count publishes, so any change shows that it is counting.
        if counters.exist and (counters.since != Counts() or not witness.had_consumer):
            self._as_of = counters.as_of
            self._rejections.note(self._as_of)
            self._balance.update(self._as_of)
        sent, past_head = passage.sent.now, passage.past_head.now
        undelivered = self._undelivered(witness)
        if not witness.hears_all:
            self._expired = max(self._expired, min(undelivered, passage.most_expired))
        dropped = max(undelivered, self._balance.likely_dropped)
        acknowledged = self._note_finished(dropped, witness)
        self._failed = max(self._failed, self._proven_failed(dropped, witness))
        failed = max(self._failed + heard.republished, heard.failed)
        expired = max(self._expired, heard.expired)
        acknowledged = max(0, min(acknowledged - heard.republished, sent - failed - expired))
        finished = max(0, min(self._finished - heard.republished, acknowledged))
        self.acknowledged_unless_purged = acknowledged - finished
        settled = failed + expired + acknowledged
        left = max(passage.left.now, settled)
        waiting, held, doubt = sent - max(left, past_head), max(0, past_head - left), None
        if witness.had_consumer and not passage.consumers and (held or counters.since.delivered):
            # What it held is waiting again, among other messages that cannot be told from ours.
            others_settled = counters.since.delivered - settled
            waiting, held = max(0, min(waiting, waiting + held - others_settled)), 0
            doubt = f"{self._name} has no consumer any more."
        if waiting and passage.is_overtaken:
            doubt = f"{self._name} orders by priority, so its counts do not show where they are."
        seen = Observation(
            finished=finished,
            failed=failed,
            expired=expired,
            taken=acknowledged - finished,
            waiting=waiting,
            held=held,
            backlog_moves=passage.moves,
            doubt=doubt,
        )
        seen += self._unproven(left - settled, max(0, dropped - expired), witness)
        if acknowledged > finished and counters.since.published > passage.dispatched:
            doubt = f"Among the other messages in {self._name}, a purge would not have shown."
            return seen + Observation(doubt=doubt)
        return seen

    def _note_finished(self, dropped: int, witness: Witness) -> int:
        """Returns how many were acknowledged, if no more were dropped than seems likely."""
        counted = self._passage.past_head.at(self._as_of)
        most_dropped = max(dropped, counted - self._balance.proven_delivered)
        self._acknowledged = max(self._acknowledged, self._proven_finished(dropped, witness))
        self._finished = max(
            self._finished,
            self._proven_finished(most_dropped, witness),
            self._acknowledged - most_dropped,
        )
        return max(self._finished, min(self._acknowledged, counted - dropped))

    def _undelivered(self, witness: Witness) -> int:
        """At least so many left the queue without being delivered."""
        since, past_head = self._counters.since, self._passage.past_head
        if not self._counters.exist:
            return 0 if witness.had_consumer else past_head.now
        return max(0, past_head.at(self._as_of) - since.delivered - since.auto_acked)

    def _most_dropped(self, dropped: int) -> int:
        """Other messages' deliveries can hide an expiry."""
        return dropped if self._is_alone else max(dropped, self._passage.most_expired)

    @property
    def _is_alone(self) -> bool:
        passage, since = self._passage, self._counters.since
        met = max(since.published, since.delivered + since.auto_acked - since.redelivered)
        return not passage.before.messages and met <= passage.dispatched

    def _proven_finished(self, dropped: int, witness: Witness) -> int:
        passage, counters, heard = self._passage, self._counters, witness.heard
        since, before, counted = counters.since, passage.before, passage.past_head.at(self._as_of)
        # Of every delivery since we began, no more than these lack an acknowledgement.
        unacked = since.unacked + counters.most_held_before(before)
        unacked -= 0 if before.messages else since.redelivered
        proofs = [counted - self._most_dropped(dropped) - max(0, unacked)]
        gone = min(counted, passage.gone.ago(_DEAD_LETTER_SECONDS))
        if witness.hears_all:
            dead = heard.failed - heard.republished + heard.unsure
            proofs.append(gone - dead - max(dropped, heard.expired))
            proofs.append(counted - max(dropped, heard.expired) - max(0, unacked))
        if witness.growth:
            proofs.append(gone - witness.growth.during - dropped)
        return max(0, min(since.acked, max(proofs) - since.auto_acked))

    def _proven_failed(self, dropped: int, witness: Witness) -> int:
        since, sent = self._counters.since, self._passage.sent.now
        undelivered = max(self._most_dropped(dropped), witness.heard.expired)
        if self._passage.has_lost_consumer and self._passage.can_expire:
            return 0  # what it handed back may have expired since
        rejected = 0 if witness.hears_all else self._rejections.ours - undelivered
        if self._is_alone and not witness.hears_all:
            gone = self._passage.gone.at(self._as_of) - undelivered
            rejected = max(rejected, min(gone - since.acked - since.auto_acked, since.unacked))
        if self._rejections.anyones.during <= 0:
            self._finished_first = self._acknowledged
        rest = sent - self._finished_first
        if not (witness.hears_all or undelivered) and self._rejections.are_exactly(rest):
            rejected = max(rejected, rest)
        is_repeated = since.redelivered >= _LOOPS * sent > _LOOPS * self._acknowledged
        self.is_looping = self._is_alone and is_repeated and rejected <= 0
        return max(rejected, int(self.is_looping))

    def _unproven(self, count: int, purged: int, witness: Witness) -> Observation:
        """Those that have left the queue, with nothing proven of them."""
        passage, name, left = self._passage, self._name, self._passage.left
        if count <= 0:
            return Observation()
        if not self._counters.exist:
            doubt = "This broker's statistics are off, so it does not count acknowledgements."
            is_clear = witness.hears_all or bool(witness.growth and not witness.growth.during)
            return Observation(taken=max(0, count - purged) * is_clear, doubt=doubt)
        if left.ago(_STATISTICS_SECONDS) > left.at(self._as_of):
            return Observation(doubt=f"RabbitMQ's statistics do not count the messages of {name}.")
        recent = min(count, left.now - left.at(min(self._as_of, monotonic() - 1)))
        checking, count = Observation(checking=recent), count - recent
        if not count:
            return checking
        if purged and not passage.most_expired:
            doubt = f"Fewer messages were delivered than left {name}: it may have been purged."
            return checking + Observation(doubt=doubt)
        if passage.most_expired and not witness.hears_all:
            doubt = f"Some may have expired in {name}. {witness.advice}".strip()
            return checking + Observation(suspected=count, doubt=doubt)
        return checking + self._suspected(count, witness)

    def _suspected(self, count: int, witness: Witness) -> Observation:
        name, counters, left = self._name, self._counters, self._passage.left
        rejections = witness.growth or self._rejections.anyones
        # Round a retry loop, what fails after ours have left may be ours again.
        beyond = rejections.beyond(counters.usual_rejections, learn=not witness.may_return)
        suspected = min(count, witness.heard.unsure if witness.hears_all else beyond)
        is_judged = rejections.is_judged and self._rejections.anyones.is_judged
        is_learning = not (witness.hears_all or witness.may_return or is_judged)
        is_pausing = left.ago(2 * LAG_SECONDS) < left.now == self._passage.sent.now
        if suspected and is_learning and is_pausing:
            return Observation(checking=count)
        seen = Observation(suspected=suspected, taken=count - suspected)
        if suspected or (rejections.during > 0 and not witness.hears_all):
            doubt = (
                f"Not all that {name} delivered was acknowledged, and RabbitMQ does not say which."
            )
            return replace(seen, doubt=f"{doubt} {witness.advice}".strip())
        if counters.since.auto_acked:
            return replace(seen, doubt=f"A consumer of {name} does not acknowledge.")
        doubt = f"The consumers of {name} always hold something, and RabbitMQ does not say what."
        return replace(seen, doubt=doubt)
