"""Exchanges and bindings: where a message sent with a given key ends up."""

from collections import defaultdict
from collections.abc import Iterator, Set
from typing import NamedTuple

from msgspec import Struct

from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.model.names import queue_id, stable_id, to_text
from dashboard.model.queue import Queue
from dashboard.model.routing import QueuePolicy, Route, Stop

EXCHANGE_COLUMNS = ("name", "vhost", "type", "arguments", "policy")
BINDING_COLUMNS = ("vhost", "source", "destination", "destination_type", "routing_key")
OWN_EXCHANGES = "queuedeck.move."
OWN_QUEUES = "queuedeck.watch."
_BY_KEY = {"direct", "topic", "fanout"}  # exchanges that route on nothing but the key
Binding = tuple[str, str]  # an exchange and a key


def display_name(name: str) -> str:
    """A name from the broker as we show it, with unprintable characters escaped."""
    return name if name.isprintable() and "\\" not in name else to_text(name.encode())


class _Link(NamedTuple):
    key: str
    destination: str
    is_queue: bool  # otherwise the destination is an exchange


class Reach(Struct, frozen=True):
    """Where a message that is sent to an exchange may end up."""

    queues: tuple[str, ...]  # names of all that it may reach
    certain: bool  # it reaches every one of them
    dead_end: str | None = None  # why it reaches no queue
    alternates: tuple[str, ...] = ()  # the alternate exchanges that it may pass


