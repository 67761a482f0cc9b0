"""Which server holds a key: the only one, the master that Sentinel names, or a cluster node."""

import math
import re
import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import Struct
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, ResponseError, TryAgainError

from dashboard.brokers.redis.endpoint import Endpoint
from dashboard.brokers.redis.ids import ServerClock
from dashboard.brokers.redis.node import Command, HostPort, Node, checked, classify, failed
from dashboard.brokers.redis.own_lrems import OwnLrems
from dashboard.brokers.redis.pacing import FAR_SECONDS, SlowCommand, parts_in_flight
from dashboard.brokers.redis.pipelining import BoundedRead, NotRun, Pipelined
from dashboard.brokers.redis.rate_limit import UPSTASH_RATE, RateLimit
from dashboard.brokers.redis.sentinels import Sentinels
from dashboard.model.clock import Clock, monotonic
from dashboard.model.errors import Unavailable

S = TypeVar("S")
T = TypeVar("T")
_KEY_POSITION = {"XINFO": 2, "XGROUP": 2, "MEMORY": 2, "EVAL": 3, "EVAL_RO": 3}
_LAST_TAG = re.compile(rb"^.*\{(.*)\}.*", re.DOTALL)
_BLIND_ITEMS = 16  # in a plain read, where their sizes are unknown and no script may run
_CALLS_IN_A_PART = 500  # by a reading script, which takes Redis a few milliseconds for them
_MAX_REDIRECTS = 5
_MAX_SIDE_BY_SIDE = 16
_LONG_READ_SECONDS = 0.4  # of waiting, in one poll
_MIGRATION_SECONDS = 10
_PROBE_KEYS = ("queuedeck:probe:{a}", "queuedeck:probe:{b}")  # in two slots, and never written
_PROBE_SCRIPT = ("return 1", 1, _PROBE_KEYS[0])  # ElastiCache Serverless runs none without a key


class Masters(Struct, frozen=True):
    """Which servers are masters, as Sentinel or the cluster says."""

    servers: Collection[HostPort] | None = None  # None: a lone server, which is its own master
    answered: bool = True
    # Some Sentinel did not answer. If the master has fewer replicas than this, that Sentinel may
    # be promoting one of them.
    unheard_below: int = 0

    def includes(self, server: HostPort | None) -> bool:
        return self.servers is None or server in self.servers


