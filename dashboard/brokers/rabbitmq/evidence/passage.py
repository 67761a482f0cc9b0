"""How many of a job's messages have certainly left one queue, told from its lengths."""

import time

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters, Totals
from dashboard.brokers.timeline import Timeline
from dashboard.model.routing import QueuePolicy


class Passage:
    """Messages have no ids, so these are bounds that hold whatever else is in the queue."""

    def __init__(self, policy: QueuePolicy, counters: Counters, before: Totals) -> None:
        self.before = before
        self.sent = Timeline()
        self.past_head = Timeline()  # delivered, or dropped while waiting
        self.gone = Timeline()  # and not held by a consumer either
        self.ready = Timeline()
        self.moves = 0  # how often the backlog has been seen to move
        self.presumed_gone = 0  # consumers that are never idle have worked well past them
        self.was_full = False
        self._policy, self._counters = policy, counters
        self._lag = LAG_SECONDS if policy.type == "quorum" else 0
        self._last_in_line = 0  # the place of the last one, when it was sent
        self._deliveries_then: int | None = None
        self._sent_at = time.monotonic()
        self._fewest_held: int | None = None  # since the last of them was delivered
        self._acked_then = self._delivered = 0

    def note_ready(self, sent: int, ready: int) -> None:
        policy, since = self._policy, self._counters.since
        delivered = since.delivered + since.auto_acked - since.redelivered
        if sent != self.sent.now:
            self._last_in_line, self._deliveries_then, self._sent_at = ready, None, time.monotonic()
        elif self.past_head.now < sent:
            self.moves += ready < self.ready.now or delivered > self._delivered
        self._delivered = delivered
        self.sent.note(sent)
        self.ready.note(ready)
        self.was_full |= policy.max_bytes is not None or ready >= 0.9 * (policy.max_length or 1e18)
        waiting = ready
        if self._deliveries_then is not None and not policy.max_priority:
            waiting = min(ready, self._last_in_line - (delivered - self._deliveries_then))
        elif self._counters.as_of > self._sent_at:
            self._deliveries_then = delivered
        if sent - max(0, waiting) > self.past_head.now:
            self.past_head.note(sent - max(0, waiting))
            self._fewest_held = None

    def note_totals(self, totals: Totals, asked_at: float, consumers: int) -> None:
        sent, since = self.sent.at(asked_at - self._lag), self._counters.since
        past_head = self.past_head.at(asked_at - self._lag)
        self.gone.raise_to(min(self.past_head.now, sent - totals.messages))
        if not past_head or past_head < self.past_head.now:
            return
        if self._fewest_held is None or self._counters.as_of < self._sent_at:
            self._fewest_held, self._acked_then = totals.held, since.acked
        held = self._fewest_held = min(self._fewest_held, totals.held)
        # One that was handed back waits again, which only the count of redeliveries gives away.
        counted = self.past_head.at(self._counters.as_of) if self._counters.exist else past_head
        withheld = totals.messages - totals.ready - totals.held
        left = counted - since.redelivered - withheld
        is_turned_over = since.acked - self._acked_then > 2 * held
        is_one_at_a_time = totals.ready and totals.held == consumers == 1
        self.gone.raise_to(left - (0 if is_turned_over and is_one_at_a_time else held))
        if is_turned_over:
            usual = held if totals.ready else self.before.held
            self.presumed_gone = max(self.presumed_gone, left - max(0, held - usual))
