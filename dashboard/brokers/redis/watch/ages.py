"""How long a list's oldest element has waited, told from when each was first seen."""

from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from dashboard.model.details import Side

_PRECISION = 30  # arrivals are merged where that makes an age too short by a thirtieth at most
_FEW_MARKS = 64


class Head(NamedTuple):
    """An element that has long been next in line. It is stored, so a restart keeps its age."""

    digest: int
    there_by: float


class Arrival(Struct, frozen=True, gc=False):
    total: int  # how many elements had come, counting these
    at: float
    is_exact: bool  # to within a poll. Otherwise they may have come any time before


class _End(Struct, frozen=True, gc=False):
    digest: int
    since: float  # when it became the outermost
    arrival: Arrival


class Arrivals:
    """Elements leave in the order that they came, except one that is seen to stay at an end."""

    def __init__(self) -> None:
        self.oldest: Arrival | None = None
        self._marks: list[Arrival] = []
        self._ends: dict[Side, _End] = {}
        self._total = 0
        self._most_marks = _FEW_MARKS

    def restart(self, length: int, at: float, *, is_exact: bool) -> None:
        self._total = length
        self._marks = [Arrival(length, at, is_exact)] if length else []

    def advance(self, added: int, length: int, now: float, *, is_exact: bool) -> None:
        if added:
            self._total += added
            self._marks.append(Arrival(self._total, now, is_exact))
        marks = self._marks
        while len(marks) > 1 and marks[0].total <= self._total - length:
            del marks[0]
        if len(marks) > self._most_marks:
            self._thin(now)

    def note_ends(
        self, digests: dict[Side, tuple[int, ...]], head: Side | None, now: float
    ) -> None:
        """Called after each look, once the counts are in."""
        marks, before, self._ends = self._marks, self._ends, {}
        oldest = marks[0] if marks else None
        for side, pair in digests.items() if oldest else ():
            digest, end = pair[0], before.get(side)
            if end is None or end.digest != digest:
                is_first = side == head or len(marks) == 1
                end = _End(digest, now, marks[0] if is_first else Arrival(0, now, False))
            self._ends[side] = end
            if oldest and end.arrival.at < oldest.at:
                oldest = end.arrival
        self.oldest = oldest

    def recall(self, head: Head, digests: dict[Side, tuple[int, ...]]) -> None:
        for side, (digest, *_) in digests.items():
            if digest == head.digest:
                self._ends[side] = _End(digest, head.there_by, Arrival(0, head.there_by, False))

    def lasting_head(self, since: float) -> Head | None:
        """The oldest element that has been at an end ever since then."""
        ends = [end for end in self._ends.values() if end.since <= since]
        end = min(ends, key=lambda each: each.arrival.at) if ends else None
        return Head(end.digest, end.arrival.at) if end else None

    def _thin(self, now: float) -> None:
        first, *rest = self._marks
        kept = [rest.pop()]
        for older, mark in reversed(list(pairwise([first, *rest]))):
            # A mark may stand for all that came since the one before it.
            if kept[-1].at - older.at >= (now - mark.at) / _PRECISION or not mark.is_exact:
                kept.append(mark)
        self._marks = [first, *reversed(kept)]
        self._most_marks = max(_FEW_MARKS, len(kept) * 3 // 2)