class Deployment:
    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        self.clock = ServerClock(clock)
        self.endpoint = endpoint
        self.clustered = False
        self.is_sharded = False  # a cluster, or shards behind a proxy that looks like one server
        self.read_script: str | None = None  # the command that runs our read-only scripts
        self.gap: str | None = None
        self.failovers = 0  # how often Sentinel has named another master
        self.own_lrems = OwnLrems()
        self._probed = False
        self._limit = RateLimit(rate) if (rate := endpoint.commands_per_second) else None
        self._master: HostPort | None = None  # None: the address in the URL
        self._slots: list[tuple[int, HostPort]] = []  # first slot of each range, and its primary
        self._replicas: dict[HostPort, list[HostPort]] = {}  # of each primary in a cluster
        service = endpoint.service
        self._sentinels = Sentinels(service, endpoint.sentinels) if service else None
        self._nodes: dict[tuple[HostPort | None, int], Node] = {}
        self._lock = threading.Lock()

    def locate(self) -> None:
        """Follow a failover or resharding. Called before each poll."""
        if self._sentinels:
            self._follow_sentinel(self._sentinels.ask_one().master)
        if not self._probed:
            self._probe()
        elif self.clustered:
            self._map_slots()

    def probe_again(self) -> None:
        """After an outage another version, or a user with other rights, may answer."""
        self._probed = self.clustered

    def primaries(self, db: int) -> list[Node]:
        nodes = [self.node(server, db) for server in sorted(self._replicas)]
        return nodes or [self.node(self._master, db)]

    def cluster_replicas(self, db: int) -> list[Node]:
        return [self.node(server, db) for each in self._replicas.values() for server in each]

    def ask(self, db: int, commands: Sequence[Command], *, writing: bool = False) -> list[Any]:
        if not self.clustered:
            return self.node(self._master, db).ask(commands, writing=writing)
        by_node: dict[HostPort | None, list[int]] = defaultdict(list)
        for index, command in enumerate(commands):
            by_node[self._slot_owner(command)].append(index)
        replies: list[Any] = [None] * len(commands)

        def ask(server: HostPort | None) -> list[Any]:
            return self._ask_member(server, db, [commands[n] for n in by_node[server]], writing)

        # Writes go to one node after another, so that none follows one whose outcome is unknown.
        asked = map(ask, by_node) if writing else self.side_by_side(ask, by_node)
        for (server, indexes), answers in zip(by_node.items(), asked, strict=True):
            for index, answer in zip(indexes, answers, strict=True):
                _, replies[index] = self._redirect(db, commands[index], server, answer, writing)
        return replies

    @property
    def round_trip(self) -> float:
        """To the farthest server, in seconds."""
        with self._lock:
            return max((node.pacer.round_trip for node in self._nodes.values()), default=0)

    @property
    def trips_in_a_poll(self) -> float:
        """How many steps a long read may take, one after another, before it waits for the next."""
        return max(2, _LONG_READ_SECONDS / self.round_trip) if self.round_trip else math.inf

    def side_by_side(self, work: Callable[[S], T], items: Collection[S]) -> list[T]:
        """For work that mostly waits for Redis. Near servers answer sooner than threads start."""
        if len(items) < 2 or self.round_trip < FAR_SECONDS:
            return list(map(work, items))
        with ThreadPoolExecutor(_MAX_SIDE_BY_SIDE, "redis") as threads:
            return list(threads.map(work, items))

    def server_for(self, db: int, key: bytes) -> HostPort | None:
        """The server that a write of this key would reach now."""
        if not self.clustered:
            return self._master
        command = ("EXISTS", key)
        server = self._slot_owner(command)
        (reply,) = self._ask_member(server, db, [command], False)
        return self._redirect(db, command, server, reply, False)[0]

    def masters(self, doubted: Collection[HostPort | None]) -> Masters:
        """Ask now. In a cluster, prefer a node outside `doubted`, which may be deposed unawares."""
        if self._sentinels:
            if not (answers := self._sentinels.ask_all()):
                return Masters((), answered=False)
            latest = answers[0]
            self._follow_sentinel(latest.master)
            unheard = latest.sentinels > len(answers)
            servers = () if latest.is_being_replaced else (latest.master,)
            return Masters(servers, unheard_below=latest.replicas if unheard else 0)
        if not self._slots:
            return Masters()
        primaries = sorted(self._replicas)
        for server in [each for each in primaries if each not in doubted] or primaries:
            node = self.node(server, 0)
            if (replies := node.ask_if_up([("CLUSTER", "SLOTS")])) and not failed(replies[0]):
                self._set_slots(replies[0], node)
                return Masters(set(self._replicas))
        return Masters((), answered=False)

    def replicas_of(self, primary: HostPort | None) -> list[HostPort]:
        """Only a cluster tells clients where its replicas are."""
        return self._replicas.get(primary, []) if primary else []

    def own_element_reads(self, kind: str) -> int:
        with self._lock:
            return sum(node.element_reads[kind] for node in self._nodes.values())

    def close(self) -> None:
        for node in (*self._nodes.values(), *(self._sentinels.nodes if self._sentinels else ())):
            node.pool.disconnect()

    def node(self, server: HostPort | None, db: int) -> Node:
        with self._lock:
            if (server, db) not in self._nodes:
                address = {"host": server[0], "port": server[1]} if server else {}
                self._nodes[server, db] = Node(self.endpoint.options | address | {"db": db})
            self._nodes[server, db].pacer.limit = self._limit
            return self._nodes[server, db]

    def _probe(self) -> None:
        node = self.node(self._master, self.endpoint.db or 0)
        # A proxy in front of shards splits EXISTS among them, but neither SINTER nor a script.
        two_slots: list[Command] = [(name, *_PROBE_KEYS) for name in ("EXISTS", "SINTER")]
        slots, exists, common, read_only, info = node.ask(
            [("CLUSTER", "SLOTS"), *two_slots, ("EVAL_RO", *_PROBE_SCRIPT), ("INFO", "server")]
        )
        is_upstash = not failed(info) and b"upstash_version:" in info
        if is_upstash and self.endpoint.commands_per_second is None:
            self._limit = self._limit or RateLimit(UPSTASH_RATE)
        self.read_script = "EVAL_RO" if _is_allowed(read_only) else None
        # Only where it is needed, as a server whose writes are paused does not answer it.
        if not self.read_script and _is_allowed(*node.ask([("EVAL", *_PROBE_SCRIPT)])):
            self.read_script = "EVAL"
        self.clustered = not failed(slots) or classify(exists) == "cross-slot"
        self.is_sharded = self.clustered or classify(common) == "cross-slot"
        if self.clustered and failed(slots):
            self.gap = "This user may not run CLUSTER SLOTS, so only one node is searched."
        elif self.clustered:
            self._set_slots(slots, node)
        self._probed = True

    def _map_slots(self) -> None:
        for node in (*self.primaries(0), self.node(None, 0)):
            try:
                (slots,) = node.ask([("CLUSTER", "SLOTS")])
            except Unavailable as error:
                last_error = error
            else:
                return None if failed(slots) else self._set_slots(slots, node)
        raise last_error

    def _set_slots(self, slots: list[Any], asked: Node) -> None:
        def server(host: bytes, port: int, *_: Any) -> HostPort:
            return host.decode() if host else asked.host, port

        self._replicas = {server(*each[2]): [server(*node) for node in each[3:]] for each in slots}
        self._slots = sorted((first, server(*primary)) for first, _, primary, *_ in slots)

    def _slot_owner(self, command: Command) -> HostPort | None:
        key = command[_KEY_POSITION.get(str(command[0]), 1)]
        slots, slot = self._slots, key_slot(key if isinstance(key, bytes) else str(key).encode())
        return slots[bisect_right(slots, slot, key=lambda each: each[0]) - 1][1] if slots else None

    def _ask_member(
        self, server: HostPort | None, db: int, commands: list[Command], writing: bool
    ) -> list[Any]:
        try:
            return self.node(server, db).ask(commands, writing=writing)
        except Unavailable as error:
            # One node that is down affects only its own keys.
            return [ResponseError(error.detail)] * len(commands)

    def _redirect(
        self, db: int, command: Command, server: HostPort | None, reply: Any, writing: bool
    ) -> tuple[HostPort | None, Any]:
        """A redirected command was not run, so even a write is safe to send on."""
        redirects, deadline = 0, monotonic() + _MIGRATION_SECONDS
        while True:
            asking: list[Command] = []
            if isinstance(reply, AskError) and redirects < _MAX_REDIRECTS:
                asking = [] if isinstance(reply, MovedError) else [("ASKING",)]
                server = (reply.host or self.node(None, 0).host, reply.port)
                redirects += 1
            elif isinstance(reply, TryAgainError) and monotonic() < deadline:
                time.sleep(0.05)  # its keys are on two nodes until their slot has migrated
                server, redirects = self._slot_owner(command), 0
            else:
                return server, reply
            reply = self._ask_member(server, db, [*asking, command], writing)[-1]

    def _follow_sentinel(self, master: HostPort) -> None:
        with self._lock:
            self.failovers += master != self._master
            self._master = master


