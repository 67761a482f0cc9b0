"""Rejections, as the counters show them: deliveries that were never acknowledged."""

from collections import deque

from msgspec import Struct

from dashboard.brokers.rabbitmq.evidence.counters import Counters
from dashboard.brokers.rabbitmq.evidence.passage import Passage
from dashboard.brokers.surplus import Surplus
from dashboard.model.clock import monotonic

_MAX_PERIODS = 200
_NO_COINCIDENCE = 3


class _Period(Struct):
    """Up to one gathering of the statistics. `among`: the first so many of ours were delivered."""

    among: int
    rejected: int  # were no longer held, less every acknowledgement that could have been theirs
    unacked: int  # the same, with those that were still held
    lowest: int  # of the count of anyone's unacknowledged deliveries, from then on
    highest: int


class Rejections:
    def __init__(self, passage: Passage, counters: Counters) -> None:
        self.anyones = Surplus(monotonic())
        self.ours = 0  # at least; this includes any of ours that were dropped undelivered
        self._passage, self._counters = passage, counters
        self._counts, self._noted_at = counters.since, monotonic()
        self._is_exact = True  # `anyones` rests on no guess at what consumers held before we began
        self._spare_acks = 0  # those that cannot have been for ours
        self._periods: deque[_Period] = deque(maxlen=_MAX_PERIODS)

    def note(self, as_of: float) -> None:
        passage, counts = self._passage, self._counters.since
        most = counts.unacked - counts.redelivered
        most_held = self._counters.most_held_before(passage.before)
        if counts != self._counts or as_of > self._noted_at:
            with_ours = passage.gone.at(self._noted_at) < passage.sent.now
            self._counts, self._noted_at = counts, max(self._noted_at, as_of)
            held_then = min(most_held, max(passage.before.held, self._counters.held_before))
            self._is_exact = held_then <= passage.before.held
            self.anyones.note(most + held_then - passage.held, self._noted_at, with_ours=with_ours)
        self.ours = max(self.ours, min(most + most_held, self._beyond_acks(as_of)))

    def are_exactly(self, count: int) -> bool:
        """Whether just this many were rejected while ours passed, and none before or since."""
        return self._is_exact and self._is_quiet and self.anyones.during == count >= _NO_COINCIDENCE

    @property
    def _is_quiet(self) -> bool:
        return self.anyones.is_still_otherwise and not self._counters.usual_rejections

    def _beyond_acks(self, as_of: float) -> int:
        """More of ours were let go in some period than there were acknowledgements in it."""
        passage, counts, periods = self._passage, self._counters.since, self._periods
        acks = counts.acked + counts.auto_acked - self._spare_acks
        delivered, gone = passage.past_head.at(as_of), passage.gone.at(as_of)
        rejected = passage.let_go.at(as_of) - acks
        if not periods or periods[-1].among < delivered or periods[-1].rejected < rejected:
            periods.append(_Period(delivered, rejected, delivered - acks, *[counts.unacked] * 2))
        found = [gone - acks]
        # With no failures but these, a late acknowledgement would have shown as a dip.
        is_quiet = self._is_quiet
        for period in periods:
            period.lowest = min(period.lowest, counts.unacked)
            period.highest = max(period.highest, counts.unacked)
            if period.among <= gone:  # so any that was handed back has been delivered again
                unacked = period.unacked - (period.highest - period.lowest) if is_quiet else 0
                found.append(max(period.rejected, unacked) - counts.redelivered)
        reached = passage.dispatched
        if passage.is_in_order:
            reached = min(reached, counts.delivered + counts.auto_acked - passage.before.ready)
        self._spare_acks += max(0, acks - max(0, reached))
        return max(found)
