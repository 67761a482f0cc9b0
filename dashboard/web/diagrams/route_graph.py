"""A broker's routes as a graph: which stops are alike, which are connected, and a stop's paths."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from dashboard.model.names import stable_id
from dashboard.model.routing import Route, Stop
from dashboard.model.snapshot import Snapshot

T = TypeVar("T")
_BRANCHES = 8  # how many ways are followed from one stop
_ALIKE = 24  # and how many stops that would share a box
_QUEUES_ON_A_PATH = 8


def reachable(start: T, following: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """`start` and all that follows from it, nearest first."""
    found, seen = [start], {start}
    for each in found:
        yield each
        for other in following(each):
            if other not in seen:
                seen.add(other)
                found.append(other)


class RouteGraph:
    """Stops are known by their ids. Building it takes time in proportion to the routes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.stops: dict[str, Stop] = {}
        self.scopes: dict[str, str] = {}
        self.leaving: dict[str, dict[str, list[Route]]] = defaultdict(dict)  # by source and target
        self.arriving: dict[str, dict[str, list[Route]]] = defaultdict(dict)
        for route in map(_with_shared_dead_end, snapshot.routes):
            source, target = route.source.id, route.target.id
            if (routes := self.leaving[source].get(target)) is None:
                routes = self.leaving[source][target] = self.arriving[target][source] = []
                self.stops[source], self.stops[target] = route.source, route.target
                self.scopes[source] = self.scopes[target] = route.scope
            routes.append(route)
        self._groups: dict[object, list[str]] = defaultdict(list)
        self._group_of: dict[str, list[str]] = {}
        self._exchanges_before: dict[str, list[str]] = {}
        for stop in sorted(self.stops.values(), key=lambda each: (each.name.casefold(), each.id)):
            group = self._group_of[stop.id] = self._groups[self._signature(stop)]
            group.append(stop.id)

    def with_figures_of(self, snapshot: Snapshot) -> "RouteGraph":
        """This graph for another snapshot that has the same routes."""
        graph = copy(self)
        graph.snapshot = snapshot
        return graph

    def alike(self, stop_id: str) -> list[str]:
        """The stops, by name, that have the same neighbours as this one, and so can share a box."""
        return self._group_of[stop_id]

    def group(self, stop_id: str) -> str:
        return self._group_of[stop_id][0]

    def targets(self, stop_id: str) -> dict[str, list[Route]]:
        return self.leaving.get(stop_id, {})

    def sources(self, stop_id: str) -> dict[str, list[Route]]:
        return self.arriving.get(stop_id, {})

    @cached_property
    def components(self) -> list[list[str]]:
        """Each set of stops that routes connect. Those with the same feeder are side by side."""
        found: list[list[str]] = []
        component_of: dict[str, list[str]] = {}
        for stop_id in sorted(self._group_of, key=self._place):
            if stop_id not in component_of:
                found.append([])
                connected = reachable(stop_id, lambda at: (*self.targets(at), *self.sources(at)))
                component_of |= dict.fromkeys(connected, found[-1])
            component_of[stop_id].append(stop_id)
        return found

    def next_queues(self, queue_id: str) -> list[str]:
        """Where this queue's dead letters and failures can end up."""
        queue = self.snapshot.queues.get(queue_id)
        reached = queue.policy.dead_letter_queues if queue and queue.policy else ()
        direct = (each for each in self.targets(queue_id) if self.stops[each].kind == "queue")
        return [each for each in dict.fromkeys((*direct, *reached)) if each in self.stops]

    def feeders(self, queue_id: str) -> list[str]:
        """The queues whose dead letters and failures can reach this one."""
        return self._feeders.get(queue_id, [])

    def paths(self, stop_id: str) -> list[str]:
        """A stop, how messages come to it, and where they go on to, around any loop."""
        found = dict.fromkeys(self._upstream(stop_id))
        if self.stops[stop_id].kind != "queue":
            ends = self.targets(stop_id) or self.sources(stop_id)
            return [*found, *self._few(ends)]
        groups, upstream = {self.group(stop_id)}, set(found)

        def onward(queue_id: str) -> list[str]:
            ways = self.targets(queue_id)
            is_way_back = any(not r.key for each in upstream if each in ways for r in ways[each])
            if is_way_back and queue_id != stop_id:
                return []  # messages keep their keys, so they come back to where they were
            # A loop that comes back to this queue's box need not bring in the queues beside it.
            queues = self._few(self.next_queues(queue_id), groups)
            groups.update(map(self.group, queues))
            found.update(dict.fromkeys(self._few(ways, groups)))
            for each in self._few(self.next_queues(queue_id)):
                found.update(dict.fromkeys(self._between(queue_id, each)))
            found.update(dict.fromkeys(queues))
            return list({self.group(each): each for each in queues}.values())

        list(islice(reachable(stop_id, onward), _QUEUES_ON_A_PATH))
        for feeder in self._few(self.feeders(stop_id), groups):
            found.update(dict.fromkeys((feeder, *self._between(feeder, stop_id))))
        return list(found)

    @cached_property
    def _feeders(self) -> dict[str, list[str]]:
        feeders = defaultdict(list)
        for stop_id in self._group_of:
            if self.stops[stop_id].kind == "queue" and self.targets(stop_id):
                for reached in self.next_queues(stop_id):
                    feeders[reached].append(stop_id)
        return feeders

    def _upstream(self, stop_id: str) -> list[str]:
        """A stop and the exchanges that lead to it."""

        def before(at: str) -> list[str]:
            if at not in self._exchanges_before:
                self._exchanges_before[at] = self._few(self.exchanges(self.sources(at)))
            return self._exchanges_before[at]

        return list(islice(reachable(stop_id, before), 2 * _ALIKE))

    def _between(self, source: str, target: str) -> list[str]:
        """The exchanges on the way from one queue to another."""
        upstream = self._upstream(target)[1:]
        way: list[str] = []
        for first in self.exchanges(islice(self.targets(source), _BRANCHES)):
            way += reachable(first, lambda at: (e for e in upstream if e in self.targets(at)))
        return way

    def exchanges(self, stop_ids: Iterable[str]) -> Iterator[str]:
        return (each for each in stop_ids if self.stops[each].kind == "exchange")

    def _few(self, stop_ids: Iterable[str], without_groups: Iterable[str] = ()) -> list[str]:
        """As many of these as a few boxes hold."""
        skipped = set(without_groups)
        boxes: dict[str, list[str]] = defaultdict(list)
        for each in islice(stop_ids, _BRANCHES * _ALIKE):
            group = self.group(each)
            if group not in skipped and (group in boxes or len(boxes) < _BRANCHES):
                boxes[group].append(each)
        return [each for members in boxes.values() for each in members[:_ALIKE]]

    def _signature(self, stop: Stop) -> object:
        targets, sources = self.targets(stop.id), self.sources(stop.id)
        if stop.kind == "nowhere" or stop.id in targets:
            return stop.id
        # Exchanges must agree in their keys too, so that a key can be written beside its queue.
        keyed = stop.kind == "exchange"
        ways_out = ((t, r.via, r.certain, keyed and r.key) for t in targets for r in targets[t])
        ways_in = ((s, r.via, r.certain) for s in sources for r in sources[s])
        return stop.kind, frozenset(ways_in), frozenset(ways_out)

    def _place(self, stop_id: str) -> tuple[bool, str]:
        sources = (self.stops[each].name for each in self.exchanges(self.sources(stop_id)))
        return self.stops[stop_id].kind != "queue", min(sources, default="")


def _with_shared_dead_end(route: Route) -> Route:
    """Paths that end nowhere for the same reason end in the same box."""
    if route.target.kind != "nowhere":
        return route
    shared = stable_id(route.scope, route.target.detail)
    return replace(route, target=replace(route.target, id=shared))
