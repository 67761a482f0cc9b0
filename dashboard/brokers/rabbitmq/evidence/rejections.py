"""Rejections, which RabbitMQ does not count. They show as deliveries never acknowledged."""

from collections import deque

from msgspec import Struct

from dashboard.brokers.failure_count import FailureCount
from dashboard.brokers.rabbitmq.evidence.counters import Counters
from dashboard.brokers.rabbitmq.evidence.progress import Progress
from dashboard.model.clock import monotonic

_MAX_CHECKPOINTS = 200
_NO_COINCIDENCE = 3  # fewer rejections than this could match the number of ours by chance


class _Checkpoint(Struct):
    """How our messages stood at one gathering, before later acknowledgements could hide it."""

    dequeued: int
    rejected: int  # those that were released, less every acknowledgement that could be theirs
    held_or_rejected: int  # the same, of all that were dequeued
    fewest_unacked: int  # anyone's, from then on
    most_unacked: int


class Rejections:
    def __init__(self, progress: Progress, counters: Counters) -> None:
        self.anyones = FailureCount()
        self.ours = 0  # at least; this includes any of ours that were dropped undelivered
        self._progress, self._counters = progress, counters
        self._counts, self._noted_at = counters.since, monotonic()
        self._is_exact = True  # `anyones` rests on no guess at what consumers held before we began
        self._others_acks = 0  # those that came before enough of ours had been delivered
        self._checkpoints: deque[_Checkpoint] = deque(maxlen=_MAX_CHECKPOINTS)

    def update(self, as_of: float) -> None:
        progress, counters, counts = self._progress, self._counters, self._counters.since
        most_held = counters.most_held_before(progress.before)
        if counts != self._counts or as_of > self._noted_at:
            with_ours = progress.gone.at(self._noted_at) < progress.sent.now
            self._counts, self._noted_at = counts, max(self._noted_at, as_of)
            held_before = min(most_held, max(progress.before.held, counters.baseline.likely_held))
            self._is_exact = held_before <= progress.before.held
            rejected = counts.held_or_rejected + held_before - progress.held
            self.anyones.note(rejected, self._noted_at, with_ours=with_ours)
        most_rejected = counts.held_or_rejected + most_held
        self.ours = max(self.ours, min(most_rejected, self._released_beyond_acks(as_of)))

    def are_exactly(self, count: int) -> bool:
        """Whether just this many were rejected while ours passed, and none before or since."""
        is_match = self.anyones.with_ours == count >= _NO_COINCIDENCE
        return is_match and self._is_exact and self._are_no_others

    @property
    def _are_no_others(self) -> bool:
        return self.anyones.rose_only_with_ours and not self._counters.baseline.rejection_rate

    def _released_beyond_acks(self, as_of: float) -> int:
        """If consumers had ever released more of ours than they had acknowledged, some failed."""
        progress, counts, checkpoints = self._progress, self._counters.since, self._checkpoints
        acks = counts.acked + counts.auto_acked - self._others_acks
        dequeued, gone = progress.dequeued.at(as_of), progress.gone.at(as_of)
        rejected = progress.released.at(as_of) - acks
        last = checkpoints[-1] if checkpoints else None
        if not last or last.dequeued < dequeued or last.rejected < rejected:
            unacked = counts.unacked
            checkpoints.append(_Checkpoint(dequeued, rejected, dequeued - acks, unacked, unacked))
        failed, are_no_others = gone - acks, self._are_no_others
        for each in checkpoints:
            each.fewest_unacked = min(each.fewest_unacked, counts.unacked)
            each.most_unacked = max(each.most_unacked, counts.unacked)
            if each.dequeued <= gone:  # so any that was handed back has been delivered again
                # With no other failures, acknowledging a held one would have shown as a dip.
                dip = each.most_unacked - each.fewest_unacked
                never_acked = each.held_or_rejected - dip if are_no_others else 0
                failed = max(failed, max(each.rejected, never_acked) - counts.redelivered)
        most_delivered = progress.dispatched
        if progress.is_in_order:
            most_delivered = min(most_delivered, counts.all_deliveries - progress.before.ready)
        self._others_acks += max(0, acks - max(0, most_delivered))
        return failed
