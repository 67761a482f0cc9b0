"""What is going wrong with one queue's messages: rejected, looping, expiring or jammed."""

import math

from dashboard.brokers.rabbitmq.watch.exits import ExitCounter, Observation
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS, Sample
from dashboard.brokers.rabbitmq.watch.spells import SpellCounter
from dashboard.model.traffic import QueueTraffic

QUIET = QueueTraffic()
_MEMORY_SECONDS = 15  # of the shares below
_FAILING_SHARE = 0.3
_FEW = 2  # messages


class FailureWatch:
    def __init__(self, window: float, at: float, now: float, first: Observation) -> None:
        """Every `at` is monotonic, and every `now` the time of day."""
        self.counter = ExitCounter(now, at, first)
        self.traffic = QUIET
        self.window = window
        self._rejected, self._looping = SpellCounter(), SpellCounter()
        self._exhausted, self._undelivered = SpellCounter(), SpellCounter()
        self._at, self._counts = at, self.counter.samples[-1].counts
        self._rejected_total = self._undelivered_total = 0
        # Recent numbers of each, in which older ones weigh less.
        self._acks = self._rejections = self._returns = self._unanswered = 0.0
        self._floor = first.length  # its least length since messages began to come back
        self._share_at_floor = 0.0
        self._empty_at: float | None = None
        self.fits_ttl = False  # the last that left undelivered may have reached the queue's TTL
        self._jammed_since: float | None = None

    def note(self, at: float, now: float, seen: Observation, jammed: int, is_ours: bool) -> None:
        """`is_ours`: we have lately been taking messages from it ourselves."""
        counter = self.counter
        if not counter.note(at, seen) and self.traffic is QUIET and not jammed:
            self._empty_at = self._empty_at if seen.ready else at
            return
        counts, weight = counter.samples[-1].counts, math.exp((self._at - at) / _MEMORY_SECONDS)
        rise, self._counts, self._at = counts - self._counts, counts, at
        undelivered = counter.undelivered.total - self._undelivered_total
        rejected = counter.unacknowledged.total - counter.undelivered.total - self._rejected_total
        rejected = max(0, rejected)
        self._undelivered_total += undelivered
        self._rejected_total += rejected
        self._acks = weight * self._acks + rise.acked + rise.auto_acked
        self._rejections = weight * self._rejections + rejected
        self._unanswered = weight * self._unanswered + rise.unacked
        # A message that is redelivered and then acknowledged has not come back again.
        returns = 0 if is_ours else min(rise.redelivered, rise.unacked)
        self._returns = weight * self._returns + max(0, returns)

        share = self._rejections / (self._rejections + self._acks) if self._rejections > 0.01 else 0
        if rejected and not is_ours:
            self._note_rejections(rejected, share, at, now, seen)
        self._note_returns(returns, at, now, seen)
        if undelivered and not is_ours:
            self._undelivered.note(undelivered, at, now, self.window)
            self.fits_ttl = self._could_have_expired(seen)
        if (span := counter.span) and not span.sample.ready:
            self._empty_at = max(self._empty_at or 0, span.sample.at)
        is_stalled = jammed >= self.traffic.jammed > 0
        self._jammed_since = (self._jammed_since if is_stalled else now) if jammed else None

        failing = self._rejected.current(at)
        traffic = QueueTraffic(
            rejected=failing,
            rejected_share=round(share, 2) if failing else 0,
            looping=self._looping.current(at),
            exhausted=self._exhausted.current(at),
            undelivered=(spell := self._undelivered.current(at)),
            fits_ttl=spell is not None and self.fits_ttl,
            jammed=jammed,
            jammed_since=self._jammed_since,
            is_releasing=bool(seen.held) and self._is_releasing(at),
        )
        self.traffic = QUIET if traffic == QUIET else traffic

    def _note_rejections(
        self, rejected: int, share: float, at: float, now: float, seen: Observation
    ) -> None:
        limit = seen.policy.delivery_limit
        # By the time that the loss is proven, the returns before it have lost much of their weight.
        if limit and 4 * self._returns >= limit * rejected:
            self._exhausted.note(rejected, at, now, self.window)
        if share >= _FAILING_SHARE and 3 * self._unanswered >= self._rejections:
            self._rejected.note(rejected, at, now, self.window)

    def _note_returns(self, returns: int, at: float, now: float, seen: Observation) -> None:
        """A flaky consumer hands messages back too, but finishes them at the next try."""
        if not seen.length:
            self._looping.end()
        if seen.length < self._floor or self._returns - max(0, returns) < 0.5:
            self._floor, self._share_at_floor = seen.length, 0
        is_at_floor = seen.length == self._floor > 0
        self._share_at_floor = 0.8 * self._share_at_floor + 0.2 * is_at_floor
        if returns <= 0 or not seen.length:
            return
        others = self._acks + self._rejections
        is_much = self._floor <= _FEW or self._returns >= others / 2
        if self._returns >= 1.5 * others or (self._share_at_floor >= 0.3 and is_much):
            self._looping.note(returns, at, now, self.window)

    def _could_have_expired(self, seen: Observation) -> bool:
        ttl_ms, span = seen.policy.ttl_ms, self.counter.span
        if ttl_ms is None or span is None:
            return False
        late = LATE_SECONDS if seen.policy.type == "quorum" else 0
        return self._empty_at is None or span.sample.at - self._empty_at + late >= ttl_ms / 1000

    def _is_releasing(self, at: float) -> bool:
        """Whether more were delivered of late than consumers have come to hold."""
        samples = self.counter.samples
        last, then = samples[-1], _latest(samples, at - LATE_SECONDS)
        earliest = _latest(samples, then.at - LATE_SECONDS).at
        least_held = min([each.held for each in samples if each.at >= earliest])
        return last.counts.unacked - then.counts.unacked > last.held - least_held


def _latest(samples: list[Sample], until: float) -> Sample:
    return next((each for each in reversed(samples) if each.at <= until), samples[0])
