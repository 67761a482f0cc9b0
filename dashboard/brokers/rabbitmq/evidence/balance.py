"""Ruling out a purge, which RabbitMQ neither counts nor dead-letters.

A purge shows only in the balance: what entered the queue, less what it delivered and what still
waits. But publishes and deliveries are gathered on separate timers, which drift apart. In a reading
whose deliveries are the later, other people's messages stand in for the missing ones. So the proof
sets deliveries against publishes that were gathered after them, which can only overstate the loss.
"""

from collections import deque

from msgspec import Struct

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counters, Counts
from dashboard.brokers.rabbitmq.evidence.progress import Progress
from dashboard.model.clock import monotonic

_LIGHT_TRAFFIC = 10  # publishes a second


class _Reading(Struct, frozen=True):
    counts: Counts
    as_of: float  # every delivery before this moment is in `counts`
    first_seen_at: float  # and none after this one


class Balance:
    def __init__(self, progress: Progress, counters: Counters) -> None:
        self.proven_delivered = 0  # at least so many of ours went to a consumer
        self.likely_dropped = 0  # about so many left the queue without; this proves nothing
        self._progress, self._counters = progress, counters
        self._last = _Reading(counters.since, counters.as_of, monotonic())
        self._awaiting_publishes: deque[_Reading] = deque()
        self._last_joint: tuple[_Reading, int] | None = None  # with its balance
        self._steady_missing: int | None = None  # the balance of the last two, if they agreed
        self._uncounted = 0  # our own publishes that the statistics may have lost

    def update(self, as_of: float) -> None:
        """Called after each reading of the counters, which are complete up to `as_of`."""
        counts, last, now = self._counters.since, self._last, monotonic()
        has_deliveries = not counts.has_same_deliveries(last.counts)
        has_publishes = counts.published != last.counts.published
        reading = self._last = _Reading(
            counts, as_of, now if has_deliveries else last.first_seen_at
        )
        waiting = self._awaiting_publishes
        while waiting and (has_publishes or waiting[0].first_seen_at < now - LAG_SECONDS):
            earlier = waiting.popleft()
            self._prove(earlier, self._missing(earlier))
        if has_deliveries and has_publishes:
            self._note_joint(reading)
        elif has_deliveries or has_publishes:
            self._last_joint = None
        if has_deliveries or as_of > last.as_of:
            if reading.first_seen_at < now - LAG_SECONDS:
                self._prove(reading, self._missing(reading))
            else:
                waiting.append(reading)
            self._estimate(reading)

    def _note_joint(self, reading: _Reading) -> None:
        """Both counters rose between two looks, so were gathered close together, in either order.

        The order matters only if a message came in the gap. That is taken not to have happened if
        nobody else has published, or if in light traffic two in a row give the same balance.
        """
        missing, last_joint = self._missing(reading), self._last_joint
        self._last_joint, self._steady_missing = (reading, missing), None
        if reading.counts.published <= self._progress.dispatched:
            self._prove(reading, missing)
        elif last_joint and last_joint[1] == missing:
            earlier, self._steady_missing = last_joint[0], missing
            published = reading.counts.published - earlier.counts.published
            if published <= _LIGHT_TRAFFIC * (reading.first_seen_at - earlier.first_seen_at):
                self._prove(earlier, missing)

    def _missing(self, reading: _Reading) -> int:
        """The balance since we began, of that reading's deliveries and the latest publishes."""
        counts, published = reading.counts, self._counters.since.published
        # RabbitMQ may discard what a closed channel counted, as that of a job that broke off. That
        # shows only if fewer publishes are counted in all than we alone have made.
        if published + self._uncounted < (sent := self._progress.sent.at(reading.as_of)):
            self._uncounted = sent
        waiting = self._progress.ready.least_between(reading.as_of, monotonic())
        return published + self._uncounted - counts.first_deliveries - waiting

    def _prove(self, reading: _Reading, missing: int) -> None:
        most_dropped = max(0, self._counters.baseline.most_ready + missing)
        delivered = self._progress.dequeued.at(reading.as_of) - most_dropped
        self.proven_delivered = max(self.proven_delivered, delivered)

    def _estimate(self, reading: _Reading) -> None:
        """The reading as it stands. A trial goes by this, as it cannot wait for the proof."""
        progress, as_of = self._progress, reading.as_of
        missing = reading.counts.undelivered - progress.ready.least_between(as_of, as_of + 1)
        if self._steady_missing is not None:
            missing = max(missing, self._steady_missing - self._uncounted)
        missing += min(progress.before.ready, self._counters.baseline.likely_ready)
        unproven = progress.dequeued.at(as_of) - self.proven_delivered
        self.likely_dropped = max(0, min(missing, unproven))
