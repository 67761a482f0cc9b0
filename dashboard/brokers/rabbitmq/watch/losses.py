"""How many messages left a queue unacknowledged, which RabbitMQ does not count.

It shows in a balance: what entered, less what was taken and what is still there. But the counters
are late, each on its own timer, so a balance is known only between two bounds. A loss is proven
when the lower bound passes an earlier upper one. Dead letters arrive uncounted, which can hide a
loss but never feigns one.
"""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from dashboard.brokers.rabbitmq.evidence.counters import LAG_SECONDS, Counts

LATE_SECONDS = LAG_SECONDS + 2  # a busy node gathers its statistics late
Bounds = tuple[float, float]
_NO_CHANCE = 5  # a fall of more messages than this is not just uneven traffic
USUAL_SAMPLES = 4  # from fewer, the usual pace cannot be told


class Sample(Struct, gc=False):
    """A queue at one reading. Its counts never fall, whatever the broker's do."""

    at: float  # monotonic
    counts: Counts
    ready: int
    held: int
    length: int
    is_counted: bool = True  # otherwise the statistics were missing, and `counts` are older


class Span(Struct, gc=False):
    """A sample, with the least and the most that the counters can truly have been then."""

    sample: Sample
    least: Counts
    most: Counts

    def undelivered(self) -> tuple[Bounds, Bounds]:
        return self._balances(
            self.least.all_deliveries, self.most.all_deliveries, self.sample.ready
        )

    def unacknowledged(self) -> tuple[Bounds, Bounds]:
        least, most = self.least, self.most
        return self._balances(
            least.acked + least.auto_acked, most.acked + most.auto_acked, self.sample.length
        )

    def _balances(self, least_taken: int, most_taken: int, left: int) -> tuple[Bounds, Bounds]:
        """With publishes, and without: their lateness would hide a sudden fall."""
        low, high = -most_taken - left, -least_taken - left
        return (low + self.least.published, high + self.most.published), (low, high)


class Loss:
    """The most that several balances of the same loss prove between them."""

    __slots__ = ("_offsets", "total")

    def __init__(self, balances: int, taken_before: float = float("inf")) -> None:
        """The first balance holds from the start, as the queue then had no fewer than none.

        But any of those `taken_before` may be among the publishes that are counted later.
        """
        self.total = 0
        self._offsets = [-taken_before, *[float("-inf")] * (balances - 1)]

    def note(self, balances: Sequence[Bounds], at_least: int = 0, forget: float = 0) -> int:
        """Returns the rise.

        `forget`: how many to write off from the first balance. Otherwise a loss that traffic hid
        long ago would be proven once the queue is calm, and pass for a new one.
        """
        before, offsets = self.total, self._offsets
        total = before + at_least
        for (low, _), offset in zip(balances, offsets, strict=True):
            if low + offset > total:
                total = int(low + offset)
        offsets[0] -= forget
        for index, (_, high) in enumerate(balances):
            offsets[index] = max(offsets[index], total - high)
        self.total = total
        return total - before


def rejections(samples: Sequence[Sample], start: int, index: int) -> Bounds:
    """Deliveries and acknowledgements share a timer, so this shows a few failures among many.

    What was held at the very moment of a gathering is not known, so this is an estimate.
    The lengths of sample `index` are of a moment after sample `start`.
    """
    unanswered = [each.counts.held_or_rejected for each in samples[start:]]
    held = max([each.held for each in samples])
    waiting = max([each.length - each.held for each in samples[index:]])  # perhaps handed back
    return min(unanswered) - 2 * held - waiting - 2, max(unanswered)


def likely_purged(samples: Sequence[Sample], start: int, end: int) -> int:
    """How many more went just before sample `end` than consumers can take at their pace.

    Under traffic the bounds hide some ten seconds' worth of messages. This takes the traffic to
    have been no slower between gatherings than in the slowest of them, so it proves nothing.
    The fall came after sample `start`, which is further back where lengths are late.
    """
    before, last = samples[end - 1], samples[end]
    fall, seconds = before.length - last.length, last.at - samples[start].at
    knows_pace = end >= USUAL_SAMPLES and samples[start].at - samples[0].at >= LAG_SECONDS
    if fall <= _NO_CHANCE or last.ready > fall or not knows_pace:
        return 0
    changes = (a.length - b.length for a, b in pairwise(samples[:end]))
    earlier = [each for each in changes if each] or [0]
    usual = max(0, *earlier) + 2 * (max(earlier) - min(earlier))  # as batches make it vary
    taken = [each.counts.acked + each.counts.auto_acked for each in samples]
    slowest, pace = _slowest_gathering(samples, taken)
    spurts = sum(b - a - slowest for a, b in pairwise(taken[start:]) if b > a)
    _, arriving = _slowest_gathering(samples, [each.counts.published for each in samples])
    unexplained = min(fall - usual, fall + (arriving / 2 - pace) * seconds - spurts)
    return int(unexplained) if unexplained > max(_NO_CHANCE, slowest / 8) else 0


def _slowest_gathering(samples: Sequence[Sample], values: list[int]) -> tuple[int, float]:
    """A counter's smallest rise, and that as a rate. Both are 0 if it ever stood still."""
    steps = zip(samples[1:], pairwise(values), strict=True)
    rises = [(sample.at, b - a) for sample, (a, b) in steps if b > a]
    moments = [samples[0].at, *(at for at, _ in rises), samples[-1].at]
    if len(rises) < 2 or any(b - a > LATE_SECONDS for a, b in pairwise(moments)):
        return 0, 0
    least = min(rise for _, rise in rises)
    return least, least * (len(rises) - 1) / (rises[-1][0] - rises[0][0])
