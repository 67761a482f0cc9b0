"""How long a list's oldest element has waited, told from when each was first seen."""

from collections import deque
from typing import NamedTuple

_PRECISION = 30  # arrivals are merged where that makes an age too short by a thirtieth at most
_FEW_MARKS = 64


class Head(NamedTuple):
    """An element that has long been next in line. It is stored, so a restart keeps its age."""

    digest: int
    there_by: float


class Arrival(NamedTuple):
    total: int  # how many elements had come, counting these
    at: float
    is_exact: bool  # to within a poll. Otherwise they may have come any time before


class Arrivals:
    """Elements leave in the order that they came, unless the head is seen to stay."""

    def __init__(self) -> None:
        self.oldest: Arrival | None = None
        self._marks: deque[Arrival] = deque()
        self._total = 0
        self._most_marks = _FEW_MARKS

    def restart(self, length: int, at: float, *, is_exact: bool) -> None:
        self._total = length
        self._marks = deque([Arrival(length, at, is_exact)] if length else ())
        self.oldest = self._marks[0] if length else None

    def advance(
        self, added: int, length: int, now: float, *, is_exact: bool, has_same_head: bool
    ) -> None:
        if added:
            self._total += added
            self._marks.append(Arrival(self._total, now, is_exact))
        marks = self._marks
        while len(marks) > 1 and marks[0].total <= self._total - length:
            marks.popleft()
        if len(marks) > self._most_marks:
            self._thin(now)
        if not has_same_head:
            self.oldest = marks[0]

    def _thin(self, now: float) -> None:
        first, *rest = self._marks
        kept = [rest.pop()]
        for mark in reversed(rest):
            if kept[-1].at - mark.at >= (now - mark.at) / _PRECISION or not mark.is_exact:
                kept.append(mark)
        self._marks = deque([first, *reversed(kept)])
        self._most_marks = max(_FEW_MARKS, len(kept) * 3 // 2)
