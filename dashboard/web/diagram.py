"""Which routes to draw together. Of a large graph only the parts that matter most are drawn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from dashboard.model.queue import Queue
from dashboard.model.routing import Route, Stop
from dashboard.model.snapshot import Snapshot
from dashboard.web.layout import Drawing, lay_out
from dashboard.web.listing import Row
from dashboard.web.panels import cached

_WHOLE = 16  # stops
_FOCUSED = 8  # queues
_BRANCHES = 4


class _RouteGraph:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.stops: dict[str, Stop] = {}
        self.leaving: dict[str, list[Route]] = defaultdict(list)
        self.arriving: dict[str, list[Route]] = defaultdict(list)
        for route in snapshot.routes:
            self.stops[route.source.id], self.stops[route.target.id] = route.source, route.target
            self.leaving[route.source.id].append(route)
            self.arriving[route.target.id].append(route)

    def connected(self) -> Iterator[list[Stop]]:
        unseen = dict.fromkeys(self.stops)
        while unseen:
            found = [unseen.popitem()[0]]
            for stop_id in found:
                for route in (*self.leaving.get(stop_id, ()), *self.arriving.get(stop_id, ())):
                    for end in {route.source.id, route.target.id}:
                        if end in unseen:
                            del unseen[end]
                            found.append(end)
            yield [self.stops[each] for each in found]

    def around(self, stop_id: str) -> set[str]:
        """Two steps back, and the way of its dead letters."""
        near = {stop_id}
        for route in self.arriving.get(stop_id, [])[:_BRANCHES]:
            feeding = self.arriving.get(route.source.id, []) if route.source.kind != "queue" else []
            near |= {
                route.source.id,
                *(r.source.id for r in feeding if self._may_reach(r, stop_id)),
            }
        near = set(sorted(near - {stop_id})[: 2 * _BRANCHES]) | {stop_id}
        near |= {route.source.id for route in self.arriving.get(stop_id, [])[:_BRANCHES]}
        near |= {route.target.id for route in self.leaving.get(stop_id, [])[:_BRANCHES]}
        queue = self.snapshot.queues.get(stop_id)
        reached = queue.policy.dead_letter_queues[:_BRANCHES] if queue and queue.policy else ()
        return near | (set(reached) & self.stops.keys())

    def urgency(self, stop: Stop) -> tuple[bool, str]:
        queue = self.snapshot.queues.get(stop.id)
        return not (queue and Row(queue, self.snapshot).alarm), stop.name

    def draw(self, shown: set[str], focus: str | None = None, left_out: int = 0) -> Drawing:
        routes = [
            r for each in sorted(shown) for r in self.leaving.get(each, ()) if r.target.id in shown
        ]
        return lay_out(self.snapshot, [self.stops[each] for each in shown], routes, focus, left_out)

    def _may_reach(self, route: Route, stop_id: str) -> bool:
        queue = self.snapshot.queues.get(route.source.id)
        return not (queue and queue.policy) or stop_id in queue.policy.dead_letter_queues


class Cluster(Struct):
    graph: _RouteGraph
    stops: list[Stop]
    wanted: list[Stop]  # most urgent first

    @property
    def rank(self) -> tuple[bool, str]:
        return self.graph.urgency(self.wanted[0])

    def draw(self) -> Drawing:
        if len(self.stops) <= _WHOLE:
            return self.graph.draw({stop.id for stop in self.stops})
        shown: set[str] = set()
        for stop in self.wanted[:_FOCUSED]:
            if len(shown) < _WHOLE:
                shown |= self.graph.around(stop.id)
        left_out = sum(stop.kind == "queue" and stop.id not in shown for stop in self.stops)
        return self.graph.draw(shown, left_out=left_out)


def clusters(snapshot: Snapshot, words: Sequence[str]) -> Iterator[Cluster]:
    graph = _graph_of(snapshot)
    for stops in graph.connected():
        wanted = [stop for stop in stops if all(word in stop.name.casefold() for word in words)]
        queues = [snapshot.queues.get(stop.id) for stop in stops if stop.kind == "queue"]
        if wanted and (words or any(q and q.role != "bookkeeping" for q in queues)):
            yield Cluster(
                graph, stops, sorted(wanted, key=lambda s: (s.kind != "queue", graph.urgency(s)))
            )


def neighbourhood(snapshot: Snapshot, queue: Queue) -> Drawing | None:
    graph = _graph_of(snapshot)
    return graph.draw(graph.around(queue.id), queue.id) if queue.id in graph.stops else None


def _graph_of(snapshot: Snapshot) -> _RouteGraph:
    return cached(("routes", snapshot.name), lambda: _RouteGraph(snapshot))
