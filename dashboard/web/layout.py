"""Boxes and arrows for some routes, in columns from left to right."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from dashboard.model.routing import Route, Stop
from dashboard.model.snapshot import Snapshot
from dashboard.model.wording import duration
from dashboard.web.listing import Row

WIDTH, HEIGHT = 168, 46
_COLUMN, _LINE, _MARGIN = WIDTH + 112, HEIGHT + 20, 4
_LOOP = 30  # how far below the boxes an arrow goes back


class Box(Struct):
    stop: Stop
    row: Row | None
    x: int
    y: int
    is_focus: bool


class Arrow(Struct):
    path: str
    via: str
    labels: list[str]
    x: float  # of the labels
    y: float


class Drawing(Struct):
    broker: str
    scope: str
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]
    left_out: int  # queues


def lay_out(
    snapshot: Snapshot,
    stops: Sequence[Stop],
    routes: Sequence[Route],
    focus: str | None,
    left_out: int,
) -> Drawing:
    stops = sorted(stops, key=lambda stop: (stop.kind != "exchange", stop.name))
    links: dict[tuple[str, str], list[Route]] = defaultdict(list)
    for route in routes:
        links[route.source.id, route.target.id].append(route)
    columns = _columns([stop.id for stop in stops], list(links))
    boxes: dict[str, Box] = {}
    for column in range(max(columns.values()) + 1):

        def height_of_feeders(stop: Stop) -> float:
            heights = [boxes[a].y for a, b in links if b == stop.id and a in boxes]
            return sum(heights) / len(heights) if heights else 0

        y = _MARGIN - _LINE
        for stop in sorted((s for s in stops if columns[s.id] == column), key=height_of_feeders):
            y = max(y + _LINE, int(height_of_feeders(stop)))
            row = Row(queue, snapshot) if (queue := snapshot.queues.get(stop.id)) else None
            boxes[stop.id] = Box(stop, row, _MARGIN + column * _COLUMN, y, stop.id == focus)
    bottom = max(box.y for box in boxes.values()) + HEIGHT
    arrows = [_arrow(boxes[a], boxes[b], each, bottom) for (a, b), each in links.items()]
    loops = any(boxes[b].x <= boxes[a].x for a, b in links)
    width = max(box.x for box in boxes.values()) + WIDTH + _MARGIN
    height = bottom + _MARGIN + (_LOOP if loops else 0)
    scope = routes[0].scope if routes else ""
    return Drawing(snapshot.name, scope, width, height, list(boxes.values()), arrows, left_out)


def _columns(ids: list[str], links: list[tuple[str, str]]) -> dict[str, int]:
    """Each stop is right of all that feed it, except along the link that closes a loop."""
    order: list[str] = []
    visited: set[str] = set()

    def visit(stop_id: str) -> None:
        if stop_id not in visited:
            visited.add(stop_id)
            for target in (b for a, b in links if a == stop_id):
                visit(target)
            order.insert(0, stop_id)

    fed = {b for _, b in links}
    for stop_id in sorted(ids, key=fed.__contains__):
        visit(stop_id)
    columns: dict[str, int] = {}
    for stop_id in order:
        columns[stop_id] = (
            max([-1, *(columns[a] for a, b in links if b == stop_id and a in columns)]) + 1
        )
    for stop_id in set(ids) - fed:  # nothing holds these back, so they move up to what they feed
        columns[stop_id] = min((columns[b] - 1 for a, b in links if a == stop_id), default=0)
    return columns


def _arrow(start: Box, end: Box, routes: list[Route], bottom: int) -> Arrow:
    first = routes[0]
    keys = [route.key for route in routes if route.key]
    how = {"dead-letter": "dead letters", "alternate": "unroutable", "failure": "failures"}.get(
        first.via
    )
    how = f"after {duration(first.ttl_ms / 1000)}" if first.ttl_ms is not None else how
    key = keys[0] + (f" +{len(keys) - 1}" if len(keys) > 1 else "") if keys else None
    labels = [each for each in (how, key) if each]
    if end.x <= start.x:
        x1, x2, low = start.x + WIDTH // 2, end.x + WIDTH // 2, bottom + _LOOP - 6
        path = f"M{x1} {start.y + HEIGHT}V{low}H{x2}V{end.y + HEIGHT + 2}"
        return Arrow(path, first.via, [" · ".join(labels)], (x1 + x2) / 2, low - 5)
    x1, y1, x2, y2 = start.x + WIDTH, start.y + HEIGHT // 2, end.x - 2, end.y + HEIGHT // 2
    # A label belongs to the queue's end of the arrow, where arrows do not bunch together.
    at_start = start.stop.kind == "queue"
    bend = x2 - 28 if at_start else x1 + 28
    if at_start:
        path = f"M{x1} {y1}H{bend - 12}C{x2 - 14} {y1} {bend} {y2} {x2 - 6} {y2}H{x2}"
    else:
        path = f"M{x1} {y1}C{bend} {y1} {x1 + 8} {y2} {bend + 8} {y2}H{x2}"
    return Arrow(
        path, first.via, labels, x1 + 48 if at_start else x2 - 46, (y1 if at_start else y2) - 6
    )
