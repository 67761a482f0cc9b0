"""Celery on RabbitMQ. The broker tells who consumes; events and results tell the rest."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.brokers.base import Operation
from dashboard.brokers.frameworks.celery.app import App, named_backend
from dashboard.brokers.frameworks.celery.event_queue import EXCHANGE, EventQueue
from dashboard.brokers.frameworks.celery.events import HeardTask
from dashboard.brokers.frameworks.celery.failed_tasks import FailedTasks
from dashboard.brokers.frameworks.celery.failures import Origin
from dashboard.brokers.frameworks.celery.owner import HELD, FailureOwner
from dashboard.brokers.frameworks.celery.rabbitmq_scans import scan_failed, scan_held
from dashboard.brokers.frameworks.celery.retry_errors import Attempt
from dashboard.brokers.frameworks.celery.workers import (
    HELD_STATES,
    LOST,
    Crew,
    Seen,
    place_workers,
    read_workers,
)
from dashboard.brokers.frameworks.rabbitmq_base import Host, RabbitAdapter, with_tasks
from dashboard.brokers.frameworks.recent_failures import SAMPLE
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.task_moves import state_of
from dashboard.brokers.scans import Batches
from dashboard.model.errors import Refused
from dashboard.model.message import Selection
from dashboard.model.queue import Framework, Queue
from dashboard.model.tasks import Tasks, TaskState

if TYPE_CHECKING:
    from dashboard.brokers.frameworks.celery.rabbitmq_changes import RecordChanges

_CELERY = Framework(name=FailureOwner.framework, holds_scheduled=True)
_MAILBOX = ".celery.pidbox"  # after a worker's name: its queue for commands
_READ_ONLY = "Hearing Celery's events takes a queue of our own, which read-only mode does without."
_UNTOLD = (
    "RabbitMQ does not show what a worker holds. Scheduled tasks are told apart only if it sends "
    "events (`worker_send_task_events`), and took them while Queuedeck was listening."
)
_Held = dict[TaskState, list[HeardTask]]
# The virtual hosts of one broker share its result backend.
_neighbours = weakref.WeakKeyDictionary[object, list["CeleryOnRabbit"]]()


class CeleryOnRabbit(RabbitAdapter):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._topic = f"celery/{host.vhost}"
        self._app = App(host.memory, f"results/{host.vhost}")
        self._names = set(host.memory.load(self._topic))  # a queue outlives its workers
        self._routes: set[str] = set()  # every queue that a record could name
        self._listener: EventQueue | None = None
        self._changes: RecordChanges | None = None
        self._held: dict[str, _Held] = {}
        self._peers = peers = _neighbours.setdefault(host.management, [])
        known = peers[0]._app.results or peers[0]._app.problem if peers else None
        self._app.use(known or named_backend(host.settings, host.broker, host.clock))
        peers.append(self)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        if self in self._peers:
            self._peers.remove(self)
        if self._app.results and not self._peers:
            self._app.results.close()

    def claim(self, queues: Mapping[str, Queue]) -> Mapping[str, Queue]:
        app, now = self._app, self.host.clock.now()
        self._listen(queues)
        self._recognise(queues)
        if not (names := self._names & queues.keys()):
            return {}
        seen = self._read_workers(names, now)
        app.events.forget_old(now)
        is_ours = app.results and self._place(Origin(0, None)) == ""
        app.update(names, self._place, app.results.databases if app.results and is_ours else ())
        crews = place_workers(seen, app, names, is_alone=len(names) == 1 and not app.served)
        self._held = self._read_held(seen, now)
        if self._changes:
            self._changes.note_queues(queues)
        return {name: self._with_tasks(queues[name], crews[name], now) for name in names}

    def _listen(self, queues: Mapping[str, Queue]) -> None:
        """The exchange is Celery's to declare. A worker's own queue on it is the earliest sign."""
        host = self.host
        if self._listener or host.settings.is_read_only(host.broker):
            return
        topology = host.statistics.topologies.get(host.vhost)
        is_there = topology and EXCHANGE in topology.exchanges
        if is_there or any(name.startswith(f"{EXCHANGE}.") for name in queues):
            self._listener = EventQueue(host, self._app.events)

    def _recognise(self, queues: Mapping[str, Queue]) -> None:
        results, before = self._app.results, self._names
        recorded = {origin.routing_key for origin in results.listing.groups} if results else set()
        self._routes = {*queues}
        expected = {*before, *recorded, "celery"}
        self._names = {name for name, q in queues.items() if _holds_tasks(q, name in expected)}
        if changed := before ^ self._names:
            changes = {name: "" if name in self._names else None for name in changed}
            self.host.memory.save(self._topic, changes)

    def _place(self, origin: Origin) -> str | None:
        route = origin.routing_key
        peers = [peer for peer in self._peers if peer._names]
        if route and (named := [peer for peer in peers if route in peer._routes]):
            is_first = self is min(named, key=lambda peer: peer.host.vhost)
            return route if is_first and route in self._names else None
        if route:
            return self._bound_to(route) if len(peers) == 1 else None
        return "" if self is min(peers, key=lambda peer: peer.host.vhost) else None

    def _bound_to(self, routing_key: str) -> str | None:
        """A record has a routing key and no exchange, so every exchange is tried."""
        topology = self.host.statistics.topologies.get(self.host.vhost)
        exchanges = topology.exchanges if topology else ()
        reaches = (
            topology.reach(each, routing_key, self._routes) for each in exchanges if topology
        )
        return min((n for each in reaches for n in each.queues if n in self._names), default=None)

    def _read_workers(self, names: set[str], now: float) -> list[Seen]:
        """A worker takes its commands and its tasks over one connection, which gives its name."""
        app, vhost, by_queue = self._app, self.host.vhost, self.host.statistics.consumers.by_queue
        named = {
            consumer.connection: name.removesuffix(_MAILBOX)
            for (scope, name), consumers in by_queue.items()
            if scope == vhost and name.endswith(_MAILBOX)
            for consumer in consumers
        }
        connected, since = set(named.values()), self._listener.since if self._listener else None
        seen = read_workers(app.events, since, lambda key, _: key[0] in connected, now)
        heard, holding = {each.key[0] for each in seen}, Counter[str]()
        served: dict[str, set[str]] = defaultdict(set)
        for name in names:
            for consumer in by_queue.get((vhost, name), ()):
                worker = named.get(consumer.connection)
                if worker := worker or (None if heard - connected else consumer.connection):
                    served[worker].add(name)
                    holding[worker] += consumer.pending or 0
        app.served = {name: each for name, each in app.served.items() if name in heard} | served
        return seen + [
            Seen((name, ""), name, "busy" if holding[name] else "idle", None, (), holding[name])
            for name in sorted(served.keys() - heard)
        ]

    def _read_held(self, seen: list[Seen], now: float) -> dict[str, _Held]:
        app, live = self._app, {each.key for each in seen if each.state != "gone"}
        held: dict[str, _Held] = defaultdict(lambda: defaultdict(list))
        running = {task.id for each in seen for task in each.running}
        with app.events.lock:
            tasks = [task for task in app.events.open.tasks.values() if task.worker in live]
        for task in tasks:
            if task.id in running or not task.started_at:
                later: TaskState = "retrying" if task.retries else "scheduled"
                state: TaskState = later if task.eta and task.eta > now else "active"
                held[app.queue_of(task) or app.default][state].append(task)
        return {name: dict(states) for name, states in held.items()}

    def _with_tasks(self, queue: Queue, crew: Crew, now: float) -> Queue:
        app, name, unacked = self._app, queue.name, queue.figures.in_flight
        held = self._held.get(name, {})
        later = [*held.get("scheduled", ()), *held.get("retrying", ())] if unacked else []
        is_told = unacked is not None and (
            sum(map(len, held.values())) >= unacked
            or (crew.is_heard_whole and not app.events.open.has_overflowed)
        )
        running = len(crew.running) + crew.untold
        retrying = sum(bool(task.retries) for task in later)
        failed = app.failed.get(name, FailedTasks())
        # A running task may have been acknowledged or not; one that waits for its turn has not.
        taken = max(0, (unacked or 0) - len(later))
        active = max(taken, running + min(taken, len(held.get("active", ())) - len(crew.running)))
        states: dict[TaskState, int | None] = {
            "waiting": queue.figures.ready,
            "active": active if is_told else running if app.events.workers else None,
            "scheduled": len(later) - retrying if is_told else None,
            "retrying": retrying if is_told else None,
            "failed": failed.count,
        }
        listable = {"waiting": queue.read_by, "failed": failed.count is not None}
        actions: dict[str, frozenset[TaskState]] = {
            each: frozenset(["failed"])
            for each in ("retry", "discard")
            if not app.why_not(name, each)
        }
        if "discard" in queue.can:
            actions["discard"] = actions.get("discard", frozenset()).union(["waiting"])
        readable = frozenset(s for s in states if listable.get(s, app.events.has_tasks))
        attempts = sorted(
            Attempt(t.heard_at, t.id, t.name or "", t.arguments.encode(errors="replace"))
            for t in later
            if t.retries
        )
        times, is_losing = [each.failed_at for each in attempts], crew.loses_tasks()
        tasks = Tasks(
            states=states,
            readable=readable,
            browsable=readable - {"waiting"},
            actions=actions,
            workers=crew.workers,
            out_of_reach=HELD_STATES,
            failures=app.failures(name, times, attempts[-SAMPLE:], now)
            if is_told
            else failed.failures(now),
            next_due_at=min((task.eta for task in later if task.eta), default=None),
            loses_held=is_losing,
            notes=(*app.notes_on(name), *[LOST] * is_losing, *self._notes(is_told)),
        )
        framework = replace(_CELERY, scheduled=len(later) if is_told else None, failed=failed.count)
        return with_tasks(queue, framework, tasks)

    def _notes(self, is_told: bool) -> list[str]:
        if self.host.settings.is_read_only(self.host.broker):
            return [_READ_ONLY]
        if problem := self._listener and self._listener.problem:
            return [f"Celery's events cannot be heard. {problem}"]
        return [] if is_told else [_UNTOLD]

    def scan(self, queue: Queue, selection: Selection, cursor: str | None) -> Batches:
        state = cast(TaskState, selection.state)
        if state == "failed":
            return scan_failed(self._app, queue.name, selection, cursor)
        return scan_held(self._held.get(queue.name, {}).get(state, []), selection, cursor)

    def prepare(self, order: Order[Action], context: Context) -> Operation | None:
        if (state := state_of(order)) == "waiting":
            return None
        name, action = order.address.name, order.request.name()
        if state != "failed" or action not in ("retry", "discard", "restore"):
            raise Refused(*HELD)
        if refusal := self._app.why_not(name, "retry" if action == "retry" else "discard"):
            raise Refused(*refusal)
        # Imported here, as the RabbitMQ broker needs no Redis client without a result backend.
        from dashboard.brokers.frameworks.celery.rabbitmq_changes import RecordChanges

        self._changes = self._changes or RecordChanges(
            self.host, self._app, self._app.home(name) or 0
        )
        return self._changes.prepare(order, context)


def _holds_tasks(queue: Queue, is_expected: bool) -> bool:
    """A client's queue for replies has the same consumer tags as a worker's, but is temporary."""
    policy = queue.policy
    if queue.role == "bookkeeping" or (policy and (policy.auto_delete or policy.exclusive)):
        return False
    if queue.framework:
        return queue.framework.name == _CELERY.name
    return is_expected and not queue.subscribers
