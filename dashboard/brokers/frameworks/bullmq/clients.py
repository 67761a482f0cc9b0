"""Workers' connections. Each worker names one after its queue, and waits for tasks on that."""

import re
from base64 import b64encode
from collections import defaultdict

from msgspec import Struct

from dashboard.brokers.frameworks.database import Database, Shared
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text

_MAX_CLIENTS = 5000  # CLIENT LIST takes too long with more
_CLIENTS_PER_SECOND = 200
_SEEN_STEP = 15  # seconds; a finer time would change every queue at each reading
_COUNT = re.compile(rb"connected_clients:(\d+)")
# Servers add fields of their own between these.
_CLIENT = re.compile(
    rb"^id=(\d+) addr=(\S*).*? name=(\S*).*? age=(\d+).*? flags=(\S*).*? db=(\d+).*? cmd=(\S*)",
    re.MULTILINE,
)
_WAIT = b"bzpopmin"  # as a worker that could not name its connection does


class Client(Struct, frozen=True, gc=False):
    id: bytes
    address: str
    name: bytes  # the worker's own, if it was given one
    connected_at: float

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0]


class Clients(Shared):
    """One for a whole database, whatever its queues' prefixes."""

    def __init__(self, database: Database, prefix: bytes) -> None:
        super().__init__(database, prefix)
        self.seen_at = 0.0
        self.blocked: frozenset[bytes] = frozenset()  # the ids of those that wait for a task
        self.watched: dict[bytes, int] = {}  # how many queues each prefix has
        self.fleet_size = 0
        self._by_queue: dict[bytes, list[Client]] | None = None
        self._has_nameless = False
        self._due_at = 0.0

    def serving(self, prefix: bytes, name: bytes) -> list[Client] | None:
        """None if a worker could be there unseen."""
        if (named := self._by_queue) is None:
            return None
        spellings = {b"%s:%s" % (prefix, each) for each in (b64encode(name), name)}
        found = [client for each in spellings for client in named.get(each, ())]
        return found or (None if self._has_nameless else [])

    def read(self, now: float) -> Pipelined[None]:
        if now < self._due_at:
            return
        self._due_at = now + min(2, self.database.settings.stale_after / 8)
        self.fleet_size, listed = sum(self.watched.values()), None
        if self.database.sees_clients:
            (info,) = yield [("INFO", "clients")]
            counted = _COUNT.search(or_else(info, b""))
            count = int(counted[1]) if counted else 0
            self._due_at = max(self._due_at, now + min(30, count / _CLIENTS_PER_SECOND))
            if count <= _MAX_CLIENTS:
                (listed,) = yield [("CLIENT", "LIST", "TYPE", "normal")]
        before = self._facts()
        # Our own connection is always listed, so no match means a format that we do not know.
        rows = _CLIENT.findall(listed) if isinstance(listed, bytes) else []
        self._by_queue = self._sort(rows, now) if rows else None
        self.version += before != self._facts()

    def _facts(self) -> object:
        return self._by_queue, self._has_nameless, self._by_queue and self.seen_at

    def _sort(self, rows: list[tuple[bytes, ...]], now: float) -> dict[bytes, list[Client]]:
        known = {each.id: each for clients in (self._by_queue or {}).values() for each in clients}
        db, blocked, has_nameless = self.database.keyspace.db, set(), False
        waiting: dict[bytes, list[Client]] = defaultdict(list)
        scripting: dict[bytes, list[Client]] = defaultdict(list)
        for id_, address, name, age, flags, its_db, command in rows:
            if b":" not in name or int(its_db) != db:
                has_nameless |= not name and int(its_db) == db and command == _WAIT
                continue
            queue, _, own = name.partition(b":w:")
            client = Client(id_, to_text(address), own, now - int(age))
            is_known = id_ in known and known[id_].address == client.address
            by_queue = scripting if command.startswith(b"eval") else waiting
            by_queue[queue].append(known[id_] if is_known else client)
            if b"b" in flags:
                blocked.add(id_)
        self._has_nameless = has_nameless
        self.blocked, self.seen_at = frozenset(blocked), now - now % _SEEN_STEP
        # BullMQ for Python gives the name to its other connection too, which runs the scripts.
        return {**scripting, **waiting}
