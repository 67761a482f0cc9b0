"""A count over time, for setting evidence that comes late against how things stood then."""

from collections import deque
from itertools import takewhile

from dashboard.model.clock import monotonic

_KEPT_SECONDS = 3600


class Timeline:
    def __init__(self) -> None:
        self._counts: deque[tuple[float, int]] = deque()  # each change, and when; it starts at 0

    @property
    def now(self) -> int:
        return self._counts[-1][1] if self._counts else 0

    def note(self, count: int) -> None:
        counts, now = self._counts, monotonic()
        if count != self.now:
            counts.append((now, count))
        while len(counts) > 1 and counts[1][0] < now - _KEPT_SECONDS:
            counts.popleft()

    def raise_to(self, count: int) -> None:
        self.note(max(count, self.now))

    def at(self, moment: float) -> int:
        """`moment`: by the monotonic clock."""
        return next((count for then, count in reversed(self._counts) if then <= moment), 0)

    def least_between(self, start: float, end: float) -> int:
        later = takewhile(lambda each: each[0] > start, reversed(self._counts))
        return min([self.at(start), *(count for then, count in later if then <= end)])

    def ago(self, seconds: float) -> int:
        """The count so long ago, or the present one if it has fallen since."""
        return min(self.now, self.at(monotonic() - seconds))
