"""Following tasks whose workers, on a failure, publish a copy to a queue and then acknowledge."""

from msgspec.structs import replace

from dashboard.brokers.base import Observer
from dashboard.brokers.failure_count import FailureCount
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

    def __init__(self, inner: Observer, management: Management, onward: Queue) -> None:
        self.interval, self.lag = inner.interval, inner.lag + LAG_SECONDS
        self._inner, self._management, self._onward = inner, management, onward
        self._left = Timeline()
        self._arrivals = FailureCount()
        self._with_ours_until = 0.0

    def start(self) -> None:
        self._inner.start()
        self._counters = Counters(self._management, self._onward.scope, self._onward.name)
        self._arrivals = FailureCount()

    def observe(self) -> Observation:
        seen, now, name = self._inner.observe(), monotonic(), self._onward.name
        left = seen.settled + seen.checking + seen.suspected
        if seen.waiting or seen.held or left != self._left.now:
            self._with_ours_until = now + LAG_SECONDS
        self._left.note(left)
        if not self._counters.exist:
            return seen
        self._counters.update()
        arrivals, with_ours = self._arrivals, now <= self._with_ours_until + self.interval
        arrivals.note(self._counters.since.published, now, with_ours=with_ours)
        # A copy shows in the statistics later than its task left the queue.
        acked = seen.finished + seen.taken
        counted = max(0, min(acked, self._left.ago(LAG_SECONDS) - seen.failed - seen.expired))
        suspected = min(counted, arrivals.above_usual(self._onward.figures.in_rate or 0))
        finished = max(0, min(seen.finished, counted) - arrivals.with_ours)
        doubt = _OTHERS_FAILED if seen.suspected else seen.doubt
        if arrivals.with_ours and counted:
            doubt = f"Tasks reached {name} meanwhile, where one that fails awaits its next retry."
        return replace(
            seen,
            finished=finished,
            taken=counted - suspected - finished,
            checking=seen.checking + acked - counted,
            suspected=seen.suspected + suspected,
            doubt=doubt,
        )

    def follows(self, queue_id: str) -> bool:
        return self._inner.follows(queue_id)

    def close(self) -> None:
        self._inner.close()
