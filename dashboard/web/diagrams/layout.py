"""Gives every box, label and arrow of a diagram its place, from left to right.

Between two columns of boxes is a column of labels. On either side of that, the arrows that share a
box share an upright line, and each such line has a track to itself.
"""

from collections import Counter, defaultdict
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from dashboard.web.diagrams.box_shapes import BoxShape, LabelShape, Wrapping, shape_box, shape_label
from dashboard.web.diagrams.layers import Hop, Layers, Port, Slot
from dashboard.web.diagrams.route_boxes import Arrow, Box, Label

_PAGE_WIDTH = 1164  # within a card, on a wide screen
_STRETCHED_WIDTH = 1250  # worth a slightly smaller text, if it makes a tall box much shorter
_LEAST_SCALE = 0.85  # any smaller and the text is hard to read
_WRAPPINGS = (
    Wrapping(48, 36, 36),
    Wrapping(38, 26, 24),
    Wrapping(25, 20, 18),
    Wrapping(25, 13, 13),
)
_TALL = 6  # a box with more members than this sets them side by side, if there is room
_TANGLED = 6  # crossings
_MARGIN, _PORT, _APART, _LABELS_APART = 8, 24, 18, 6
_STUB, _TRACK, _RADIUS, _HOOK = 12, 10, 7, 30

Point = tuple[int, int]


class ArrowShape(Struct):
    arrow: Arrow
    path: str
    label: LabelShape


class Picture(Struct):
    width: int
    height: int
    boxes: list[BoxShape]
    arrows: list[ArrowShape]

    @property
    def least_width(self) -> int:
        """With less room than this, the outline is shown in its place."""
        return ceil(self.width * _LEAST_SCALE)


def lay_out(boxes: list[Box], arrows: list[Arrow]) -> Picture:
    """Wraps the text no more than it must to fit the page, or to be much shorter."""
    layers = Layers(boxes, arrows)
    fitting: list[Picture] = []
    for wrapping in _WRAPPINGS:
        picture = _Layout(layers, wrapping, {}).picture()
        if picture.width <= _PAGE_WIDTH:
            tallest = max(picture.boxes, key=lambda shape: len(shape.tiles))
            if len(tallest.tiles) <= _TALL:
                return picture
            room = 1 + (_STRETCHED_WIDTH - picture.width) // tallest.width
            columns = min(room, ceil(len(tallest.tiles) / _TALL))
            fitting.append(_Layout(layers, wrapping, {tallest.box: columns}).picture())
    shortest = min((each.height for each in fitting), default=0)
    return next((each for each in fitting if each.height <= 1.4 * shortest), picture)


