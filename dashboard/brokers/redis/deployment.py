"""Which server holds a key: the only one, the master that Sentinel names, or a cluster node."""

import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from redis.crc import key_slot
from redis.exceptions import AskError, MovedError, ResponseError

from dashboard.brokers.redis.endpoint import Endpoint
from dashboard.brokers.redis.node import Command, Node, checked, failed
from dashboard.model.errors import Unavailable

HostPort = tuple[str, int]
_KEY_POSITION = {"XINFO": 2, "XGROUP": 2, "EVAL": 3, "EVAL_RO": 3}
_MAX_REDIRECTS = 5


class Deployment:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.clustered = False
        self.read_script: str | None = None  # the command that runs our read-only scripts
        self.gap: str | None = None
        self._probed = False
        self._master: HostPort | None = None  # None: the address in the URL
        self._slots: list[tuple[int, HostPort]] = []  # first slot of each range, and its primary
        self._sentinels = [Node(options) for options in endpoint.sentinels]
        self._nodes: dict[tuple[HostPort | None, int], Node] = {}
        self._lock = threading.Lock()

    def locate(self) -> None:
        """Follow a failover or resharding. Called before each poll."""
        if self._sentinels:
            self._master = self._ask_sentinels()
        if not self._probed:
            self._probe()
        elif self.clustered:
            self._map_slots()

    def forget(self) -> None:
        """After an outage another version, or a user with other rights, may answer."""
        self._probed = self.clustered

    def primaries(self, db: int) -> list[Node]:
        places = sorted({place for _, place in self._slots})
        return [self._node(place, db) for place in places] or [self._node(self._master, db)]

    def ask(self, db: int, commands: Sequence[Command], *, writing: bool = False) -> list[Any]:
        if not self.clustered:
            return self._node(self._master, db).ask(commands, writing=writing)
        by_node: dict[HostPort | None, list[int]] = defaultdict(list)
        for index, command in enumerate(commands):
            by_node[self._owner(command)].append(index)
        replies: list[Any] = [None] * len(commands)
        for place, indexes in by_node.items():
            answers = self._ask_member(place, db, [commands[index] for index in indexes], writing)
            for index, answer in zip(indexes, answers, strict=True):
                replies[index] = self._follow(db, commands[index], answer, writing)
        return replies

    def close(self) -> None:
        for node in (*self._nodes.values(), *self._sentinels):
            node.pool.disconnect()

    def _node(self, place: HostPort | None, db: int) -> Node:
        with self._lock:
            if (place, db) not in self._nodes:
                address = {"host": place[0], "port": place[1]} if place else {}
                self._nodes[place, db] = Node(self.endpoint.options | address | {"db": db})
            return self._nodes[place, db]

    def _probe(self) -> None:
        node = self._node(self._master, self.endpoint.db or 0)
        slots, spread, read_only, plain = node.ask(
            [
                ("CLUSTER", "SLOTS"),
                ("EXISTS", "{a}", "{b}"),
                ("EVAL_RO", "return 1", 0),
                ("EVAL", "return 1", 0),
            ]
        )
        self.read_script = "EVAL_RO" if read_only == 1 else "EVAL" if plain == 1 else None
        self.clustered = not failed(slots) or getattr(spread, "status_code", "") == "CROSSSLOT"
        if self.clustered and failed(slots):
            self.gap = "This user may not run CLUSTER SLOTS, so only one node is searched."
        elif self.clustered:
            self._adopt(slots, node)
        self._probed = True

    def _map_slots(self) -> None:
        for node in (*self.primaries(0), self._node(None, 0)):
            try:
                (slots,) = node.ask([("CLUSTER", "SLOTS")])
            except Unavailable as error:
                trouble = error
            else:
                return None if failed(slots) else self._adopt(slots, node)
        raise trouble

    def _adopt(self, slots: list[Any], asked: Node) -> None:
        self._slots = sorted(
            (first, (primary[0].decode() if primary[0] else asked.host, primary[1]))
            for first, _, primary, *_ in slots
        )

    def _owner(self, command: Command) -> HostPort | None:
        key = command[_KEY_POSITION.get(str(command[0]), 1)]
        slots, slot = self._slots, key_slot(key if isinstance(key, bytes) else str(key).encode())
        return slots[bisect_right(slots, slot, key=lambda each: each[0]) - 1][1] if slots else None

    def _ask_member(
        self, place: HostPort | None, db: int, commands: list[Command], writing: bool
    ) -> list[Any]:
        try:
            return self._node(place, db).ask(commands, writing=writing)
        except Unavailable as error:
            # One node that is down affects only its own keys.
            return [ResponseError(error.detail)] * len(commands)

    def _follow(self, db: int, command: Command, reply: Any, writing: bool) -> Any:
        """A redirected command was not run, so even a write is safe to send on."""
        for _ in range(_MAX_REDIRECTS):
            if not isinstance(reply, AskError):
                break
            asking: list[Command] = [] if isinstance(reply, MovedError) else [("ASKING",)]
            place = (reply.host or self._node(None, 0).host, reply.port)
            reply = self._ask_member(place, db, [*asking, command], writing)[-1]
        return reply

    def _ask_sentinels(self) -> HostPort:
        service = self.endpoint.service or ""
        trouble = Unavailable("unreachable", f"No Sentinel knows a master called {service}.")
        for sentinel in self._sentinels:
            try:
                (reply,) = sentinel.ask([("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)])
            except Unavailable as error:
                trouble = error
                continue
            if isinstance(reply, list):
                self._sentinels.sort(key=lambda each: each is not sentinel)
                return reply[0].decode(), int(reply[1])
        raise trouble


class Keyspace:
    """One database of a deployment."""

    def __init__(self, deployment: Deployment, db: int) -> None:
        self.deployment = deployment
        self.db = db

    def ask(self, commands: Sequence[Command], *, writing: bool = False) -> list[Any]:
        return self.deployment.ask(self.db, commands, writing=writing) if commands else []

    def read(self, *command: bytes | str | int | float) -> Any:
        return checked(self.ask([command])[0])

    def write(self, *command: bytes | str | int | float) -> Any:
        return checked(self.ask([command], writing=True)[0])

    def together(self, *keys: bytes) -> bool:
        """Whether one script may touch them all."""
        return not self.deployment.clustered or len(set(map(key_slot, keys))) == 1
