"""The Broker protocol for Redis."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from dashboard.actions.base import Action, Order
from dashboard.brokers.base import Memory, Operation
from dashboard.brokers.halves import halves_in
from dashboard.brokers.live_settings import LiveSettings
from dashboard.brokers.overlap import Overlap
from dashboard.brokers.redis.change.context import Context, not_possible
from dashboard.brokers.redis.change.failover_guard import FailoverGuard
from dashboard.brokers.redis.deployment import Deployment, Keyspace
from dashboard.brokers.redis.endpoint import parse_endpoint
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.redis.read.schedules import scan_schedule
from dashboard.brokers.redis.read.search import search_database
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.redis.read.tail import Subscriptions
from dashboard.brokers.redis.read.tasks import scan_tasks
from dashboard.brokers.redis.watch.watcher import Watcher
from dashboard.brokers.scans import Batches, Scans
from dashboard.brokers.searching import Searching, Wanted
from dashboard.model.address import Address
from dashboard.model.clock import Clock
from dashboard.model.errors import BadRequest
from dashboard.model.message import Selection
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings

_HALVES = halves_in("dashboard.brokers.redis.change")


class RedisBroker:
    kind = "redis"

    def __init__(self, name: str, settings: Settings, memory: Memory, clock: Clock) -> None:
        self.name = name
        self._live = LiveSettings(settings)
        self._settings = settings = self._live.view
        endpoint = parse_endpoint(settings.brokers[name].url, f"broker {name}")
        self._deployment = Deployment(endpoint, clock)
        self._tails = Subscriptions(clock)
        self._overlap = Overlap()
        self._deleted = deque[Address]()
        self._watcher = Watcher(name, self._deployment, settings, memory, self._tails)

    def poll(self) -> Reading:
        live = self._live
        if (settings := live.current) is not live.applied:
            self._watcher.reconfigure(live.applied, settings)
            live.applied = settings
        while self._deleted:
            self._watcher.forget(self._deleted.popleft())
        return self._watcher.poll()

    def reconfigure(self, settings: Settings) -> None:
        self._live.current = settings

    def recall(self, backlogs: Sequence[tuple[Queue, int]]) -> None:
        self._watcher.losses.recall(backlogs)

    def refresh(self, queue_id: str) -> None:
        self._watcher.refresh(queue_id)

    def close(self) -> None:
        for catalog in self._watcher.catalogs.values():
            catalog.database.close()
        self._deployment.close()

    def scan(
        self, queue: Queue, selection: Selection, cursor: str | None, max_messages: int | None
    ) -> Batches:
        address, length = Address.of(queue), queue.figures.length
        keyspace, key = self._keyspace(address), to_bytes(address.name)
        match queue.kind:
            case "stream":
                return StreamReader(keyspace, address.name).scan(queue, selection, cursor)
            case "list":
                owner = self._watcher.owner_of(keyspace, key, "list")
                if owner and (owner.refusal or selection.state != "waiting"):
                    return scan_tasks(owner, queue, selection, cursor)
                reader = ListReader(keyspace, key, owner.lists if owner else (), queue.push)
                return reader.scan(selection, cursor, length)
            case "schedule":
                return scan_schedule(keyspace, key, selection, cursor, length)
            case _:
                is_sharded = self._watcher.channels.is_sharded(key)
                node = self._deployment.primaries(keyspace.db)[0]
                if is_sharded:
                    node = self._deployment.node(keyspace.servers_for([key])[0], keyspace.db)
                return self._tails.tail(node, key, is_sharded=is_sharded)

    def search(self, queues: Sequence[Queue], wanted: Wanted) -> Searching:
        for scope in dict.fromkeys(queue.scope for queue in queues):
            within = [queue for queue in queues if queue.scope == scope]
            scan = partial(self.scan, cursor=None, max_messages=None)
            yield from search_database(Keyspace(self._deployment, int(scope)), within, wanted, scan)

    def prepare(self, order: Order[Action], scans: Scans) -> Operation:
        keyspace = self._keyspace(order.address)
        if not (prepare := _HALVES.get(order.request.name())):
            raise not_possible(order.address)
        shared = self, self._settings, self._watcher, self._tails, self._overlap
        context = Context(*shared, scans, keyspace, FailoverGuard(keyspace), deleted=self._deleted)
        operation = prepare(order, context)
        return operation if context.task_owner(order) else context.guarded(operation, order.address)

    def _keyspace(self, address: Address) -> Keyspace:
        if address.kind == "channel":
            return Keyspace(self._deployment, self._watcher.default_db)
        watched = self._deployment.endpoint.db
        if not (address.scope.isdecimal() and len(address.scope) < 6):
            raise BadRequest("bad-scope", "On Redis, `scope` is a database number.")
        if watched not in (None, int(address.scope)):
            raise BadRequest("bad-scope", f"Broker {self.name} covers only database {watched}.")
        return Keyspace(self._deployment, int(address.scope))
