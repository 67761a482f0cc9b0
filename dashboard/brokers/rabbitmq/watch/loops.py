"""Messages that keep coming back. RabbitMQ counts redeliveries, but not whose they are.

A flaky consumer hands messages back too, and finishes them at the next try. What sets a loop apart
is that the queue is never empty while it lasts.
"""

import math

from dashboard.brokers.rabbitmq.evidence.counters import Counts
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS, Sample
from dashboard.brokers.rabbitmq.watch.spells import SpellCounter

_MEMORY_SECONDS = 20  # of the recent numbers below
_FEW = 2  # messages
_FLAKY_SECONDS = 900  # for how long a consumer that finished what it handed back is remembered
_FLAKY_TIMES = 3
_ONGOING = 3  # readings with a rise


class LoopWatch:
    def __init__(self, first: Sample, window: float) -> None:
        self.spells = SpellCounter()
        self.in_a_row = 0  # returns since the last acknowledgement or long pause
        self._window, self._at = window, first.at
        self._returns = self._others = 0.0  # recent numbers, in which older ones weigh less
        self._floor = first.length  # its least length since messages began to come back
        self._share_at_floor = 0.0
        self._peak = 0  # and its greatest
        self._empty_at = self._cleared_at = -math.inf
        self._has_returns = self._began_empty = False  # since it was last empty
        self._times_cleared = 0
        # Deliveries never answered: the fewest ever, during a loop, and since it ended.
        self._fewest = self._fewest_during = self._fewest_after = first.counts.held_or_rejected
        self._ended_at: float | None = None
        self._is_looping = False

    def note(
        self, sample: Sample, rise: Counts, rejected: int, is_excused: bool, now: float
    ) -> int:
        """Returns how many have stopped looping with no sign that they were acknowledged.

        `is_excused`: something else explains redeliveries, such as a look or a deploy.
        """
        at, length = sample.at, sample.length
        weight, self._at = math.exp((self._at - at) / _MEMORY_SECONDS), at
        # A message that is redelivered and then acknowledged has not come back again.
        returns = 0 if is_excused else max(0, min(rise.redelivered, rise.unacked + 1))
        was_quiet = self._returns < 0.2
        self._returns = weight * self._returns + returns
        self._others = weight * self._others + rise.acked + rise.auto_acked + rejected
        self.in_a_row = returns + (0 if rise.acked or was_quiet else self.in_a_row)
        if length < self._floor or was_quiet:
            self._floor, self._share_at_floor = length, 0
        self._peak = length if was_quiet or not length else max(self._peak, length)
        self._share_at_floor = 0.8 * self._share_at_floor + 0.2 * (length == self._floor > 0)
        if not length:
            self._note_empty(at)
        elif returns:
            if not self._has_returns:
                self._has_returns, self._began_empty = True, at - self._empty_at < self._window / 4
            if self._looks_like_loop(sample):
                self.spells.note(returns, at, now, self._window)
        return self._unaccounted(sample)

    def _note_empty(self, at: float) -> None:
        self.spells.end()
        if self._has_returns:
            is_again = at - self._cleared_at < _FLAKY_SECONDS
            self._times_cleared, self._cleared_at = self._times_cleared * is_again + 1, at
        self._empty_at, self._has_returns = at, False

    def _looks_like_loop(self, sample: Sample) -> bool:
        returns, others = self._returns, self._others
        spell = self.spells.current(sample.at)
        if returns >= 1.5 * others or (spell and spell.seconds >= 0.8 * self._window):
            return True
        if self._share_at_floor >= 0.3 and (self._floor <= _FEW or returns >= others / 2):
            return True  # the same few stay, while all the others pass
        # One that is slow to fail holds the others up, and comes round once in each prefetch.
        is_flaky = (
            self._times_cleared >= _FLAKY_TIMES and sample.at - self._cleared_at < _FLAKY_SECONDS
        )
        is_draining = sample.ready > 0 and sample.length < 0.8 * self._peak
        is_burden = sample.ready > 0 or 4 * returns >= others
        comes_round = is_burden and 2 * returns * max(1, sample.held) >= others
        return (self._began_empty or comes_round) and not (is_flaky or is_draining)

    def _unaccounted(self, sample: Sample) -> int:
        """One rejection is too few for any balance, so here it takes proof that there was none."""
        unanswered, spell = sample.counts.held_or_rejected, self.spells.current(sample.at)
        if spell and spell.times >= _ONGOING:
            fewest = self._fewest_during if self._is_looping else unanswered
            self._fewest_during, self._is_looping = min(fewest, unanswered), True
            self._ended_at = None
        elif self._is_looping:
            self._is_looping, self._ended_at, self._fewest_after = False, sample.at, unanswered
        if self._ended_at is None:
            self._fewest = min(self._fewest, unanswered)
            return 0
        self._fewest_after = min(self._fewest_after, unanswered)
        if sample.at - self._ended_at < LATE_SECONDS:
            return 0
        self._ended_at = None
        after = self._fewest_after
        return int(after >= self._fewest_during or after > self._fewest)
