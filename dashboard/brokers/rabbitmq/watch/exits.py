"""How messages have left one queue, from its counters and its lengths."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from dashboard.brokers.rabbitmq.evidence.counters import Counts
from dashboard.brokers.rabbitmq.watch.losses import (
    LATE_SECONDS,
    USUAL_SAMPLES,
    Loss,
    Sample,
    Span,
    likely_purged,
    rejections,
)
from dashboard.model.exits import Exits
from dashboard.model.routing import QueuePolicy

_KEPT_SECONDS = 3 * LATE_SECONDS
# Under traffic, a loss that is slower than this share of what is consumed is never proven.
_FORGOTTEN_SHARE = 0.05


class Observation(Struct, kw_only=True, gc=False):
    """What one reading says of a queue."""

    counts: Counts | None  # None while it has no statistics, as when it has just been declared
    ready: int
    held: int
    length: int
    policy: QueuePolicy
    consumers: int = 0
    subscribers: int = 0  # a hash, which changes when one comes or goes
    own_acks: int = 0  # all that our jobs have sent, which the counts show later
    size_bytes: int = 0
    transient: int = 0  # how many would not outlast a restart
    is_new: bool = False  # it had no counters a reading ago, so all its publishes are recent
    can_prove_drops: bool = True  # otherwise a message may leave undelivered and be none the worse


class ExitCounter:
    def __init__(self, since: float, at: float, first: Observation) -> None:
        """`since` is the time of day, and every `at` is monotonic."""
        self.exits = Exits(since)
        self.samples = [Sample(at, Counts(), first.ready, first.held, first.length)]
        self.span: Span | None = None  # the latest sample that the counters have caught up with
        raw = first.counts or Counts()
        self.undelivered = Loss(2, raw.all_deliveries)  # expired, purged, or pushed out by a limit
        self.unacknowledged = Loss(3, raw.acked + raw.auto_acked)  # those, and the rejected
        self._last, self._raw = first, replace(raw, published=0) if first.is_new else raw
        self._read_at = self._changed_at = at
        self._unsettled = 0  # index of the first sample after `span`
        self._finished = self._dropped = self._unproven = 0
        self._own_acks = first.own_acks  # those that the counters have shown
        self._doubted_until = self._deleted_until = 0.0
        # When it last gained a consumer, whose first counts may not have been gathered.
        self._joined_at = at if first.is_new and first.consumers else float("-inf")
        self._least_uncounted: int | None = None  # its least length while statistics are missing
        self._was_away = False
        self._was_read = self._raw.all_deliveries > 0  # before we began to watch it

    def note_outage(self) -> None:
        self._was_away = True
        # A restart can explain the loss of transient messages. Others may have been consumed.
        if not self._last.transient:
            self._doubted_until = float("inf")

    def note(self, at: float, seen: Observation) -> bool:
        """Returns False if the queue is at rest, with nothing left to settle."""
        samples, previous_at, self._read_at = self.samples, self._read_at, at
        if seen != self._last or self._was_away:
            self._changed_at = at
        elif samples[-1].at - self._changed_at > _KEPT_SECONDS:
            return False
        if samples[-1].at < previous_at:
            samples.append(replace(samples[-1], at=previous_at))
        counts, is_counted = self._count(at, seen), seen.counts is not None
        samples.append(Sample(at, counts, seen.ready, seen.held, seen.length, is_counted))
        self._last = seen
        while is_counted and samples[self._unsettled].at <= at - LATE_SECONDS:
            self._settle(self._unsettled, at)
            self._unsettled += 1
        while self._unsettled > USUAL_SAMPLES and samples[1].at < at - _KEPT_SECONDS:
            del samples[0]
            self._unsettled -= 1
        # A message that needs no acknowledgement was handed over, and no more can be told.
        unproven = counts.auto_acked + self._unproven
        unproven += max(0, self.unacknowledged.total - self._dropped)
        self.exits = Exits(
            self.exits.since, self._finished, self._dropped, max(self.exits.unproven, unproven)
        )
        return True

    def is_in_doubt(self, at: float) -> bool:
        """Whether deliveries or acknowledgements of late may be missing from the counters."""
        return at <= self._doubted_until

    def note_unproven(self, count: int) -> None:
        """Count messages that are known to have left, though too few for a balance to show."""
        if count:
            self.unacknowledged.total += count
            self.exits = replace(self.exits, unproven=self.exits.unproven + count)

    def _count(self, at: float, seen: Observation) -> Counts:
        """The broker's counters, carried on across their resets."""
        total, raw, uncounted = self.samples[-1].counts, seen.counts, self._least_uncounted
        if seen.consumers > self._last.consumers:
            self._joined_at = at
        elif seen.consumers < self._last.consumers:
            self._doubt_if_busy(at)
        if raw is None:
            self._least_uncounted = min(
                seen.length, seen.length if uncounted is None else uncounted
            )
            return total
        rise, is_new = raw - self._raw, self._was_away or uncounted is not None
        if self._doubted_until == float("inf"):
            self._doubted_until = at + 2 * LATE_SECONDS
        if min(astuple(rise)) < 0:
            # Unless the queue is new, one node of several has lost its share of the counts.
            rise = raw if is_new else replace(raw, published=0)
            self._note_acks(raw.acked if is_new else 0, seen)
            self._deleted_until = at + 2 * LATE_SECONDS
            self._doubt_if_busy(at)
        else:
            self._note_acks(rise.acked, seen)
            if uncounted and not self._was_away:  # it may have been declared and filled again
                self._unproven += uncounted
        if rise.published and self._may_refuse(seen, rise.published):
            rise = replace(rise, published=0)
        self._raw, self._least_uncounted, self._was_away = raw, None, False
        return total + rise

    def _note_acks(self, acks: int, seen: Observation) -> None:
        own = min(acks, seen.own_acks - self._own_acks)
        self._own_acks += own
        self._unproven += own
        self._finished += acks - own

    def _doubt_if_busy(self, at: float) -> None:
        """The last counts of a closed channel or a deleted queue may never be gathered."""
        first, last = self.samples[0].counts, self.samples[-1].counts
        is_brief = at - self._joined_at < _KEPT_SECONDS
        if last.acked + last.auto_acked > first.acked + first.auto_acked or is_brief:
            self._doubted_until = max(self._doubted_until, at + 2 * LATE_SECONDS)

    def _may_refuse(self, seen: Observation, published: int) -> bool:
        """A publish that is refused is counted too, though it never enters."""
        policy = seen.policy
        if policy.overflow == "drop-head" or not policy.is_limited:
            return False
        most = max(seen.length, *(each.length for each in self.samples)) + published
        if policy.max_length is not None and most > policy.max_length:
            return True
        size = seen.size_bytes / seen.ready if seen.ready and seen.size_bytes else float("inf")
        return policy.max_bytes is not None and 2 * most * size > policy.max_bytes

    def _settle(self, index: int, now: float) -> None:
        samples, sample, start = self.samples, self.samples[index], max(0, index - 1)
        least = sample.counts
        if self._last.policy.type == "quorum":  # whose lengths are late too
            early = [each for each in samples[:index] if each.at <= sample.at - LATE_SECONDS]
            if not early and self._last.consumers and self._was_read:
                return
            least = (early or samples)[-1 if early else 0].counts
            start = max(0, len(early) - 1)
        before, span = self.span, Span(sample, least, samples[-1].counts)
        self.span = span
        earlier = (before or span).most
        taken = span.most.acked + span.most.auto_acked - earlier.acked - earlier.auto_acked
        forget = _FORGOTTEN_SHARE * taken
        dropped = self.undelivered.note(span.undelivered(), 0, forget)
        has_fallen = index and sample.ready < samples[index - 1].ready
        purged = likely_purged(samples, start, index) if has_fallen and not dropped else 0
        balances = (*span.unacknowledged(), rejections(samples, start, index))
        gone = self.unacknowledged.note(balances, purged, forget)
        if self._last.can_prove_drops and not self.is_in_doubt(now):
            # A queue that is deleted takes with it what its consumers held, too.
            self._dropped += max(dropped, gone) if now < self._deleted_until else dropped