def _is_allowed(reply: Any) -> bool:
    """Whether a command is allowed. Redis objects to its key only once that has been checked."""
    is_key_denied = classify(reply) == "no-permission" and "to access" in str(reply)
    return not failed(reply) or is_key_denied or isinstance(reply, AskError | ClusterDownError)


class Keyspace:
    """One database of a deployment."""

    def __init__(self, deployment: Deployment, db: int) -> None:
        self.deployment = deployment
        self.db = db

    def ask(self, commands: Sequence[Command], *, writing: bool = False) -> list[Any]:
        if BoundedRead in map(type, commands):
            return self._ask_bounded(commands, writing)
        return self.deployment.ask(self.db, commands, writing=writing) if commands else []

    def _ask_bounded(self, commands: Sequence[Command], writing: bool) -> list[Any]:
        sent = {n: form for n, each in enumerate(commands) if (form := self._as_sent(each))}
        answers = dict(zip(sent, self.ask(list(sent.values()), writing=writing), strict=True))
        return [
            self._outcome(each, answers.get(n)) if isinstance(each, BoundedRead) else answers[n]
            for n, each in enumerate(commands)
        ]

    def _as_sent(self, command: Command) -> Command | None:
        if not isinstance(command, BoundedRead):
            return command
        if not ((name := self.deployment.read_script) and self.in_one_slot(*command.keys)):
            return None
        share = min(1, command.calls / _CALLS_IN_A_PART)
        return SlowCommand.filling(share, (name, *command[1:]), command.calls + 2)

    def _outcome(self, read: BoundedRead, reply: Any) -> tuple[list[Any], bool] | NotRun:
        """Where a script failed, a plain command will say why, if the fault is not the script's."""
        if reply is None or failed(reply):
            return NotRun(_BLIND_ITEMS * parts_in_flight(self.deployment.round_trip))
        items, is_last, calls = reply
        if read.kind:
            self.deployment.node(None, self.db).element_reads[read.kind] += calls
        return items, bool(is_last)

    def read(self, *command: bytes | str | int | float) -> Any:
        return checked(self.ask([command])[0])

    def write(self, *command: bytes | str | int | float) -> Any:
        return checked(self.ask([command], writing=True)[0])

    def run(self, read: Pipelined[T], *, writing: bool = False) -> T:
        replies: Any = None
        try:
            while True:
                replies = self.ask(read.send(replies), writing=writing)
        except StopIteration as end:
            result: T = end.value
            return result

    def servers_for(self, keys: Sequence[bytes]) -> list[HostPort | None]:
        return [self.deployment.server_for(self.db, key) for key in keys]

    def in_one_slot(self, *keys: bytes) -> bool:
        """Whether one script may touch them all."""
        deployment = self.deployment
        if deployment.is_sharded and len(set(map(key_slot, keys))) > 1:
            return False
        # Redis Cloud's older hashing policy takes a key's last tag, where Redis takes the first.
        is_proxied = deployment.is_sharded and not deployment.clustered
        return not is_proxied or len({_LAST_TAG.sub(rb"\1", key) for key in keys}) == 1