class _Layout:
    def __init__(self, layers: Layers, wrapping: Wrapping, columns: dict[Box, int]) -> None:
        self._layers = layers
        self._shapes = {
            slot: shape_box(box, wrapping, columns.get(box, 1))
            for box, slot in layers.slots.items()
        }
        hops = [hop for gap in layers.gaps for hop in gap]
        self._labels = {hop: shape_label(self._caption(hop), wrapping) for hop in hops}
        leaving, arriving = Counter(h.left for h in hops), Counter(h.right for h in hops)
        # A label is level with the end of its hop where arrows do not bunch together.
        self._at_left = {
            h
            for h in hops
            if leaving[h.left] == 1 and arriving[h.right] > 1 and not self._names_source(h)
        }
        self._hooked = {port.slot for port in (*leaving, *arriving) if port.is_above}
        tallest = dict.fromkeys((True, False), 0)
        for hop in hops:
            is_back = bool(hop.labelled and hop.labelled.is_back)
            tallest[is_back] = max(tallest[is_back], self._labels[hop].height)
        self._rise = max(_PORT + _APART + 6, sum(tallest.values()) // 2 + _LABELS_APART + 1)
        self._y: dict[Slot, int] = defaultdict(int)  # of each slot's main port
        self._levels: dict[Hop, int] = {}
        self._bends: dict[Hop, tuple[int, int]] = {}  # the x of its two upright lines

    def picture(self) -> Picture:
        columns = self._layers.columns
        # Slots only move down, so arrows that cross would push them on at every round.
        for rightward in (True, *(False, True) * (1 if self._layers.crossings else 3)):
            for column in columns if rightward else columns[::-1]:
                self._stack(column, rightward)
        for gap in self._layers.gaps:
            self._level(gap)
        self._move_into_view()
        x = _MARGIN
        for column, gap in zip(columns, (*self._layers.gaps, []), strict=True):
            shapes = [self._shapes[slot] for slot in column if slot.box]
            for shape in shapes:
                shape.x = x
            x += max((shape.width for shape in shapes), default=0)
            x = self._spread(gap, x) if gap else x
        boxes = [self._shapes[slot] for column in columns for slot in column if slot.box]
        bottoms = (
            *(shape.y + shape.height for shape in boxes),
            *(label.y + label.height for label in self._labels.values()),
            *self._y.values(),
        )
        arrows = [self._arrow(arrow, chain) for arrow, chain in self._layers.chains.items()]
        return Picture(x + _MARGIN, max(bottoms) + _MARGIN + 2, boxes, arrows)

    def _caption(self, hop: Hop) -> Label:
        if (arrow := hop.labelled) is None:
            return Label()
        if not self._names_source(hop):
            return arrow.caption
        return replace(arrow.caption, words=(f"from {arrow.source.title}", *arrow.caption.words))

    def _names_source(self, hop: Hop) -> bool:
        """Where many lines cross, a binding names its exchange, so that none has to be followed."""
        is_binding = hop.labelled is not None and hop.labelled.route.via == "binding"
        return is_binding and self._layers.crossings >= _TANGLED

    def _port_y(self, port: Port) -> int:
        return self._y[port.slot] - self._rise * port.is_above

    def _stack(self, column: list[Slot], rightward: bool) -> None:
        """Moves each slot down, to be level with its first neighbour and clear of the one above."""
        floor = label_floor = -10_000
        for slot in column:
            hops = self._layers.before[slot] if rightward else self._layers.after[slot]
            ends = [(h.right, h.left) if rightward else (h.left, h.right) for h in hops]
            # A way back keeps the height of the box that it leads to, and pulls no box down.
            forward = [pair for pair in ends if not any(each.is_on_way_back for each in pair)]
            ends = forward or (ends if rightward else [])
            levels = [self._port_y(other) + self._rise * own.is_above for own, other in ends]
            level = min(levels, default=self._y.get(slot, 0))
            shape = self._shapes.get(slot)
            above = self._rise + _APART // 2 if slot in self._hooked else _PORT if shape else 0
            own_labels = [h for h in self._layers.before[slot] if h not in self._at_left]
            heights = [self._labels[h].height for h in own_labels if not h.right.is_above]
            hooks = [self._labels[h].height for h in own_labels if h.right.is_above]
            first = self._rise + hooks[0] // 2 if hooks else heights[0] // 2 if heights else 0
            start = self._y.get(slot, level)
            y = self._y[slot] = max(start, level, floor + above, label_floor + first)
            floor = y + (shape.height - _PORT if shape else 0) + _APART
            if heights:
                label_floor = y - heights[0] // 2 + sum(heights) + _LABELS_APART * len(heights)

    def _level(self, gap: list[Hop]) -> None:
        """Gives each hop the height at which it crosses the column of labels."""

        def wanted(hop: Hop) -> tuple[int, int]:
            left, right = self._port_y(hop.left), self._port_y(hop.right)
            return (left, right) if hop in self._at_left else (right, left)

        lefts = {hop.left: self._port_y(hop.left) for hop in gap}
        rights = {hop.right: self._port_y(hop.right) for hop in gap}
        floor = -10_000
        for hop in sorted(gap, key=wanted):
            height = self._labels[hop].height
            y = max(wanted(hop)[0], floor + height // 2)
            # Level with a port that is not its own, it would seem to lead there.
            others = [at for port, at in lefts.items() if port != hop.left]
            others += [at for port, at in rights.items() if port != hop.right]
            if y != lefts[hop.left] or y != rights[hop.right]:
                for at in sorted(others):
                    y = at + 2 * _RADIUS if abs(at - y) < _RADIUS else y
            self._levels[hop] = y
            floor = y - height // 2 + height + _LABELS_APART

    def _move_into_view(self) -> None:
        tops = [y - self._labels[hop].height // 2 for hop, y in self._levels.items()]
        tops += [
            y - (self._rise if s in self._hooked else _PORT) for s, y in self._y.items() if s.box
        ]
        by = _MARGIN - min(*tops, *self._y.values())
        for slot in self._y:
            self._y[slot] += by
        for slot, shape in self._shapes.items():
            shape.y = self._y[slot] - _PORT
        for hop, label in self._labels.items():
            self._levels[hop] += by
            label.y = self._levels[hop] - label.height // 2

    def _spread(self, gap: list[Hop], x: int) -> int:
        """Places a gap's tracks and labels from `x` on, and gives the x of the next column."""
        lefts = self._tracks([(hop.left, self._levels[hop]) for hop in gap])
        rights = self._tracks([(hop.right, self._levels[hop]) for hop in gap])
        width = max(self._labels[hop].width for hop in gap)
        start = x + _STUB + _TRACK * max(lefts.values(), default=0) + 2 * bool(lefts)
        end = start + width + _STUB + 8 + _TRACK * max(rights.values(), default=0)
        for hop in gap:
            self._labels[hop].x = start + (width - self._labels[hop].width) // 2
            left = x + _STUB + _TRACK * (lefts.get(hop.left, 1) - 1)
            self._bends[hop] = left, end - _STUB - 6 - _TRACK * (rights.get(hop.right, 1) - 1)
        return end

    def _tracks(self, ends: list[tuple[Port, int]]) -> dict[Port, int]:
        """For each port that needs an upright line, its track. The nearest to the boxes is 1."""
        spans: dict[Port, list[int]] = defaultdict(list)
        for port, level in ends:
            if level != self._port_y(port):
                spans[port] += level, self._port_y(port)
        tracks: dict[Port, int] = {}
        for port in sorted(spans, key=self._port_y, reverse=True):
            top, bottom = min(spans[port]) - _RADIUS, max(spans[port]) + _RADIUS
            near = (e for e in tracks if min(spans[e]) <= bottom and max(spans[e]) >= top)
            taken = {tracks[each] for each in near}
            tracks[port] = min(set(range(1, len(taken) + 2)) - taken)
        return tracks

    def _arrow(self, arrow: Arrow, chain: list[Hop]) -> ArrowShape:
        first, last = self._shapes[chain[0].left.slot], self._shapes[chain[-1].right.slot]
        start, end = self._port_y(chain[0].left), self._port_y(chain[-1].right)
        right = first.x + first.width
        if arrow.is_back:
            opening = [(right - _HOOK, first.y - 1), (right - _HOOK, start)]
            closing = [(last.x + _HOOK, end), (last.x + _HOOK, last.y)]
        else:
            opening, closing = [(right, start)], [(last.x - 1, end)]
        strokes = [opening]
        label = next(self._labels[hop] for hop in chain if hop.labelled)
        for hop in chain:
            (left_x, right_x), level = self._bends[hop], self._levels[hop]
            if level != self._port_y(hop.left):
                strokes[-1] += (left_x, self._port_y(hop.left)), (left_x, level)
            if hop.labelled and label.lines:
                strokes[-1].append((label.x, level))
                strokes.append([(label.x + label.width, level)])
            if level != self._port_y(hop.right):
                strokes[-1] += (right_x, level), (right_x, self._port_y(hop.right))
        strokes[-1] += closing
        if arrow.is_back:
            strokes = [stroke[::-1] for stroke in reversed(strokes)]
        return ArrowShape(arrow, "".join(map(_rounded, strokes)), label)


def _rounded(points: list[Point]) -> str:
    """An SVG path along level and upright lines, with round corners."""
    path = ["M{} {}".format(*points[0])]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        path.append(
            "L{} {}Q{} {} {} {}".format(*_near(corner, before), *corner, *_near(corner, after))
        )
    return "".join(path) + "L{} {}".format(*points[-1])


def _near(corner: Point, other: Point) -> Point:
    """Where a corner's curve meets the line to another point."""
    dx, dy = (
        max(-_RADIUS, min(_RADIUS, int((b - a) / 2))) for a, b in zip(corner, other, strict=True)
    )
    return corner[0] + dx, corner[1] + dy
