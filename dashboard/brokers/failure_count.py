"""Telling our messages' failures from other people's, where all that we have is a count."""

from math import sqrt

from dashboard.model.clock import monotonic

_LEARNING_SECONDS = 2.5  # without our messages, to learn the usual rate


class FailureCount:
    """Compares a count's rise while our messages were in the queue with its rise at other times."""

    def __init__(self) -> None:
        self.with_ours = 0  # so at most this many of the failures were ours
        self._without_ours = 0
        self._seconds_with = self._seconds_without = 0.0
        self._at = monotonic()

    def note(self, count: int, at: float, *, with_ours: bool) -> None:
        """`with_ours`: some of ours may have been in the queue since the last call."""
        rise, seconds, self._at = count - self.with_ours - self._without_ours, at - self._at, at
        if with_ours:
            self.with_ours += rise
            self._seconds_with += seconds
        else:
            self._without_ours += rise
            self._seconds_without += seconds

    @property
    def can_compare(self) -> bool:
        """Whether the usual rate is known by now, or there is no rise to compare with it."""
        return self.with_ours <= 0 or self._seconds_without >= _LEARNING_SECONDS

    @property
    def rose_only_with_ours(self) -> bool:
        return self._seconds_without >= _LEARNING_SECONDS and self._without_ours <= 0

    def rose_by_about(self, count: int) -> bool | None:
        """Whether about this many came with ours, and hardly any after. None: too early to say."""
        usual = self._without_ours * self._seconds_with / max(self._seconds_without, 0.1)
        if self.with_ours - 2 * usual < 0.8 * count or count < 3:
            return False
        return True if self._seconds_without >= min(10, max(1, self._seconds_with)) else None

    def above_usual(self, usual_rate: float, *, learn: bool = True) -> int:
        """How many more came with ours than the usual rate and its random scatter explain.

        `learn`: go by the rate that was seen without our messages, if that is the higher.
        """
        if learn and self._without_ours > 2 and self._seconds_without >= _LEARNING_SECONDS:
            usual_rate = max(usual_rate, self._without_ours / self._seconds_without)
        usual = usual_rate * self._seconds_with
        return max(0, int(self.with_ours - usual - (1 + 2 * sqrt(usual) if usual_rate else 0)))