class Topology:
    """Of one virtual host."""

    def __init__(self, broker: str = "", vhost: str = "") -> None:
        self._broker, self._vhost = broker, vhost
        self._types: dict[str, str] = {}
        self._alternates: dict[str, str] = {}
        self._unknown_alternates: set[str] = set()  # a policy that we may not read could set one
        self._bindings: dict[str, list[_Link]] = defaultdict(list)  # by source
        self._reaches: dict[tuple[str, str | None], Reach] = {}
        self._incoming: dict[str, list[Binding]] = defaultdict(list)  # by queue

    @property
    def exchanges(self) -> Set[str]:
        return self._types.keys()

    def add_exchange(self, row: Row, policies: dict[str, Row]) -> None:
        name = display_name(row["name"])
        self._types[name] = row["type"]
        policy = policies.get(row.get("policy") or "", {})
        alternate = (policy | (row.get("arguments") or {})).get("alternate-exchange")
        if alternate:
            self._alternates[name] = display_name(alternate)
        elif alternate is None and row.get("policy") and not policy:
            self._unknown_alternates.add(name)

    def add_binding(self, row: Row) -> None:
        own = row["source"].startswith(OWN_EXCHANGES) or row["destination"].startswith(OWN_QUEUES)
        if row["source"] and not own:
            is_queue = row["destination_type"] == "queue"
            link = _Link(row["routing_key"], display_name(row["destination"]), is_queue)
            self._bindings[display_name(row["source"])].append(link)
            if is_queue:
                self._incoming[link.destination].append((display_name(row["source"]), link.key))

    def reach(self, exchange: str, key: str | None, queues: set[str]) -> Reach:
        """With no key the message's own is used, so any binding may match."""
        if exchange == "":
            if key is None or display_name(key) in queues:
                return Reach(() if key is None else (display_name(key),), True)
            return Reach((), True, f"there is no queue {display_name(key)}")
        if (exchange, key) not in self._reaches:
            self._reaches[exchange, key] = self._reach_through(exchange, key)
        return self._reaches[exchange, key]

    def _reach_through(self, exchange: str, key: str | None) -> Reach:
        if not self._types:  # not read yet, or not ours to read
            return Reach((), False)
        found, visited = self._walk(exchange, key)
        types = {self._types.get(each, "fanout") for each in visited}
        plain = types <= _BY_KEY
        hidden = not self._unknown_alternates.isdisjoint(visited)
        if found or hidden or (not plain and any(self._bindings.get(each) for each in visited)):
            certain = types == {"fanout"} or (plain and key is not None)
            alternates = (self._alternate_for(each, key) for each in sorted(visited))
            return Reach(found, certain, alternates=tuple(filter(None, alternates)))
        ends = (each for each in visited if not self._next_links(each, key))
        return Reach((), True, self._why_dropped(next(ends, exchange), key))

    def _why_dropped(self, exchange: str, key: str | None) -> str:
        if exchange not in self._types:
            return f"exchange {exchange} does not exist"
        if self._bindings.get(exchange) and not self._matching(exchange, key):
            return f"no binding of {exchange} matches {display_name(key or '')!r}"
        return f"no queue is bound to {exchange}"

    def bindings_from(self, exchange: str, key: str | None) -> list[Binding]:
        """Those that may take a message from this exchange into a queue."""
        _, visited = self._walk(exchange, key)
        by_key = (each for each in sorted(visited) if self._types.get(each) in _BY_KEY)
        found = ((each, b.key) for each in by_key for b in self._matching(each, key) if b.is_queue)
        return list(dict.fromkeys(found))

    def bindings_to(self, queue: str) -> list[Binding]:
        return [
            each for each in self._incoming.get(queue, ()) if self._types.get(each[0]) in _BY_KEY
        ]

    def exact_keys_to(self, queue: str) -> tuple[list[str], bool]:
        """The keys that its bindings name in full, and whether no other key can bring a message."""
        bindings = self._incoming.get(queue, ())
        keys = [key for exchange, key in bindings if _is_exact(self._types.get(exchange, ""), key)]
        return keys, len(keys) == len(bindings)

    def admits(self, queue: str, exchange: str, key: str) -> bool:
        """False only if it is bound to this exchange, and with other keys alone."""
        keys = [own for source, own in self._incoming.get(queue, ()) if source == exchange]
        return not keys or any(_matches(self._types.get(exchange, ""), own, key) for own in keys)

    def is_broadcast(self, exchange: str) -> bool:
        """Whether it is of a type whose publishers often do not care who listens."""
        return self._types.get(exchange, "direct") != "direct"

    def bound_to(self, exchange: str) -> Iterator[tuple[str, bool]]:
        """Each destination, and whether it is a queue."""
        return ((each.destination, each.is_queue) for each in self._bindings.get(exchange, ()))

    def _walk(self, start: str, key: str | None) -> tuple[tuple[str, ...], list[str]]:
        """The queues that a message may reach, and the exchanges that it may be sent to."""
        queues: dict[str, None] = {}
        visited, seen = [start], {start}
        for exchange in visited:
            for _, destination, is_queue in self._next_links(exchange, key):
                if is_queue:
                    queues[destination] = None
                elif destination not in seen:
                    seen.add(destination)
                    visited.append(destination)
        return tuple(queues), visited

    def _next_links(self, exchange: str, key: str | None) -> list[_Link]:
        links, alternate = self._matching(exchange, key), self._alternate_for(exchange, key)
        return [*links, _Link("", alternate, is_queue=False)] if alternate else links

    def _matching(self, exchange: str, key: str | None) -> list[_Link]:
        kind = self._types.get(exchange, "")
        return [b for b in self._bindings.get(exchange, ()) if _matches(kind, b.key, key)]

    def _alternate_for(self, exchange: str, key: str | None) -> str | None:
        """The alternate exchange, if a message with this key may go there."""
        alternate = self._alternates.get(exchange)
        kind = self._types.get(exchange)
        is_known = kind == "fanout" or (kind in _BY_KEY and key is not None)
        return alternate if alternate and not (is_known and self._matching(exchange, key)) else None

    def routes(
        self, queues: dict[str, Queue], ways_back: dict[str, dict[str, bool]]
    ) -> Iterator[Route]:
        """`queues`: this virtual host's, by name.

        `ways_back`: for those whose dead letters keep their keys through the default exchange,
        the queues that they can reach, and whether they certainly do.
        """
        scope = self._vhost
        for source, bindings in self._bindings.items():
            for key, name, is_queue in bindings:
                if not is_queue or name in queues:
                    start, end = self._exchange(source), self._stop(name, is_queue)
                    yield Route(
                        scope=scope, source=start, target=end, via="binding", key=display_name(key)
                    )
        for source, alternate in self._alternates.items():
            start, end = self._exchange(source), self._exchange(alternate)
            yield Route(scope=scope, source=start, target=end, via="alternate")
        for queue in queues.values():
            if not (policy := queue.policy) or policy.dead_letter_exchange is None:
                continue
            back = {} if policy.dead_end else ways_back.get(queue.name, {})
            ends = [(self._stop(n, True), certain) for n, certain in back.items() if n in queues]
            usual = self._dead_letter_stop(queue, policy), policy.dead_letters_certain
            for end, certain in ends or [usual]:
                yield Route(
                    scope=scope,
                    source=Stop(queue.id, queue.name),
                    target=end,
                    via="dead-letter",
                    key=display_name(policy.dead_letter_key or ""),
                    ttl_ms=policy.ttl_ms,
                    certain=certain,
                )

    def _dead_letter_stop(self, queue: Queue, policy: QueuePolicy) -> Stop:
        if policy.dead_end:
            return Stop(stable_id(queue.id, "nowhere"), "nowhere", "nowhere", policy.dead_end)
        if policy.dead_letter_exchange or not policy.dead_letter_key:
            return self._exchange(display_name(policy.dead_letter_exchange or "(default)"))
        return self._stop(display_name(policy.dead_letter_key), is_queue=True)

    def _stop(self, name: str, is_queue: bool) -> Stop:
        if is_queue:
            return Stop(queue_id(self._broker, self._vhost, "rabbitmq", name), name)
        return self._exchange(name)

    def _exchange(self, name: str) -> Stop:
        stop_id = queue_id(self._broker, self._vhost, "exchange", name)
        return Stop(stop_id, name, "exchange", self._types.get(name, ""))


