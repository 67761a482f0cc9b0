"""One poll of a whole deployment."""

import threading
from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from dashboard.brokers.base import MAX_QUEUES, TOO_MANY_QUEUES, Memory
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.redis.deployment import Deployment, Keyspace
from dashboard.brokers.redis.read.tail import Subscriptions
from dashboard.brokers.redis.watch import deferral
from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.base import Poll
from dashboard.brokers.redis.watch.catalog import Catalog
from dashboard.brokers.redis.watch.channels import ChannelWatch
from dashboard.brokers.redis.watch.discovery import Found, identify
from dashboard.brokers.redis.watch.hazards import HazardWatch
from dashboard.brokers.redis.watch.server import read_servers
from dashboard.brokers.redis.watch.wipes import LossRecord
from dashboard.model.address import Address
from dashboard.model.details import Side
from dashboard.model.errors import Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.routing import Route, Stop
from dashboard.model.settings import Settings


class Watcher:
    def __init__(
        self,
        name: str,
        deployment: Deployment,
        settings: Settings,
        memory: Memory,
        tails: Subscriptions,
    ) -> None:
        self.catalogs: dict[int, Catalog] = {}
        self.queues: dict[str, Queue] = {}
        self.default_db = deployment.endpoint.db or 0
        self.channels = ChannelWatch(name, str(self.default_db), settings, tails)
        self._name, self._deployment, self._tails = name, deployment, tails
        self._settings, self._memory = settings, memory
        self._activity = Activity(deployment, self.default_db, settings.interval)
        self.losses = LossRecord(memory, self._activity, settings)
        self._hazards = HazardWatch(settings)
        self._databases = {self.default_db}
        self._lock = threading.Lock()
        self._add_known_databases(settings)

    def reconfigure(self, old: Settings, new: Settings) -> None:
        """On the poller's thread. If it raises `Unavailable`, it can be called again."""
        name = self._name
        if (old.queues, old.brokers[name]) == (new.queues, new.brokers[name]):
            return
        if _choice_of_channels(old, name) != _choice_of_channels(new, name):
            self.channels = ChannelWatch(name, str(self.default_db), new, self._tails)
        self._add_known_databases(new)
        for catalog in self.catalogs.values():
            catalog.reconfigure(old, new)

    def _add_known_databases(self, settings: Settings) -> None:
        if self._deployment.endpoint.db is None:
            declared = (rule.scope or "" for rule in settings.declared_on(self._name))
            known = *self._memory.load("databases"), *declared
            self._databases |= {int(db) for db in known if db.isdecimal()}

    def poll(self) -> Reading:
        try:
            return self._read()
        except Unavailable:
            self._deployment.probe_again()
            self.channels.probe_again()
            self._activity.note_failed_poll()
            raise

    def refresh(self, queue_id: str) -> None:
        """Have the next poll read this queue's details."""
        if queue := self.queues.get(queue_id):
            catalog = self.catalogs[int(queue.scope)]
            if watch := catalog.watches.get(to_bytes(queue.key or queue.name)):
                watch.turn.request()

    def forget(self, deleted: Address) -> None:
        """On the poller's thread. A deleted list looks like an empty one, which stays listed."""
        if (queue := self.queues.get(deleted.id)) and not queue.declared:
            self.catalogs[int(deleted.scope)].remove(to_bytes(deleted.name))

    def announce(self, target: Address, push: Side | None) -> None:
        """List a job's target at once, even if a consumer empties it before discovery sees it."""
        key = to_bytes(target.name)
        if target.kind == "channel":
            self.channels.announce(key, self._deployment.clock.local.now())
        elif catalog := self.catalogs.get(int(target.scope)):
            found = Found(key, "list" if target.kind == "list" else "stream")
            catalog.announced.append((found, push))

    def changing(self, db: int, keys: list[bytes]) -> AbstractContextManager[None]:
        """While a job changes these keys, nothing is learnt from them about their producers."""
        catalog = self.catalogs.get(db)
        return catalog.own_changes.during(keys) if catalog else nullcontext()

    def owner_of(self, keyspace: Keyspace, key: bytes, key_type: str) -> FrameworkQueue | None:
        """The framework's queue that a key is part of, whether or not a poll has found it."""
        catalog = self.catalogs.get(keyspace.db)
        if catalog and key in catalog.owners:
            return catalog.owners[key]
        found = keyspace.run(identify(key, key_type, self._deployment.clock.now()))
        if not (found and found.owner):
            return None
        if catalog:
            return found.owner.attach(catalog.database)
        return found.owner.attach(Database(self._name, keyspace, self._settings, self._memory))

    def _read(self) -> Reading:
        deployment = self._deployment
        deployment.locate()
        nodes = deployment.primaries(self.default_db)
        servers = read_servers(deployment, nodes)
        deployment.clock.ahead = servers.clock_ahead
        if deployment.endpoint.db is None and (new := servers.databases - self._databases):
            self._databases |= new
            self._memory.save("databases", dict.fromkeys(map(str, new), ""))
        infos = list(servers.infos.values()) if len(servers.infos) == len(nodes) else []
        self._activity.begin_poll(infos, deployment.clock.local.now())
        changing = sum(each.prober.changing for each in self.catalogs.values())
        is_busy = changing > deferral.MANY_CHANGING
        poll = Poll(deployment, servers.replica, self._activity.has_expiring_keys, is_busy)
        queues, unread = self._read_databases(poll)
        gaps = [*servers.facts.gaps, deployment.gap, *unread]
        self.losses.save()
        self._activity.deferred_polls = (
            deferral.LONGEST_SECONDS / self._settings.interval if is_busy else 0
        )
        hazards = self._hazards.read(servers.infos, self.losses.latest, poll.now)
        queues |= self.channels.read(deployment, poll.now, self._hides)
        walks = [w for catalog in self.catalogs.values() for w in catalog.discovery.walks.values()]
        overflowed = any(catalog.overflowed for catalog in self.catalogs.values())
        gaps += [self.channels.gap, *(walk.gap for walk in walks)]
        gaps.append(TOO_MANY_QUEUES if overflowed else None)
        facts = replace(
            servers.facts,
            alarms=tuple(each.text for each in self._hazards.alarms) if servers.infos else None,
            pattern_subscriptions=self.channels.patterns,
            scopes=tuple(map(str, sorted(self._databases))),
            kinds=("stream", "list", "channel"),
            discovered=1 if overflowed else sum(walk.progress for walk in walks) / len(walks),
            gaps=tuple(dict.fromkeys(filter(None, gaps))),
            notes=("This is a replica, which refuses changes.",) if servers.replica else (),
        )
        self.queues = queues
        deferred = (each for catalog in self.catalogs.values() for each in catalog.prober.deferred)
        return Reading(
            facts=facts,
            queues=queues,
            deferred=frozenset(filter(queues.__contains__, deferred)),  # a database may be denied
            routes=_failure_routes(queues, self._settings),
            hazards=hazards,
            group_moves=self._activity.group_moves,
        )

    def _read_databases(self, poll: Poll) -> tuple[dict[str, Queue], list[str | None]]:
        """Their queues, and a sentence for each database that this user may not read."""

        def read(db: int) -> str | None:
            try:
                self._catalog(db).read(poll, self._room)
            except Unavailable as error:
                if error.state != "denied" or db == self.default_db:
                    raise
                return f"Database {db} cannot be read. {error.detail}"
            done.append(db)
            return None

        done: list[int] = []
        queues: dict[str, Queue] = {}
        try:
            gaps = self._deployment.side_by_side(read, sorted(self._databases))
        finally:  # a watch that has been read expects its new counts, so it must also show them
            self._activity.note_keys_read()
            for db in sorted(done):
                queues |= self.catalogs[db].conclude(poll)
        return queues, gaps

    def _room(self) -> int:
        return MAX_QUEUES - sum(len(each.watches) for each in self.catalogs.values())

    def _hides(self, channel: bytes) -> bool:
        return any(each.database.hides(channel) for each in self.catalogs.values())

    def _catalog(self, db: int) -> Catalog:
        if db not in self.catalogs:
            keyspace = Keyspace(self._deployment, db)
            catalog = Catalog(
                self._name, keyspace, self._settings, self._memory, self._activity, self.losses
            )
            with self._lock:
                self.catalogs = self.catalogs | {db: catalog}  # a copy, as other threads read it
        return self.catalogs[db]


def _choice_of_channels(settings: Settings, broker: str) -> object:
    own = settings.brokers[broker]
    declared = {rule.match for rule in settings.declared_on(broker) if rule.kind == "channel"}
    return own.include, own.exclude, declared


def _failure_routes(queues: dict[str, Queue], settings: Settings) -> tuple[Route, ...]:
    return tuple(
        Route(
            scope=queue.scope,
            source=Stop(queue.id, queue.name),
            via="failure",
            target=Stop(failures.id, failures.name),
            certain=bool(settings.rule_for(queue.broker, queue.scope, queue.name).failure_list),
        )
        for queue in queues.values()
        if queue.failure_queue and (failures := queues.get(queue.failure_queue))
    )
