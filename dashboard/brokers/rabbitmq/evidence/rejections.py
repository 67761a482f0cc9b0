"""Rejections, as the counters show them: deliveries that were never acknowledged."""

import time

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.evidence.passage import Passage
from dashboard.brokers.rabbitmq.evidence.surplus import Surplus


class Rejections:
    def __init__(self, passage: Passage, counters: Counters) -> None:
        self.anyones = Surplus(time.monotonic())
        self.ours = 0  # at least; this includes any of ours that were dropped undelivered
        self._passage, self._counters = passage, counters
        self._counts, self._noted_at = counters.since, time.monotonic()
        self._spare_acks = 0  # those that cannot have been for ours
        self._unacked: list[tuple[int, int]] = []  # how many of the first so many had none

    def note(self, as_of: float, *, is_in_order: bool) -> None:
        """More of ours left in some period than there were acknowledgements in it."""
        passage, counts, before = self._passage, self._counters.since, self._counts
        acks, gone = counts.acked + counts.auto_acked, passage.gone.at(as_of)
        # A quorum queue is slow to say that it holds none. Until it does, a steady count of
        # unacknowledged deliveries shows that none of them has been acknowledged after all.
        if counts.unacked != before.unacked:
            self._unacked = []
        delivered = passage.past_head.at(as_of)
        if not self._unacked or self._unacked[-1][1] < delivered:
            self._unacked.append((delivered - acks + self._spare_acks, delivered))
        steady = (count for count, among in self._unacked if among <= gone)
        most = counts.unacked - counts.redelivered
        self.ours = max(self.ours, min(most, max([gone - acks + self._spare_acks, *steady])))

        reached = passage.dispatched
        if is_in_order:
            reached = min(reached, counts.delivered + counts.auto_acked - passage.before.ready)
        self._spare_acks = max(self._spare_acks, acks - max(0, reached))
        if counts != before or as_of - self._noted_at > LAG_SECONDS:
            held = passage.held - max(passage.before.held, self._counters.held_before)
            with_ours = passage.gone.at(self._noted_at) < passage.sent.now
            self._counts, self._noted_at = counts, max(self._noted_at, as_of)
            self.anyones.note(most - held, self._noted_at, with_ours=with_ours)