def read_topologies(management: Management, broker: str, vhost: str | None) -> dict[str, Topology]:
    """By virtual host: of this one, or of all."""
    exchanges = management.listing("exchanges", vhost, EXCHANGE_COLUMNS, disable_stats="true")
    policies: dict[str, dict[str, Row]] = defaultdict(dict)
    if any(each.get("policy") for each in exchanges):
        for row in management.optional("policies", vhost, ()) or ():
            policies[row["vhost"]][row["name"]] = row["definition"]
    found = {
        name: Topology(broker, display_name(name)) for name in {each["vhost"] for each in exchanges}
    }
    for row in exchanges:
        found[row["vhost"]].add_exchange(row, policies[row["vhost"]])
    for row in management.listing("bindings", vhost, BINDING_COLUMNS):
        if row["vhost"] in found:
            found[row["vhost"]].add_binding(row)
    return {display_name(name): each for name, each in found.items()}


def read_topology(management: Management, vhost: str) -> Topology:
    """As it is now, where a poll's may be seconds old."""
    return read_topologies(management, "", vhost).get(vhost) or Topology()


def _is_exact(kind: str, binding: str) -> bool:
    return kind == "direct" or (kind == "topic" and {"*", "#"}.isdisjoint(binding.split(".")))


def _matches(kind: str, binding: str, key: str | None) -> bool:
    if key is None or kind not in ("direct", "topic"):
        return True
    return binding == key if kind == "direct" else topic_matches(binding, key)


def topic_matches(pattern: str, key: str) -> bool:
    words = key.split(".") if key else []
    reached = {0}  # how many words the pattern so far can have covered
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            reached = set(range(min(reached, default=len(words) + 1), len(words) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(words) and part in ("*", words[n])}
    return len(words) in reached
