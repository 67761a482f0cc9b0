"""What a diagram says: its boxes, its arrows and their words, and which arrows form a loop."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from dashboard.model.routing import Route, Stop
from dashboard.model.wording import counted, duration, listed
from dashboard.web.diagrams.route_graph import RouteGraph, reachable
from dashboard.web.diagrams.wrapping import shared_ends
from dashboard.web.rows import Row

_KEYS_SHOWN = 3
_WAYS = {"dead-letter": "dead letters", "alternate": "unroutable", "failure": "failures"}


class Label(Struct, frozen=True):
    words: tuple[str, ...] = ()  # ours
    keys: tuple[str, ...] = ()  # the user's routing keys
    more_keys: int = 0
    key_name: str = "key"

    @property
    def rest(self) -> str:
        return f"+ {counted(self.more_keys, 'key')}" if self.more_keys else ""

    def __bool__(self) -> bool:
        return bool(self.words or self.keys)

    def __str__(self) -> str:
        keys = f"{self.key_name} {', '.join(self.keys)} {self.rest}".rstrip() if self.keys else ""
        return ", ".join(filter(None, (*self.words, keys)))


class Member(Struct):
    stop: Stop
    row: Row | None
    is_focus: bool
    shared: tuple[int, int]  # how much of its name's start and end the others in its box have
    notes: list[Label]  # of its routes, what is not the same for all in its box


class Box(Struct, eq=False):
    """One stop, or several that have the same neighbours."""

    members: list[Member]
    more: int  # stops that belong in it and are not shown
    more_in_trouble: int

    @property
    def stop(self) -> Stop:
        return self.members[0].stop

    @property
    def size(self) -> int:
        return len(self.members) + self.more

    @property
    def heading(self) -> str:
        shown = f"{len(self.members):,} of " if self.more else ""
        return shown + counted(self.size, self.stop.kind)

    @property
    def title(self) -> str:
        if self.stop.kind == "nowhere":
            return "a dead end"
        return listed([each.stop.name for each in self.members], 2)


class Arrow(Struct, eq=False):
    source: Box
    target: Box
    route: Route  # one of those that it stands for
    label: Label
    is_back: bool = False  # it runs against the direction of the others
    in_loop: bool = False  # a message can come along it again and again

    @property
    def caption(self) -> Label:
        loop = ("↺ loops back",) if self.is_back and self.in_loop else ()
        doubt = () if self.route.certain else ("uncertain",)
        return Label((*loop, *self.label.words, *doubt), self.label.keys, self.label.more_keys)


class KeyList(Struct):
    """All the keys of a binding that has too many for its arrow."""

    source: str
    target: str
    keys: list[str]


class Contents:
    """`words` are the filter's: keys that have one come first."""

    def __init__(
        self, graph: RouteGraph, shown: Iterable[str], focus: set[str], words: Sequence[str]
    ) -> None:
        self._graph, self._words = graph, words
        groups: dict[str, list[str]] = defaultdict(list)
        for stop_id in shown:
            groups[graph.group(stop_id)].append(stop_id)
        self._boxes = {group: self._box(ids, focus) for group, ids in groups.items()}
        self.boxes = list(self._boxes.values())
        self.arrows: list[Arrow] = []
        self.key_lists: list[KeyList] = []
        for source in sorted(self.boxes, key=lambda box: box.stop.kind):  # bindings are noted first
            for target in self.boxes:
                routes = graph.targets(source.stop.id).get(target.stop.id, ())
                for route in {(each.via, each.certain): each for each in routes}.values():
                    self._connect(source, target, route)
        self._mark_ways_back()
        self._mark_loops()

    def _box(self, ids: list[str], focus: set[str]) -> Box:
        graph, snapshot = self._graph, self._graph.snapshot
        rows = {each: Row(q, snapshot) for each in ids if (q := snapshot.queues.get(each))}
        ends = shared_ends([graph.stops[each].name for each in ids])
        members = [
            Member(graph.stops[each], rows.get(each), each in focus, shared, [])
            for each, shared in zip(ids, ends, strict=True)
        ]
        hidden = set(graph.alike(ids[0])).difference(ids)
        suspects = (snapshot.queues.get(e) for e in hidden if e in snapshot.findings_by_queue)
        return Box(members, len(hidden), sum(bool(q and Row(q, snapshot).alarm) for q in suspects))

    def _connect(self, source: Box, target: Box, route: Route) -> None:
        if source is target:
            own = self._label(source.stop, source.stop, route)
            words = ("↺ back to itself", *own.words, *(() if route.certain else ("uncertain",)))
            source.members[0].notes.append(Label(words, own.keys, own.more_keys))
            return
        # A binding's key is written at its target, and a queue's dead-letter key at the queue.
        is_binding = route.via == "binding"
        members = target.members if is_binding else source.members
        ends = [(source.stop, m.stop) if is_binding else (m.stop, target.stop) for m in members]
        labels = [self._label(start, end, route) for start, end in ends]
        words = labels[0].words if len({each.words for each in labels}) == 1 else ()
        if len(set(labels)) == 1:
            label = labels[0]
        elif all(
            each == Label(words, (m.stop.name,)) for m, each in zip(members, labels, strict=True)
        ):
            label = Label((*words, "queue's name as key"))
        else:
            label = Label(words or (_WAYS.get(route.via, "by key"),))
            feeders = sum(
                self._graph.stops[e].kind == "exchange" for e in self._graph.sources(target.stop.id)
            )
            prefix = (f"from {source.title}",) if feeders > 1 else ()
            for member, own in zip(members, labels, strict=True):
                if own.keys or own.words != words:
                    said = prefix if is_binding else () if words else own.words
                    key_name = "key" if is_binding else "dead-letter key"
                    member.notes.append(Label(said, own.keys, own.more_keys, key_name))
        self.arrows.append(Arrow(source, target, route, label))

    def _label(self, source: Stop, target: Stop, like: Route) -> Label:
        between = self._graph.targets(source.id)[target.id]
        routes = [each for each in between if (each.via, each.certain) == (like.via, like.certain)]
        keys = sorted(
            {each.key for each in routes if each.key},
            key=lambda key: (-sum(word in key.casefold() for word in self._words), key),
        )
        if source.detail == "fanout" or (source.kind == "queue" and keys == [target.name]):
            keys = []  # a fanout ignores its keys, and an arrow to a queue already names it
        if len(keys) > _KEYS_SHOWN:
            self.key_lists.append(KeyList(source.name, target.name, keys))
        shown = keys if len(keys) <= _KEYS_SHOWN else keys[: _KEYS_SHOWN - 1]
        ttl_ms = routes[0].ttl_ms
        way = _WAYS.get(like.via) if ttl_ms is None else f"after {duration(ttl_ms / 1000)}"
        if like.via == "binding" and source.detail == "headers":
            way, shown, keys = "by headers", [], []
        return Label((way,) if way else (), tuple(shown), len(keys) - len(shown))

    def _mark_ways_back(self) -> None:
        """Each cycle is cut at the arrow that people think of as its last: out of a delay queue."""

        def lateness(arrow: Arrow) -> tuple[bool, bool, bool, int]:
            row, route = arrow.source.members[0].row, arrow.route
            is_delay = bool(row and row.queue.role == "delay")
            return (
                route.source.kind == "queue",
                is_delay,
                route.ttl_ms is not None,
                -arrow.source.size,
            )

        forward: dict[Box, list[Box]] = defaultdict(list)
        for arrow in sorted(self.arrows, key=lateness):
            arrow.is_back = arrow.source in reachable(arrow.target, forward.__getitem__)
            if not arrow.is_back:
                forward[arrow.source].append(arrow.target)

    def _mark_loops(self) -> None:
        """A cycle of arrows is no loop if its keys take dead letters to some other queue."""
        if not any(arrow.is_back for arrow in self.arrows):
            return
        graph = self._graph
        onward: dict[Box, set[Box]] = defaultdict(set)
        for box in (each for each in self.boxes if each.stop.kind == "queue"):
            groups = {graph.group(q) for m in box.members for q in graph.next_queues(m.stop.id)}
            onward[box] = {self._boxes[each] for each in groups if each in self._boxes}
        # Dead letters that keep their own keys may take any binding.
        bound: dict[Box, list[Box]] = defaultdict(list)
        for arrow in (each for each in self.arrows if each.source.stop.kind == "exchange"):
            bound[arrow.source].append(arrow.target)
        for arrow in (each for each in self.arrows if each.source in onward and not each.route.key):
            ends = reachable(arrow.target, bound.__getitem__)
            onward[arrow.source].update(each for each in ends if each.stop.kind == "queue")
        looping = {box for box in self.boxes if self._comes_back(box, onward)}
        passable = looping | {box for box in self.boxes if box.stop.kind == "exchange"}
        following: dict[Box, list[Box]] = defaultdict(list)
        for arrow in self.arrows:
            if {arrow.source, arrow.target} <= passable:
                following[arrow.source].append(arrow.target)
        for arrow in self.arrows:
            ahead = set(reachable(arrow.target, following.__getitem__))
            arrow.in_loop = arrow.source in ahead and not looping.isdisjoint(ahead)

    def _comes_back(self, box: Box, onward: dict[Box, set[Box]]) -> bool:
        others = onward[box] - {box}
        if any(box in reachable(each, onward.__getitem__) for each in others):
            return True
        # Queues that share a box may feed each other without any message coming back.
        next_queues = self._graph.next_queues
        return box in onward[box] and any(
            member.stop.id in reachable(each, next_queues)
            for member in box.members
            for each in next_queues(member.stop.id)
        )
