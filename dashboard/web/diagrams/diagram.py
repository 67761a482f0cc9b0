"""Which routes to draw together. A large topology is drawn in parts, each with whole paths."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from flask import current_app
from msgspec import Struct
from msgspec.structs import replace

from dashboard.model.queue import Queue
from dashboard.model.routing import PathChange
from dashboard.model.snapshot import Snapshot
from dashboard.web.diagrams.layout import Picture, lay_out
from dashboard.web.diagrams.outline import Step, outline
from dashboard.web.diagrams.route_boxes import Contents, KeyList
from dashboard.web.diagrams.route_graph import RouteGraph
from dashboard.web.panels import cached


class Limits(NamedTuple):
    """What one diagram holds. The paths of its first stop are drawn even if they need more."""

    boxes: int = 24
    arrows: int = 28
    alike: int = 24  # stops in one box
    stops: int = 72


BRIEF, FULL = Limits(), Limits(alike=300, stops=900)
_BESIDE_A_QUEUE = 4  # stops in one box, on a queue's page


class Drawing(Struct):
    broker: str
    scope: str
    title: str
    stop_id: str  # any one of its stops, by which the whole topology is found
    is_stale: bool
    picture: Picture
    outline: list[Step]
    key_lists: list[KeyList]
    left_out: int = 0  # stops that were asked for and have no box here


class Cluster(Struct):
    """A topology: the stops that routes connect."""

    graph: RouteGraph
    stops: list[str]
    wanted: list[str]  # in the order in which they get a place
    matches: set[str]
    words: Sequence[str]

    @property
    def title(self) -> str:
        """The name of the exchange that branches most, or else of the first queue."""
        graph = self.graph

        def branches(exchange: str) -> tuple[int, int]:
            return len(set(map(graph.group, graph.targets(exchange)))), len(graph.targets(exchange))

        return graph.stops[
            max(graph.exchanges(self.stops), key=branches, default=self.stops[0])
        ].name

    def parts(self, limits: Limits) -> Iterator[list[str]]:
        """The stops of each diagram that it takes to show all that are wanted."""
        graph, waiting = self.graph, self.wanted
        shown_in: dict[str, _Part] = {}
        while waiting:
            part, crowded_out = _Part(graph, limits), []
            for stop_id in waiting:
                earlier = shown_in.get(stop_id)
                if earlier and graph.stops[stop_id].kind != "queue":
                    continue
                if not (earlier or part.has_room_beside(stop_id)):
                    crowded_out.append(stop_id)
                    continue
                paths = graph.paths(stop_id)
                if earlier and earlier.has_boxes_for(paths):
                    continue
                if not (part.has_room_beside(stop_id) and part.add(paths)):
                    yield list(part.stops)
                    part = _Part(graph, limits)
                    part.add(paths)
                shown_in.update((each, part) for each in paths if each in part.stops)
            if part.stops:
                yield list(part.stops)
            waiting = crowded_out

    def draw(self, part: list[str] | None = None) -> Drawing:
        """One part; by default the first, with a count of what it leaves out."""
        shown = part or next(self.parts(BRIEF))
        rank = {stop_id: index for index, stop_id in enumerate(self.wanted)}
        shown = sorted(shown, key=lambda each: rank.get(each, len(rank)))
        matches = self.matches.intersection(shown)
        stand_out = matches if 2 * len(matches) <= len(shown) else set()
        drawing = _draw(self.graph, shown, self.title, stand_out, self.words)
        if part is None:
            boxes = set(map(self.graph.group, shown))
            drawing.left_out = sum(self.graph.group(each) not in boxes for each in self.wanted)
        return drawing


class _Part:
    def __init__(self, graph: RouteGraph, limits: Limits) -> None:
        self._graph, self._limits = graph, limits
        self.stops: dict[str, None] = {}
        self._boxes: Counter[str] = Counter()  # how many stops each has
        self._arrows = 0

    def has_room_beside(self, stop_id: str) -> bool:
        return stop_id in self.stops or self._boxes[self._graph.group(stop_id)] < self._limits.alike

    def has_boxes_for(self, stop_ids: list[str]) -> bool:
        return all(self._graph.group(each) in self._boxes for each in stop_ids)

    def add(self, stop_ids: list[str]) -> bool:
        """Adds nothing if they would make the diagram too large."""
        graph, limits = self._graph, self._limits
        new = [each for each in dict.fromkeys(stop_ids) if each not in self.stops]
        boxes, arrows = list(self._boxes), self._arrows
        for box in dict.fromkeys(map(graph.group, new)):
            if box not in self._boxes:
                targets, sources = graph.targets(box), graph.sources(box)
                arrows += sum((each in targets) + (each in sources) for each in boxes)
                boxes.append(box)
        is_full = len(self.stops) >= limits.stops
        if self.stops and (is_full or len(boxes) > limits.boxes or arrows > limits.arrows):
            return False
        self._arrows = arrows
        for stop_id in new:
            if self.has_room_beside(stop_id):
                self.stops[stop_id] = None
                self._boxes[graph.group(stop_id)] += 1
        return True


def clusters(
    snapshot: Snapshot, words: Sequence[str], first: Mapping[str, int] | None = None
) -> Iterator[Cluster]:
    """The topologies that match. `first` ranks the queues that get a place before any others."""
    graph, ranks = _graph_of(snapshot), first or {}
    for stops in graph.components:
        matches = [each for each in stops if _matches(graph, each, words)] if words else []
        queues = (snapshot.queues.get(each) for each in stops)
        if matches or (not words and any(q and q.role != "bookkeeping" for q in queues)):
            wanted = _with_neighbours(graph, matches) if words else stops
            whole = " ".join(words)
            exact = [each for each in matches if graph.stops[each].name.casefold() == whole]
            urgent = sorted((each for each in wanted if each in ranks), key=ranks.__getitem__)
            wanted = list(dict.fromkeys((*exact, *urgent, *_box_by_box(graph, wanted))))
            yield Cluster(graph, stops, wanted, set(matches), words)


def neighbourhood(snapshot: Snapshot, queue: Queue) -> Drawing | None:
    graph = _graph_of(snapshot)
    if queue.id not in graph.stops:
        return None
    part = _Part(graph, Limits(alike=_BESIDE_A_QUEUE))
    part.add(graph.paths(queue.id))
    drawing = _draw(graph, list(part.stops), queue.name, {queue.id}, ())
    boxes = set(map(graph.group, part.stops))
    neighbours = {*graph.sources(queue.id), *graph.next_queues(queue.id), *graph.feeders(queue.id)}
    drawing.left_out = sum(graph.group(each) not in boxes for each in neighbours)
    return drawing


def before_and_after(snapshot: Snapshot, change: PathChange) -> dict[str, Drawing]:
    """By their headings. Stops that the change brings onto the path stand out."""
    old = {stop.id for route in change.before for stop in (route.source, route.target)}
    drawings = {}
    for heading, routes in (("Now", change.before), ("Afterwards", change.after)):
        # Today's findings say nothing of the path afterwards.
        graph = RouteGraph(replace(snapshot, routes=routes, findings_by_queue={}, incidents=()))
        new = {id_ for id_, stop in graph.stops.items() if stop.kind != "nowhere"} - old
        title = f"{routes[0].source.name}, {heading.lower()}"
        drawings[heading] = _draw(graph, list(graph.stops), title, new, ())
    return drawings


def _box_by_box(graph: RouteGraph, stop_ids: list[str]) -> Iterator[str]:
    """Stops that share a box follow the first of them, so that no part splits a small box."""
    boxes: dict[str, list[str]] = defaultdict(list)
    for each in stop_ids:
        boxes[graph.group(each)].append(each)
    return chain.from_iterable(boxes.values())


def _matches(graph: RouteGraph, stop_id: str, words: Sequence[str]) -> bool:
    """Each word is in its name, or in the key of one binding to it."""
    name = graph.stops[stop_id].name.casefold()
    missing = [word for word in words if word not in name]
    routes = chain.from_iterable(graph.sources(stop_id).values())
    keys = (route.key.casefold() for route in routes if route.via == "binding")
    return not missing or any(all(word in key for word in missing) for key in keys)


def _with_neighbours(graph: RouteGraph, matches: list[str]) -> list[str]:
    """The matches, what a matching exchange feeds, and every exchange that feeds a match."""
    exchanges = (each for each in matches if graph.stops[each].kind == "exchange")
    queues = [each for each in matches if graph.stops[each].kind == "queue"]
    fed = sorted(
        chain.from_iterable(map(graph.targets, exchanges)), key=lambda each: graph.stops[each].name
    )
    feeding = graph.exchanges(chain.from_iterable(map(graph.sources, queues)))
    return [*queues, *fed, *matches, *feeding]


def _draw(
    graph: RouteGraph, shown: list[str], title: str, focus: set[str], words: Sequence[str]
) -> Drawing:
    contents, snapshot = Contents(graph, shown, focus, words), graph.snapshot
    picture = lay_out(contents.boxes, contents.arrows)
    return Drawing(
        broker=snapshot.name,
        scope=graph.scopes[shown[0]],
        title=title,
        stop_id=shown[0],
        is_stale=snapshot.stale,
        picture=picture,
        outline=outline([shape.box for shape in picture.boxes], contents.arrows),
        key_lists=contents.key_lists,
    )


def _graph_of(snapshot: Snapshot) -> RouteGraph:
    """Routes seldom change, so a broker's graph is built again only when they do."""

    def current() -> RouteGraph:
        latest: dict[str, RouteGraph] = current_app.extensions.setdefault("route graphs", {})
        last = latest.get(snapshot.name)
        if last and last.snapshot.routes == snapshot.routes:
            graph = last.with_figures_of(snapshot)
        else:
            graph = RouteGraph(snapshot)
        if snapshot.routes:
            latest[snapshot.name] = graph
        return graph

    return cached(("routes", snapshot.name), current)
