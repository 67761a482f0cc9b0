"""Telling our messages' failures from other people's, where all that we have is a count."""

from math import sqrt

_USUAL_SECONDS = 2.5  # without our messages, to learn the usual rate


class Surplus:
    """How much more a count rose while our messages were in the queue than it does otherwise."""

    def __init__(self, at: float) -> None:
        self.during = 0  # an upper bound on how many were ours
        self._during_seconds = self._outside_seconds = 0.0
        self._outside = self._count = 0
        self._at = at

    def note(self, count: int, at: float, *, with_ours: bool) -> None:
        """`with_ours`: some of ours may have been in the queue since the last call."""
        rise, seconds, self._count, self._at = count - self._count, at - self._at, count, at
        if with_ours:
            self.during, self._during_seconds = self.during + rise, self._during_seconds + seconds
        else:
            self._outside += rise
            self._outside_seconds += seconds

    @property
    def is_judged(self) -> bool:
        return self.during <= 0 or self._outside_seconds >= _USUAL_SECONDS

    def is_alone(self, count: int) -> bool | None:
        """Whether about this many came with ours, and hardly any after. None: too early to say."""
        usual = self._outside * self._during_seconds / max(self._outside_seconds, 0.1)
        if self.during - 2 * usual < 0.8 * count or count < 3:
            return False
        return True if self._outside_seconds >= min(10, max(1, self._during_seconds)) else None

    @property
    def is_still_otherwise(self) -> bool:
        return self._outside_seconds >= _USUAL_SECONDS and self._outside <= 0

    def beyond(self, usual_rate: float, *, learn: bool = True) -> int:
        """`learn`: also go by the rate that was seen without our messages."""
        if learn and self._outside > 2 and self._outside_seconds >= _USUAL_SECONDS:
            usual_rate = max(usual_rate, self._outside / self._outside_seconds)
        usual = usual_rate * self._during_seconds
        return max(0, int(self.during - usual - (1 + 2 * sqrt(usual) if usual_rate else 0)))
