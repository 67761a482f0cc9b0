"""A consumer may publish a failure to the job's source itself, and then acknowledge it.

So as many acknowledged messages are suspected as the source has grown beyond explanation.
"""

import math

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.evidence.lengths import Growth
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation


class SourceGrowth:
    def __init__(self, growth: Growth, usual_rate: float) -> None:
        """`usual_rate`: of publishes to the source, before the job."""
        self.name, self._growth, self._usual_rate = growth.name, growth, usual_rate
        self._grown = self._explained = 0  # at the last reading
        self._has_shrunk = False  # so its length does not count its arrivals
        self._with_ours = True
        self._most_of_ours = math.inf

    def update(self, explained: int, *, with_ours: bool) -> None:
        """`explained`: how many arrivals the listener has accounted for, in all."""
        self._with_ours = with_ours
        if (grown := self._growth.read()) is None:
            return
        self._growth.failures.note(grown - explained, monotonic(), with_ours=with_ours)
        self._has_shrunk |= grown < self._grown and not with_ours
        # The listener and the length may show an arrival one reading apart, in either order.
        # So one that came as the last of ours left can be explained only now.
        most = min(self._most_of_ours, grown - self._explained)
        self._most_of_ours = math.inf if with_ours or self._has_shrunk else most
        self._grown, self._explained = grown, explained

    def applied_to(self, seen: Observation, acked: int, known_failures: int) -> Observation:
        """`known_failures`: those of ours that `update` was not given as explained."""
        failures = self._growth.failures
        unusual = int(min(failures.above_usual(self._usual_rate), self._most_of_ours))
        if (count := min(unusual - known_failures, acked)) <= 0:
            return seen
        finished = min(seen.finished, count)
        seen = replace(seen, finished=seen.finished - finished, taken=seen.taken - count + finished)
        if not failures.can_compare and (seen.pending or not self._with_ours):
            return seen + Observation(checking=count)
        doubt = f"{self.name} grew meanwhile, so a consumer may have put them back there."
        return Observation(suspected=count, doubt=doubt) + seen
