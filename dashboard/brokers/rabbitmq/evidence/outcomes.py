"""Sharing out the messages that were sent to one queue, and saying why no more can be told."""

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.evidence.progress import Progress
from dashboard.brokers.rabbitmq.evidence.proofs import DeadLetters, Proofs
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation

_STATISTICS_SECONDS = 4 * LAG_SECONDS  # after which they are not going to come


class Outcomes:
    def __init__(self, name: str, progress: Progress, counters: Counters) -> None:
        self.proofs = Proofs(progress, counters)
        self.acked = 0  # in the last observation: `finished`, or `taken` as a purge is possible
        self._name, self._progress, self._counters = name, progress, counters

    def observe(self, dead_letters: DeadLetters, had_consumer: bool) -> Observation:
        proofs, progress, since = self.proofs, self._progress, self._counters.since
        proofs.update(dead_letters, had_consumer)
        sent, dequeued = progress.sent.now, progress.dequeued.now
        recognised = dead_letters.recognised
        # One that a consumer republished was also acknowledged, but counts as failed.
        republished = recognised.republished
        failed = max(proofs.failed, recognised.rejected, recognised.parked) + republished
        expired = max(proofs.expired, recognised.expired)
        acked = max(0, min(proofs.finished_unless_purged - republished, sent - failed - expired))
        self.acked, finished = acked, max(0, min(proofs.finished - republished, acked))
        settled = failed + expired + acked
        left = max(progress.likely_gone.now, settled)
        waiting, held, doubt = sent - max(left, dequeued), max(0, dequeued - left), None
        if had_consumer and not progress.consumers and (held or since.delivered):
            # What it held is waiting again, among other messages that cannot be told from ours.
            others_settled = since.delivered - settled
            waiting, held = max(0, min(waiting, waiting + held - others_settled)), 0
            doubt = f"{self._name} has no consumer any more."
        if waiting and progress.is_overtaken:
            doubt = f"{self._name} orders by priority, so its counts do not show where they are."
        seen = Observation(
            finished=finished,
            failed=failed,
            expired=expired,
            taken=acked - finished,
            waiting=waiting,
            held=held,
            backlog_moves=progress.backlog_moves,
            doubt=doubt,
        )
        if left > settled:
            seen += self._unproven(left - settled, max(0, proofs.dropped - expired), dead_letters)
        if acked > finished and since.published > progress.dispatched:
            doubt = f"Among the other messages in {self._name}, a purge would not have shown."
            return seen + Observation(doubt=doubt)
        return seen

    def _unproven(self, count: int, purged: int, dead_letters: DeadLetters) -> Observation:
        """Those that have left the queue, with nothing proven of them."""
        progress, name, as_of = self._progress, self._name, self.proofs.as_of
        left, growth = progress.likely_gone, dead_letters.growth
        if not self._counters.exist:
            doubt = "This broker's statistics are off, so it does not count acknowledgements."
            none_failed = dead_letters.are_all_seen or (growth and not growth.with_ours)
            return Observation(taken=max(0, count - purged) if none_failed else 0, doubt=doubt)
        if left.ago(_STATISTICS_SECONDS) > left.at(as_of):
            return Observation(doubt=f"RabbitMQ's statistics do not count the messages of {name}.")
        recent = min(count, left.now - left.at(min(as_of, monotonic() - 1)))
        checking, count = Observation(checking=recent), count - recent
        if not count:
            return checking
        if purged and not progress.most_expired:
            doubt = f"Fewer messages were delivered than left {name}: it may have been purged."
            # Among other traffic the balance wavers, so rejections are the surer reason to give.
            is_mixed = self._has_unseen_rejections(dead_letters)
            return checking + Observation(
                doubt=self._doubt_of_rejections(dead_letters) if is_mixed else doubt
            )
        if progress.most_expired and not dead_letters.are_all_seen:
            doubt = f"Some may have expired in {name}. {dead_letters.advice}".strip()
            return checking + Observation(suspected=count, doubt=doubt)
        return checking + self._taken_or_suspected(count, dead_letters)

    def _taken_or_suspected(self, count: int, dead_letters: DeadLetters) -> Observation:
        """They were delivered. As many are suspected as there were failures above the usual."""
        name, left, rejections = self._name, self._progress.likely_gone, self.proofs.rejections
        failures = dead_letters.growth or rejections.anyones
        are_all_seen = dead_letters.are_all_seen
        # In a retry loop later failures may be ours again, so they do not show the usual rate.
        can_learn = not (are_all_seen or dead_letters.may_return)
        unusual = failures.above_usual(self._counters.baseline.rejection_rate, learn=can_learn)
        suspected = min(count, dead_letters.recognised.unsure if are_all_seen else unusual)
        is_learning = can_learn and not (failures.can_compare and rejections.anyones.can_compare)
        have_all_just_left = left.ago(2 * LAG_SECONDS) < left.now == self._progress.sent.now
        if suspected and is_learning and have_all_just_left:
            return Observation(checking=count)
        seen = Observation(suspected=suspected, taken=count - suspected)
        if suspected or self._has_unseen_rejections(dead_letters):
            return replace(seen, doubt=self._doubt_of_rejections(dead_letters))
        if self._counters.since.auto_acked:
            return replace(seen, doubt=f"A consumer of {name} does not acknowledge.")
        doubt = f"The consumers of {name} always hold something, and RabbitMQ does not say what."
        return replace(seen, doubt=doubt)

    def _has_unseen_rejections(self, dead_letters: DeadLetters) -> bool:
        failures = dead_letters.growth or self.proofs.rejections.anyones
        return failures.with_ours > 0 and not dead_letters.are_all_seen

    def _doubt_of_rejections(self, dead_letters: DeadLetters) -> str:
        return (
            f"Not all that {self._name} delivered was acknowledged, and RabbitMQ does not say "
            f"which. {dead_letters.advice}"
        ).strip()
