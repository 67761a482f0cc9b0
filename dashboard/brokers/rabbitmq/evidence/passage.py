"""How many of a job's messages have certainly left one queue, told from its lengths."""

from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters, Totals
from dashboard.brokers.timeline import Timeline
from dashboard.model.clock import monotonic

_EXPIRY_SECONDS = 0.3  # by which an expiry may seem early or late


class Passage:
    """Messages have no ids, so these are bounds that hold whatever else is in the queue."""

    def __init__(self, target: Target, counters: Counters, before: Totals) -> None:
        self.before = before
        self.dispatched = 0  # confirmed or not
        self.sent = Timeline()
        self.past_head = Timeline()  # delivered, or dropped while waiting
        self.let_go = Timeline()  # and no longer with a consumer
        self.gone = Timeline()  # and not handed back either
        self.left = Timeline()  # gone, or consumers that are never idle are well past them
        self.ready = Timeline()
        self.held = before.held  # anyone's, when it was last asked
        self.consumers = self._first_consumers = target.consumers
        self.has_lost_consumer = False
        self.most_expired = 0  # so many may have waited until a TTL or a length limit took them
        self.moves = 0  # how often consumers have been seen to work on the backlog
        self._target, self._policy, self._counters = target, target.inspection.policy, counters
        self._shortest_ttl_ms = self._policy.ttl_ms
        self._last_in_line = 0  # the place of the last one, when it was sent
        self._deliveries_then: int | None = None
        self._sent_at = monotonic()
        self._fewest_held: int | None = None  # since the last of them was delivered
        self._delivered = 0
        self._counts_then = counters.since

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
        """So much has been delivered that ours are either through, or not getting nearer."""
        since_sent = self._delivered - (self._deliveries_then or 0)
        is_counted = bool(self._policy.max_priority) and self._deliveries_then is not None
        return is_counted and since_sent > 3 * self._last_in_line

    def note_dispatched(self, own_ttl_ms: int | None) -> None:
        self.dispatched += 1
        if own_ttl_ms is not None:
            self._shortest_ttl_ms = min(own_ttl_ms, self._shortest_ttl_ms or own_ttl_ms)

    def note_ready(self, sent: int, ready: int, consumers: int) -> None:
        policy, since = self._policy, self._counters.since
        delivered = since.delivered + since.auto_acked - since.redelivered
        if sent != self.sent.now:
            self._last_in_line, self._deliveries_then, self._sent_at = ready, None, monotonic()
        elif self.past_head.now < sent and not self.is_overtaken:
            self.moves += (consumers > 0 and ready < self.ready.now) or delivered > self._delivered
        self.has_lost_consumer |= consumers < self.consumers
        self._delivered, self.consumers = delivered, consumers
        self.sent.note(sent)
        self.ready.note(ready)
        self._note_expiry(ready)
        waiting = ready
        if self._deliveries_then is None:
            self._deliveries_then = delivered if self._counters.as_of > self._sent_at else None
        elif not policy.max_priority:
            waiting = min(ready, self._last_in_line - (delivered - self._deliveries_then))
        timed_out = self.sent.ago(policy.ttl_ms / 1000 + 1) if policy.ttl_ms is not None else 0
        if (past_head := max(sent - max(0, waiting), timed_out)) > self.past_head.now:
            self.past_head.note(past_head)
            self._fewest_held = None
        if timed_out and not (consumers or self.held):
            self.gone.raise_to(timed_out)
            self.left.raise_to(timed_out)

    def note_totals(self, totals: Totals, asked_at: float, consumers: int) -> None:
        since, self.held = self._counters.since, totals.held
        as_of = asked_at - (LAG_SECONDS if self._policy.type == "quorum" else 0)
        self.gone.raise_to(min(self.past_head.now, self.sent.at(as_of) - totals.messages))
        self.left.raise_to(self.gone.now)
        self.let_go.raise_to(self.past_head.at(as_of) - totals.held)
        if not (past_head := self.past_head.at(as_of)) or past_head < self.past_head.now:
            return
        if self._fewest_held is None or self._counters.as_of < self._sent_at:
            self._fewest_held, self._counts_then = totals.held, since
        held = self._fewest_held = min(self._fewest_held, totals.held)
        # What a consumer hands back waits again. That shows in redeliveries, unless it has died.
        counted = self.past_head.at(self._counters.as_of) - since.redelivered
        withheld = totals.messages - totals.ready - totals.held
        later = since - self._counts_then
        if min(later.acked, later.delivered) > 2 * held and consumers >= self._first_consumers > 0:
            usual = held if totals.ready else self.before.held
            self.left.raise_to(counted - withheld - max(0, held - usual))

    def _note_expiry(self, ready: int) -> None:
        policy, ttl = self._policy, self._shortest_ttl_ms
        due = self.sent.ago(ttl / 1000 - _EXPIRY_SECONDS) if ttl is not None else 0
        is_full = policy.max_bytes is not None or ready >= 0.9 * (policy.max_length or 0)
        if self._target.may_drop and is_full:
            due = self.sent.now
        self.most_expired = max(self.most_expired, due - self.past_head.now)
