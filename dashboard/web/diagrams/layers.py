"""Puts boxes in columns, and orders each column so that few arrows cross.

An arrow is a chain of hops, each from one column to the next. Where it passes a column it has a
slot of its own there, so it never runs through a box. An arrow that goes back is laid out as if it
went forward, between ports above its two boxes.
"""

from collections import defaultdict
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from typing import NamedTuple

from msgspec import Struct

from dashboard.web.diagrams.route_boxes import Arrow, Box

_SWEEPS = 4


class Slot(Struct, eq=False):
    column: int
    box: Box | None = None  # None: arrows pass here
    is_back: bool = False  # those that pass go back


class Port(NamedTuple):
    slot: Slot
    is_above: bool = False

    @property
    def is_on_way_back(self) -> bool:
        return self.is_above or self.slot.is_back


class Hop(NamedTuple):
    left: Port
    right: Port
    labelled: Arrow | None  # the arrow whose label it carries


class Layers:
    def __init__(self, boxes: list[Box], arrows: list[Arrow]) -> None:
        self.slots = {box: Slot(at, box) for box, at in _columns(boxes, arrows).items()}
        self._passes: dict[object, Slot] = {}
        self.chains = {arrow: self._chain(arrow) for arrow in arrows}
        count = max(slot.column for slot in self.slots.values()) + 1
        self.columns: list[list[Slot]] = [[] for _ in range(count)]
        self.gaps: list[list[Hop]] = [[] for _ in range(count - 1)]
        self.before: dict[Slot, list[Hop]] = defaultdict(list)
        self.after: dict[Slot, list[Hop]] = defaultdict(list)
        for hop in dict.fromkeys(hop for chain in self.chains.values() for hop in chain):
            self.gaps[hop.left.slot.column].append(hop)
            self.after[hop.left.slot].append(hop)
            self.before[hop.right.slot].append(hop)
        for slot in (*(self.slots[box] for box in boxes), *self._passes.values()):
            self.columns[slot.column].append(slot)
        self.crossings, self.columns = self._untangle()

    def _chain(self, arrow: Arrow) -> list[Hop]:
        ends = self.slots[arrow.source], self.slots[arrow.target]
        left, right = ends[::-1] if arrow.is_back else ends
        # Arrows with a common end run together, and have their labels where they part.
        label_at_right = (arrow.route.via == "binding") != arrow.is_back
        bundle = left if label_at_right else right, label_at_right, arrow.is_back
        passes = (
            self._passes.setdefault(
                (bundle, arrow.route.certain, column), Slot(column, None, arrow.is_back)
            )
            for column in range(left.column + 1, right.column)
        )
        ports = [Port(left, arrow.is_back), *map(Port, passes), Port(right, arrow.is_back)]
        labelled = len(ports) - 2 if label_at_right else 0
        return [
            Hop(start, end, arrow if index == labelled else None)
            for index, (start, end) in enumerate(pairwise(ports))
        ]

    def _untangle(self) -> tuple[int, list[list[Slot]]]:
        """Sorts each column by where its neighbours are, and gives the best order that it meets."""
        tried = []
        for sweep in range(_SWEEPS + 1):
            rightward = sweep % 2 == 0
            for column in self.columns[1:] if rightward else self.columns[-2::-1]:
                self._sort(column, rightward)
            tried.append((self._crossings(), [list(column) for column in self.columns]))
            if tried[-1][0] == 0:
                break
        return min(tried, key=lambda each: each[0])

    def _sort(self, column: list[Slot], rightward: bool) -> None:
        wanted = {}
        for slot in column:
            hops = self.before[slot] if rightward else self.after[slot]
            if ranks := [self._rank(hop.left if rightward else hop.right) for hop in hops]:
                wanted[slot] = sum(ranks) / len(ranks)
        ordered = iter(sorted(wanted, key=wanted.__getitem__))
        column[:] = [next(ordered) if slot in wanted else slot for slot in column]

    def _rank(self, port: Port) -> float:
        return self.columns[port.slot.column].index(port.slot) - 0.4 * port.is_above

    def _crossings(self) -> int:
        ranks = ([(self._rank(h.left), self._rank(h.right)) for h in hops] for hops in self.gaps)
        pairs = (pair for gap in ranks for pair in combinations(gap, 2))
        return sum((a[0] - b[0]) * (a[1] - b[1]) < 0 for a, b in pairs)


def _columns(boxes: list[Box], arrows: list[Arrow]) -> dict[Box, int]:
    """Each box is right of all that feed it, except along an arrow that goes back."""
    feeders: dict[Box, list[Box]] = {box: [] for box in boxes}
    fed: dict[Box, list[Box]] = defaultdict(list)
    for arrow in arrows:
        left, right = (
            (arrow.target, arrow.source) if arrow.is_back else (arrow.source, arrow.target)
        )
        feeders[right].append(left)
        fed[left].append(right)
    order = list(TopologicalSorter(feeders).static_order())
    columns: dict[Box, int] = {}
    for box in order:
        columns[box] = max((columns[each] + 1 for each in feeders[box]), default=0)
    for box in reversed(order):
        if len(fed[box]) > len(feeders[box]):  # its arrows are shorter if it moves right
            columns[box] = min(columns[each] for each in fed[box]) - 1
    return columns
