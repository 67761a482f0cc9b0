"""What Celery's queues in one Redis database share: held tasks, events and results."""

import re
import weakref
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from dashboard.brokers.frameworks.celery.app import App, named_backend
from dashboard.brokers.frameworks.celery.bindings import BINDINGS, Binding, parse_bindings
from dashboard.brokers.frameworks.celery.events import HeardTask, HeardWorker, WorkerKey
from dashboard.brokers.frameworks.celery.failed_tasks import FailedTasks
from dashboard.brokers.frameworks.celery.failures import Origin
from dashboard.brokers.frameworks.celery.unacked import Held, Tally, Unacked
from dashboard.brokers.frameworks.celery.workers import (
    HELD_STATES,
    LOST,
    Seen,
    is_silent,
    place_workers,
    read_workers,
)
from dashboard.brokers.frameworks.database import Database, Shared
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.names import to_text
from dashboard.model.tasks import Tasks, TaskState

if TYPE_CHECKING:
    from dashboard.brokers.redis.listening import Listener

_EVENTS = (
    *(b"/worker." + each for each in (b"online", b"heartbeat", b"offline")),
    *(b"/task." + each for each in (b"multi", b"sent", b"received", b"started", b"succeeded")),
    *(b"/task." + each for each in (b"failed", b"retried", b"rejected", b"revoked")),
    b"",  # with `fanout_patterns` off
)
_PATTERN_CLIENT = re.compile(rb"^id=(\d+) .* db=(\d+) .*psub=[1-9]", re.MULTILINE)
_UNPLACED = "Celery does not say which queues a worker takes from, so some here may not serve this."
# The databases of one server may share a result backend.
_neighbours = weakref.WeakKeyDictionary[object, list["CeleryShared"]]()


class _Envelope(Struct):
    body: str


