"""Dead letters that are seen to leave one queue and to arrive in none.

The queue and all that its dead letters can reach are balanced as one, in which a message that
passes between them changes nothing.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from dashboard.brokers.rabbitmq.watch.failures import FailureWatch
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS, Bounds, Loss
from dashboard.brokers.rabbitmq.watch.spells import SpellCounter
from dashboard.model.traffic import Spell

_NO_PURGE = 3  # readings with a loss; fewer could be someone's purge


class _Reading(NamedTuple):
    at: float
    balances: list[Bounds]
    left: int  # how many had left the source unacknowledged


def balance_of(targets: Iterable[FailureWatch | None]) -> Bounds | None:
    """None if one of them is not known, or is itself losing messages."""
    low = high = 0.0
    for each in targets:
        if each is None or each.counter.span is None or each.traffic.undelivered:
            return None
        (own_low, own_high), _ = each.counter.span.undelivered()
        low, high = low + own_low, high + own_high
    return low, high


class VanishWatch:
    def __init__(self, targets: tuple[str, ...]) -> None:
        self.targets = targets
        self.is_dead_end = False  # until dead letters are seen to arrive, or the bindings change
        self._loss, self._spells = Loss(2), SpellCounter()
        self._recent: deque[_Reading] = deque()
        self._accounted = 0  # of those that left, how many have vanished or arrived
        self._has_led_on = False

    def note(self, source: FailureWatch, targets: Bounds | None, at: float, now: float) -> None:
        span, recent = source.counter.span, self._recent
        if span is None or targets is None:
            self._loss = Loss(2)
            recent.clear()
            return
        balances = [(low + targets[0], high + targets[1]) for low, high in span.unacknowledged()]
        left = source.counter.unacknowledged.total
        recent.append(_Reading(at, balances, left))
        if len(recent) == 1:
            self._accounted = left
        # Each queue's length is of another moment, so a message may be on its way for a while.
        while len(recent) > 1 and recent[1].at <= at - LATE_SECONDS:
            recent.popleft()
        widest = [
            (min(low for low, _ in each), max(high for _, high in each))
            for each in zip(*(reading.balances for reading in recent), strict=True)
        ]
        if (vanished := min(self._loss.note(widest), left - self._accounted)) > 0:
            self._accounted = recent[0].left
            self._spells.note(vanished, at, now, source.window)
            spell = self._spells.current(at)
            is_expiry = source.fits_ttl and not self._has_led_on
            self.is_dead_end |= is_expiry or (spell is not None and spell.times >= _NO_PURGE)
        elif recent[0].left > self._accounted and self._spells.current(at) is None:
            self._accounted, self._has_led_on, self.is_dead_end = recent[0].left, True, False

    def current(self, at: float) -> Spell | None:
        return self._spells.current(at) if self.is_dead_end else None
