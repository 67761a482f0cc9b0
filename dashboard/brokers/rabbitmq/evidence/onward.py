"""Following tasks whose workers, on a failure, publish a copy to a queue and then acknowledge."""

from collections.abc import Callable
from math import sqrt

from msgspec.structs import replace

from dashboard.brokers.base import Observer
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.timeline import Timeline
from dashboard.model.clock import monotonic
from dashboard.model.evidence import Observation
from dashboard.model.queue import Queue

_OTHERS_FAILED = "Some tasks failed meanwhile, and RabbitMQ does not say which."


class OnwardObserver:
    """An acknowledgement proves success only if no copy can have been published for it."""

    sees_acknowledgements = True

    def __init__(
        self, inner: Observer, management: Management, onward: Queue, likely: Callable[[], int]
    ) -> None:
        """`likely`: how many of those that were sent would likely go there if they failed."""
        self.interval, self.lag = inner.interval, inner.lag + LAG_SECONDS
        self._inner, self._management, self._onward = inner, management, onward
        self._likely, self._left = likely, Timeline()
        self._arrived = 0  # in the onward queue, up to when the last copy could have shown
        self._began_at = self._counted_at = self._count_until = 0.0

    def start(self) -> None:
        self._inner.start()
        self._counters = Counters(self._management, self._onward.scope, self._onward.name)
        self._began_at = self._counted_at = monotonic()

    def observe(self) -> Observation:
        seen, now = self._inner.observe(), monotonic()
        if not self._counters.exist:
            return seen
        left = seen.settled + seen.checking + seen.suspected
        if seen.waiting or seen.held or left > self._left.now:
            self._count_until = now + LAG_SECONDS  # a copy shows late in the statistics
        self._left.raise_to(left)
        shown = self._left.ago(LAG_SECONDS) - seen.failed - seen.expired
        if self._counted_at <= self._count_until or shown < seen.finished + seen.taken:
            self._counters.update()
            self._arrived, self._counted_at = self._counters.since.published, now
        acked = seen.finished + seen.taken
        counted = max(0, min(acked, shown))
        suspected = min(counted, self._above_usual(), self._likely())
        finished = max(0, min(seen.finished, counted) - self._arrived)
        doubt = _OTHERS_FAILED if seen.suspected else seen.doubt
        if self._arrived and counted:
            name = self._onward.name
            doubt = f"Tasks reached {name} meanwhile, where one that fails awaits its next retry."
        return replace(
            seen,
            finished=finished,
            taken=counted - suspected - finished,
            checking=seen.checking + acked - counted,
            suspected=seen.suspected + suspected,
            doubt=doubt,
        )

    def _above_usual(self) -> int:
        """The count began up to one gathering before we did, and arrivals scatter."""
        seconds = self._counted_at - self._began_at + LAG_SECONDS
        usual = (self._onward.figures.in_rate or 0) * seconds
        return max(0, int(self._arrived - usual - 3 * sqrt(usual)))

    def follows(self, queue_id: str) -> bool:
        return self._inner.follows(queue_id)

    def close(self) -> None:
        self._inner.close()