class CeleryShared(Shared):
    def __init__(self, database: Database, prefix: bytes) -> None:
        super().__init__(database, prefix)
        self.db, self._deployment = database.keyspace.db, database.keyspace.deployment
        self.app = App(database.memory, f"results/{self.db}/{prefix.hex()}")
        self.unacked = Unacked(prefix)
        self.tasks: dict[str, Tasks] = {}  # by queue, without the waiting ones
        self.running: dict[str, list[HeardTask]] = {}
        self.consumers: dict[str, int | None] = {}
        self.cutoff = 0.0  # a held task that is due by then counts as active
        self.exchanges: set[bytes] = set()
        self.rebind: Callable[[bytes, Binding], None] | None = None
        self._is_named = bool(database.settings.brokers[database.broker].result_backend)
        self._peers: list[CeleryShared] = []
        self._listener: Listener | None = None
        self._names: frozenset[str] = frozenset()
        self._bindings: list[Binding] = []
        self._routes: dict[str, str | None] = {}
        self._subscribers: set[bytes] = set()  # the ids of clients that may be workers
        self._has_subscribers = False  # other than ourselves
        self._dropped_at = self._clients_at = self._bindings_at = 0.0

    def poll(self, now: float) -> Pipelined[None]:
        names = frozenset(map(to_text, self.queues))
        if names != self._names or now >= self._bindings_at:
            self._names = names
            yield from self._read_bindings(now)
        listener = self._listener or self._start()
        yield from self.unacked.poll(self._place_held, now)
        yield from self._read_subscribers(listener.since, now)
        app, results = self.app, self.app.results
        app.events.forget_old(now)
        found = results.databases if results else ()
        app.update(names, self._place, [db for db in found if self._place(Origin(db, None)) == ""])
        before = self.tasks, self.consumers
        self._describe(read_workers(app.events, listener.since, self._is_connected, now), now)
        self.version += before != (self.tasks, self.consumers)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        if self.app.results:
            self.app.results.close()
        _neighbours.pop(self._deployment, None)

    def queue_for(self, routing_key: str) -> str | None:
        """It may be one that is not watched."""
        if routing_key in self._names:
            return routing_key
        if routing_key not in self._routes and len(self._routes) < 10_000:
            bound = (each.queue for each in self._bindings if each.matches(routing_key.encode()))
            self._routes[routing_key] = next(map(to_text, bound), None)
        return self._routes.get(routing_key)

    def _start(self) -> "Listener":
        from dashboard.brokers.frameworks.celery.results import Results
        from dashboard.brokers.redis.listening import Listener

        database, clock = self.database, self._deployment.clock.local

        def hear(_: bytes, message: bytes) -> None:
            with suppress(ValueError, RecursionError):
                body = msgspec.json.decode(message, type=_Envelope).body
                self.app.events.hear(b64decode(body), clock.now())

        channels = [b"%s/%d.celeryev%s" % (self.prefix, self.db, each) for each in _EVENTS]
        self._listener = Listener(database.keyspace, "SUBSCRIBE", channels, hear)
        self._peers = peers = _neighbours.setdefault(self._deployment, [])
        self.app.use(
            (peers and (peers[0].app.results or peers[0].app.problem))
            or named_backend(database.settings, database.broker, clock)
            or Results(self._deployment, database.settings.interval)
        )
        peers.append(self)
        return self._listener

    def _read_bindings(self, now: float) -> Pipelined[None]:
        self._bindings_at = now + 30 + len(self.exchanges) / 10
        exchanges = sorted(self.exchanges)
        replies = yield [("SMEMBERS", self.prefix + BINDINGS + each) for each in exchanges]
        self._bindings, self._routes, bound = [], {}, set()
        for exchange, members in zip(exchanges, replies, strict=True):
            for binding in parse_bindings(or_else(members, ())):
                self._bindings.append(binding)
                if self.rebind and binding.queue not in bound:
                    self.rebind(exchange, binding)
                bound.add(binding.queue)

    def _place_held(self, held: Held) -> str:
        queue = self.queue_for(held.route) or held.route
        self.app.learn(queue, held.task)
        if heard := self.app.events.open.tasks.get(held.id or ""):
            heard.queue = queue
            self.app.learn(queue, None, heard.worker_name)
        return queue

    def _place(self, origin: Origin) -> str | None:
        """Results belong to the broker in their own database, or else to the nearest before it."""
        route, results = origin.routing_key, self.app.results
        peers = [p for p in self._peers if p.queues and (route is None or p.queue_for(route))]
        others = results.brokers - {p.db for p in self._peers} if results else frozenset()
        rivals = [] if self._is_named else [db for db in others if route is None or db == origin.db]
        places = [(p.db, p.prefix) for p in peers] + [(db, b"") for db in rivals]
        nearest = min(
            places, key=lambda p: (p[0] > origin.db, abs(p[0] - origin.db), p), default=()
        )
        if nearest != (self.db, self.prefix):
            return None
        queue = self.queue_for(route) if route else ""
        return queue if not queue or queue in self._names else None

    def _read_subscribers(self, since: float | None, now: float) -> Pipelined[None]:
        """Each worker subscribes to a pattern, so while no such client has left, none has died."""
        with self.app.events.lock:
            workers = list(self.app.events.workers.values())
        is_unsure = any(
            now - each.first_at < 5
            or (each.period and is_silent(each, since, now + 1) and each.seen_at > self._dropped_at)
            for each in workers
        )
        if not workers or now - self._clients_at < (0.5 if is_unsure else 15):
            return
        self._clients_at, listed = now, None
        if self.database.sees_clients:
            listed = or_else((yield [("CLIENT", "LIST", "TYPE", "pubsub")])[0])
        found = _PATTERN_CLIENT.findall(listed or b"")
        ids = {id_ for id_, db in found if int(db) == self.db}
        own = self.app.results.is_listening_in(self.db) if self.app.results else False
        self._has_subscribers = len(ids) > (own and not self._is_named)
        if not self._has_subscribers or self._subscribers - ids:
            self._dropped_at = now
        self._subscribers = ids

    def _is_connected(self, _: WorkerKey, worker: HeardWorker) -> bool:
        """One that sends no heartbeats is silent whenever it is idle."""
        return self._dropped_at < worker.seen_at if worker.period else self._has_subscribers

    def _describe(self, seen: list[Seen], now: float) -> None:
        app, names, tallies = self.app, self._names, self.unacked.tallies
        is_alone = len(names | {to_text(each.queue) for each in self._bindings}) == 1
        # What dead workers hold does not become active, but overdue.
        is_dead = seen and all(each.state == "gone" for each in seen)
        self.cutoff = max(each.seen_at or now for each in seen) if is_dead else now
        crews = place_workers(seen, app, names, is_alone=is_alone)
        described: dict[str, Tasks] = {}
        quiet: dict[object, Tasks] = {}  # most of a large fleet are alike
        for name, crew in crews.items():
            failed = app.failed.get(name) or FailedTasks()
            is_quiet = not (crew.workers or failed.listed or name in (tallies or ()))
            if is_quiet and failed.count in quiet:
                described[name] = quiet[failed.count]
                continue
            tally = None if tallies is None else tallies.get(name) or Tally()
            states: dict[TaskState, int | None] = dict.fromkeys(("active", "scheduled", "retrying"))
            if tally:
                states.update(tally.counts(self.cutoff).items())
                acknowledged = sum(task.id not in tally.ids for task in crew.running)
                states["active"] = max((states["active"] or 0) + acknowledged, crew.untold)
            held = tally or Tally()
            is_losing = crew.loses_tasks(held.ids)
            described[name] = Tasks(
                states={**states, "failed": failed.count},
                workers=crew.workers,
                out_of_reach=HELD_STATES,
                failures=app.failures(name, held.failed_at, held.latest, now)
                if tally
                else failed.failures(now),
                next_due_at=tally.next_due_at(self.cutoff) if tally else None,
                loses_held=is_losing,
                notes=app.notes_on(name) + (_UNPLACED,) * crew.has_guesses + (LOST,) * is_losing,
            )
            if is_quiet:
                quiet[failed.count] = described[name]
        self.tasks, self.running = described, {name: crew.running for name, crew in crews.items()}
        self.consumers = {name: crew.live for name, crew in crews.items()}
