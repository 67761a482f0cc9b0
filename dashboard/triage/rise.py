"""One climb of a backlog, and whether more than chance or a single event explains it."""

import math
from itertools import pairwise

from msgspec import Struct

from dashboard.model.details import Group
from dashboard.model.queue import Queue

# Standard deviations. Queues at 80–95% load seldom wander so far; docs/diagnoses.md has figures.
_BEYOND_CHANCE = 4
_THIRDS = 4  # of a window, through which a steady climb has gone on
_MANY_EACH = 10  # messages for each consumer; fewer may all be being worked on


class Work(Struct, frozen=True, gc=False):
    """What a queue or a group has yet to finish, at one poll."""

    size: int
    gone: int | None  # a counter of those that have left
    consumers: int

    @classmethod
    def of(cls, waiting: int, queue: Queue, group: Group | None) -> "Work":
        if group:
            exits = group.exits
            gone = exits.finished + exits.dropped + exits.unproven if exits else None
            return cls(waiting + group.pending, gone, len(group.consumers))
        figures, framework = queue.figures, queue.framework
        held = 0 if framework and framework.holds_scheduled else figures.in_flight or 0
        return cls(waiting + held, figures.taken_total, figures.consumers or 0)


class Rise:
    """From a low point, for as long as the backlog stays above it and keeps reaching new highs."""

    __slots__ = (
        "_counted",
        "_deepest_dip",
        "_falls_squared",
        "_jumped_at",
        "_largest_jump",
        "_left",
        "_low",
        "_marks",
        "_pause_floor",
        "_takings",
        "began_at",
        "floor",
        "high",
        "high_at",
        "is_established",
        "paused_at",
        "size",
        "takings",
    )

    def __init__(self, began_at: float, floor: int) -> None:
        self.began_at = self.high_at = self._jumped_at = began_at
        self.floor = self.high = self.size = self._pause_floor = floor
        self.paused_at: float | None = None  # from here on it has grown and nothing has left
        self.takings = 0  # polls at which something had left, up to its high
        self.is_established = False  # it has once been shown to be lasting growth
        self._takings = self._left = self._falls_squared = 0
        self._largest_jump = self._deepest_dip = 0
        self._counted: int | None = None  # its size, if a poll since the last `add` gave only that
        self._low = (began_at, floor, 0, 0)  # since the high: when, how low, and the sums by then
        self._marks = [(began_at, floor, 0)]  # a third of a window apart: its high, and `_left`

    def add(self, now: float, before: Work, work: Work) -> None:
        backlog = self.size = work.size
        fall = max(0, before.size - backlog)
        left = None if work.gone is None or before.gone is None else max(0, work.gone - before.gone)
        latest = before.size if self._counted is None else self._counted
        self._falls_squared += max(0, latest - backlog) ** 2
        self._counted = None
        self._left += max(fall, left or 0)
        self._takings += bool(fall or left)
        if (jump := backlog - self._pause_floor) > self._largest_jump:
            self._largest_jump, self._jumped_at = jump, now
        if fall or left != 0:
            self._pause_floor, self.paused_at = backlog, None
        elif self.paused_at is None:
            self.paused_at = now
        if backlog > self.high:
            self.high, self.high_at, self.takings = backlog, now, self._takings
        self._deepest_dip = max(self._deepest_dip, self.high - backlog)
        if self.high_at == now or backlog <= self._low[1]:
            self._low = (now, backlog, self._left, self._falls_squared)

    def note_size(self, size: int) -> None:
        """Between two calls of `add`. Without these falls, a wandering backlog seems to climb."""
        latest = self.size if self._counted is None else self._counted
        self._falls_squared += max(0, latest - size) ** 2
        self._deepest_dip, self._counted = max(self._deepest_dip, self.high - size), size

    def since_high(self, now: float, backlog: int) -> "Rise":
        """The climb that has begun since this one's high."""
        at, low, left, falls_squared = self._low
        if backlog <= low:
            return Rise(now, backlog)
        rise = Rise(at, low)
        rise._left, rise._falls_squared = self._left - left, self._falls_squared - falls_squared
        rise.paused_at, rise._pause_floor = self.paused_at, max(low, self._pause_floor)
        return rise

    def is_beyond_chance(self, seconds: float) -> bool:
        """Leaving out its largest jump, which one burst or one pause of the consumers explains.

        A backlog that only wanders falls as much as it rises, so its falls measure the noise.
        Batches make large falls that are no noise, so it is at most that of Poisson traffic.
        """
        gain = self.high - self.floor
        rest = gain - self._largest_jump
        noise = math.sqrt(2 * min(self._falls_squared, self._left))
        is_mostly_a_jump = 4 * rest < gain and self.high_at - self._jumped_at < seconds
        return not is_mostly_a_jump and rest >= _BEYOND_CHANCE * noise

    def outgrows_dips(self, seconds: float) -> bool:
        """Large batches can hide growth within any one window, but not over several."""
        gain = self.high - self.floor
        is_long = self.high_at - self.began_at >= 2 * seconds
        return is_long and 0 < 2 * self._deepest_dip <= gain

    def mark(self, now: float, seconds: float) -> None:
        if now - self._marks[-1][0] >= seconds / 3:
            self._marks = [*self._marks[-_THIRDS:], (now, self.high, self._left)]

    def climbs_steadily(self, consumers: int) -> bool:
        """For growth that prefetch hides. It must be steep, as more traffic also holds more."""
        if len(marks := self._marks) <= _THIRDS:
            return False
        gains = [after[1] - before[1] for before, after in pairwise(marks)]
        gain, left = sum(gains), marks[-1][2] - marks[0][2]
        return 3 * _THIRDS * min(gains) >= gain >= max(left / 4, _MANY_EACH * max(1, consumers))

    @property
    def rate(self) -> float:
        """Messages a second, lately."""
        at, high, _ = self._marks[0]
        return (self.high - high) / (self.high_at - at) if self.high_at > at else 0

    def goes_on(self, now: float, seconds: float) -> bool:
        """It is established, and has neither stalled nor turned."""
        has_turned = 2 * self.size < self.floor + self.high
        return self.is_established and now - self.high_at < seconds / 2 and not has_turned
