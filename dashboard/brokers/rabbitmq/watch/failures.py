"""What is going wrong with one queue's messages: rejected, looping, expiring or jammed."""

import math

from dashboard.brokers.rabbitmq.watch.exits import ExitCounter, Observation
from dashboard.brokers.rabbitmq.watch.loops import LoopWatch
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS, Sample
from dashboard.brokers.rabbitmq.watch.spells import SpellCounter
from dashboard.model.traffic import QueueTraffic

QUIET = QueueTraffic()
_MEMORY_SECONDS = 15  # of the shares below
_FAILING_SHARE = 0.3


class FailureWatch:
    def __init__(self, window: float, at: float, now: float, first: Observation) -> None:
        """Every `at` is monotonic, and every `now` the time of day."""
        self.counter = ExitCounter(now, at, first)
        self.traffic = QUIET
        self.window = window
        self._rejected = SpellCounter()
        self._exhausted, self._undelivered = SpellCounter(), SpellCounter()
        self._at, self._counts = at, self.counter.samples[-1].counts
        self._rejected_total = self._undelivered_total = 0
        # Recent numbers of each, in which older ones weigh less.
        self._acks = self._rejections = self._unanswered = 0.0
        self._loops = LoopWatch(self.counter.samples[-1], window)
        self._subscribers, self._turnover_at = first.subscribers, -math.inf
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
        if seen.subscribers != self._subscribers:
            self._subscribers, self._turnover_at = seen.subscribers, at
        # Consumers that come and go hand back what they held. If none gets anywhere, they crash.
        is_deploy = at - self._turnover_at < 2 * LATE_SECONDS and self._acks >= 1
        sample = counter.samples[-1]
        counter.note_unproven(self._loops.note(sample, rise, rejected, is_ours or is_deploy, now))

        share = self._rejections / (self._rejections + self._acks) if self._rejections > 0.01 else 0
        is_sure = not (is_ours or counter.is_in_doubt(at))
        if rejected and is_sure:
            self._note_rejections(rejected, share, at, now, seen)
        # A consumer may have closed its channel, with its last counts, and still be listed.
        is_settled = seen.policy.ttl_ms is not None or at - self._turnover_at > 3 * LATE_SECONDS
        if undelivered and is_sure and is_settled:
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
            looping=self._loops.spells.current(at),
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
        limit, samples = seen.policy.delivery_limit, self.counter.samples
        redelivered = samples[-1].counts.redelivered - samples[0].counts.redelivered
        if limit and max(redelivered, self._loops.in_a_row) >= limit * rejected:
            self._exhausted.note(rejected, at, now, self.window)
        if share >= _FAILING_SHARE and 3 * self._unanswered >= self._rejections:
            self._rejected.note(rejected, at, now, self.window)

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
