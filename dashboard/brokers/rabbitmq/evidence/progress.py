"""How far a job's messages have got through one queue, told from its lengths."""

from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters, Totals
from dashboard.brokers.timeline import Timeline
from dashboard.model.clock import monotonic

_EXPIRY_SECONDS = 0.3  # by which an expiry may seem early or late


class Progress:
    """Messages have no ids, so each stage is a lower bound that holds whatever else is queued."""

    def __init__(self, target: Target, counters: Counters, before: Totals) -> None:
        self.before = before  # the queue's lengths just before the first was sent
        self.dispatched = 0  # published, whether or not RabbitMQ has confirmed them
        self.sent = Timeline()  # confirmed
        self.dequeued = Timeline()  # delivered, or dropped while they waited
        self.released = Timeline()  # dequeued and not held, though perhaps handed back
        self.gone = Timeline()  # neither waiting nor held
        self.likely_gone = Timeline()  # gone, or consumers that are never idle are well past them
        self.ready, self.held = Timeline(), before.held  # these two count anyone's messages
        self.consumers = self._first_consumers = target.consumers
        self.has_lost_consumer = False
        self.most_expired = 0  # so many may have waited until a TTL or a length limit took them
        self.backlog_moves = 0  # how often consumers have been seen to work on what is ahead
        self._target, self._policy, self._counters = target, target.inspection.policy, counters
        self._shortest_ttl_ms = self._policy.ttl_ms
        self._sent_at = monotonic()
        self._place_of_last = 0  # in the queue, when it was sent
        self._fallen = 0  # the sum of the falls in its length since then
        self._deliveries = 0
        self._deliveries_when_sent: int | None = None  # None: the statistics are not that far yet
        self._fewest_held: int | None = None  # since the last of ours was dequeued
        self._counts_when_dequeued = counters.since

    @property
    def is_in_order(self) -> bool:
        """Whether all that was ahead of ours has to be delivered before them."""
        policy = self._policy
        return not (policy.max_priority or policy.ttl_ms is not None or self._target.may_drop)

    @property
    def can_expire(self) -> bool:
        return self._shortest_ttl_ms is not None or self._target.may_drop

    @property
    def is_overtaken(self) -> bool:
        """A priority queue has delivered so much that ours are through, or getting no nearer."""
        if not self._policy.max_priority or self._deliveries_when_sent is None:
            return False
        return self._deliveries - self._deliveries_when_sent > 3 * self._place_of_last

    def note_dispatched(self, own_ttl_ms: int | None) -> None:
        self.dispatched += 1
        if own_ttl_ms is not None:
            before = self._shortest_ttl_ms
            self._shortest_ttl_ms = own_ttl_ms if before is None else min(own_ttl_ms, before)

    def note_ready(self, sent: int, ready: int, consumers: int) -> None:
        deliveries, ttl_ms = self._counters.since.first_deliveries, self._policy.ttl_ms
        if sent != self.sent.now:
            self._sent_at, self._place_of_last = monotonic(), ready
            self._deliveries_when_sent, self._fallen = None, 0
        elif self.dequeued.now < sent and not self.is_overtaken:
            # A retry loop's length rises and falls for ever, long after what was ahead has left.
            is_shorter = consumers > 0 and ready < self.ready.now
            is_shorter &= self._fallen <= 3 * self._place_of_last
            self._fallen += max(0, self.ready.now - ready)
            self.backlog_moves += is_shorter or deliveries > self._deliveries
        self.has_lost_consumer |= consumers < self.consumers
        self._deliveries, self.consumers = deliveries, consumers
        self.sent.note(sent)
        self.ready.note(ready)
        self._note_expiry(ready)
        past_ttl = self.sent.ago(ttl_ms / 1000 + 1) if ttl_ms is not None else 0
        if (dequeued := max(sent - self._most_waiting(ready), past_ttl)) > self.dequeued.now:
            self.dequeued.note(dequeued)
            self._fewest_held = None
        if past_ttl and not (consumers or self.held):
            self.gone.raise_to(past_ttl)
            self.likely_gone.raise_to(past_ttl)

    def note_totals(self, totals: Totals, asked_at: float, consumers: int) -> None:
        self.held = totals.held
        as_of = asked_at - (LAG_SECONDS if self._policy.type == "quorum" else 0)
        self.gone.raise_to(min(self.dequeued.now, self.sent.at(as_of) - totals.messages))
        self.likely_gone.raise_to(self.gone.now)
        self.released.raise_to(self.dequeued.at(as_of) - totals.held)
        if self.dequeued.at(as_of) == self.dequeued.now > 0:
            self._note_turnover(totals, consumers)

    def _most_waiting(self, ready: int) -> int:
        """In a queue that never empties, each delivery brings our last one a place nearer."""
        if self._deliveries_when_sent is None:
            if self._counters.as_of > self._sent_at:
                self._deliveries_when_sent = self._deliveries
        elif not self._policy.max_priority:
            passed = self._deliveries - self._deliveries_when_sent
            return max(0, min(ready, self._place_of_last - passed))
        return ready

    def _note_turnover(self, totals: Totals, consumers: int) -> None:
        """Consumers that have since finished twice what they hold are probably done with ours."""
        since = self._counters.since
        if self._fewest_held is None or self._counters.as_of < self._sent_at:
            self._fewest_held, self._counts_when_dequeued = totals.held, since
        held = self._fewest_held = min(self._fewest_held, totals.held)
        later = since - self._counts_when_dequeued
        # What a consumer hands back waits again. That shows in redeliveries, unless it has died.
        if min(later.acked, later.delivered) > 2 * held and consumers >= self._first_consumers > 0:
            counted = self.dequeued.at(self._counters.as_of) - since.redelivered
            delayed = totals.messages - totals.ready - totals.held
            usually_held = held if totals.ready else self.before.held
            self.likely_gone.raise_to(counted - delayed - max(0, held - usually_held))

    def _note_expiry(self, ready: int) -> None:
        """Any that are still waiting when their TTL is up, or the queue is full, may be dropped."""
        policy, ttl = self._policy, self._shortest_ttl_ms
        due = self.sent.ago(ttl / 1000 - _EXPIRY_SECONDS) if ttl is not None else 0
        is_full = policy.max_bytes is not None or ready >= 0.9 * (policy.max_length or 0)
        if self._target.may_drop and is_full:
            due = self.sent.now
        self.most_expired = max(self.most_expired, due - self.dequeued.now)
