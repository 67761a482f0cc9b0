"""The Broker protocol for RabbitMQ."""

import threading
import weakref
from functools import cache, partial

from msgspec.structs import replace

from dashboard.actions.base import Action, Order, QueueOrder
from dashboard.actions.close_connection import CloseConnection
from dashboard.actions.discard import Discard
from dashboard.actions.publish import PublishOrder
from dashboard.actions.requeue import RequeueOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Memory, Operation
from dashboard.brokers.rabbitmq.change.connections import prepare_close
from dashboard.brokers.rabbitmq.change.moves import Moves
from dashboard.brokers.rabbitmq.change.private_exchanges import Leftovers
from dashboard.brokers.rabbitmq.change.publish import Publishing
from dashboard.brokers.rabbitmq.change.surroundings import Surroundings
from dashboard.brokers.rabbitmq.change.targets import Targets
from dashboard.brokers.rabbitmq.endpoint import parse_endpoint
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.policy import inspect
from dashboard.brokers.rabbitmq.read.looks import scan_by_look
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.read.streams import scan_stream
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.rabbitmq.watch.passive import PassiveWatcher
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.brokers.rabbitmq.watch.watcher import Watcher
from dashboard.brokers.scans import Batches, Scans
from dashboard.brokers.selection import Overlap, require_field_to_reset
from dashboard.model.address import Address
from dashboard.model.clock import Clock
from dashboard.model.errors import BadRequest, Refused, Unavailable
from dashboard.model.message import Selection
from dashboard.model.names import queue_id
from dashboard.model.queue import Queue, Role
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings


class RabbitBroker:
    kind = "rabbitmq"

    def __init__(self, name: str, settings: Settings, memory: Memory, clock: Clock) -> None:
        self.name = name
        self._settings, self._clock = settings, clock
        self._endpoint = endpoint = parse_endpoint(settings.brokers[name].url, f"broker {name}")
        self._management = Management(endpoint)
        self._watcher = Watcher(name, self._management, endpoint.vhost, settings, memory, clock)
        self._leftovers = Leftovers(self._management)
        self._passive = PassiveWatcher(name, endpoint, settings)
        self._managed = endpoint.management is not None  # as of the last poll
        self._overlap = Overlap()
        self._turns = weakref.WeakValueDictionary[str, threading.Lock]()
        self._lock = threading.Lock()

    def poll(self) -> Reading:
        if self._endpoint.management is None:
            return self._passive.poll()
        try:
            reading = self._watcher.poll()
        except Unavailable as error:
            self._watcher.statistics.forget()
            return self._fall_back(error)
        self._managed = True
        self._passive.close()
        if not self._settings.is_read_only(self.name):
            self._leftovers.remove(self._watcher.statistics.topologies)
        return reading

    def _fall_back(self, error: Unavailable) -> Reading:
        """Where queues were known, stale figures say more than an empty list."""
        if not self._endpoint.queues and (self._watcher.queues or error.state == "denied"):
            raise error
        reading = self._passive.poll()
        self._managed = False
        advice = "Give its address as ?management=…, or name queues with ?management=off&queue=…."
        gap = error.detail if self._endpoint.queues else f"{error.detail} {advice}"
        return replace(reading, facts=replace(reading.facts, gaps=(gap,)))

    def refresh(self, queue_id: str) -> None:
        """Totals are read in every poll, and asking sooner makes the statistics no fresher."""

    def close(self) -> None:
        self._passive.close()
        self._management.close()

    def scan(
        self, queue: Queue, selection: Selection, cursor: str | None, enough: int | None
    ) -> Batches:
        if selection.state == "pending":
            raise Refused("not-possible", "RabbitMQ does not show messages that a consumer holds.")
        source = self._source(queue)
        if source.policy.type == "stream":
            return scan_stream(source, selection, cursor)
        return scan_by_look(source, selection, cursor, enough)

    def prepare(self, order: Order[Action], scans: Scans) -> Operation:
        match order:
            case PublishOrder(address=to):
                return self._publishing(to).prepare_publish(
                    order, partial(self._surroundings, to.scope)
                )
            case RestoreOrder():
                return self._publishing(order.address).prepare_restore(order)
            case SelectionOrder():
                operation = self._moves(order).prepare(scans)
                if isinstance(order, RequeueOrder):
                    require_field_to_reset(order, operation, self, scans)
                return operation
            case QueueOrder(request=CloseConnection(), source=source):
                window = self._settings.window_for(self.name, source.scope, source.name)
                return prepare_close(
                    order,
                    lambda: self._watcher.queues,
                    self._management,
                    self._clock.now() - window,
                )
        raise Refused("not-possible", "That cannot be done to a RabbitMQ queue.")

    def _publishing(self, to: Address) -> Publishing:
        if to.kind not in ("rabbitmq", "exchange"):
            raise BadRequest("bad-kind", "On RabbitMQ, the kind is `rabbitmq` or `exchange`.")
        if self._endpoint.vhost not in (None, to.scope) or not 0 < len(to.scope.encode()) < 256:
            raise BadRequest("bad-scope", f"Broker {self.name} does not cover that virtual host.")
        self._refuse_under_alarm()
        targets = self._targets(to.scope) if self._managed else None
        return Publishing(to, self._endpoint, targets, self._observer(to.scope))

    def _moves(self, order: SelectionOrder[Action]) -> Moves:
        vhost = order.source.scope
        to = order.to if isinstance(order, RequeueOrder) else None
        if isinstance(to, Address) and (to.kind, to.scope) != ("rabbitmq", vhost):
            raise Refused("bad-target", "Choose a queue in the same virtual host.")
        source = self._source(order.source)
        if not isinstance(order.request, Discard) or source.policy.delivery_limit is not None:
            self._refuse_under_alarm()
        return Moves(order, source, self._targets(vhost), self._overlap, self._observer(vhost))

    def _observer(self, vhost: str) -> QueueObserver:
        surroundings = partial(self._surroundings, vhost)

        def untouched_for(name: str) -> float:
            return self._watcher.seconds_since_touch(queue_id(self.name, vhost, "rabbitmq", name))

        return QueueObserver(self._endpoint, self._management, vhost, surroundings, untouched_for)

    def _surroundings(self, vhost: str) -> Surroundings:
        return Surroundings(self._management, vhost, self._watcher.queues)

    def _refuse_under_alarm(self) -> None:
        alarms = self._watcher.statistics.read_alarms() if self._managed else []
        if blocking := next((alarm for alarm in alarms if alarm.blocks_publishers), None):
            raise Refused("broker-alarm", f"Nothing can be published now: {blocking.text}.")

    def _source(self, queue: Queue) -> Source:
        inspector = partial(
            inspect, self._management if self._managed else None, queue.scope, queue.name
        )
        origins = Origins(self._topology(queue.scope), self._roles(queue.scope))
        with self._lock:
            turn = self._turns.setdefault(queue.id, threading.Lock())
        return Source(queue, inspector, self._endpoint, origins, turn, self._watcher.touch)

    def _targets(self, vhost: str) -> Targets:
        tags = cache(lambda: self._management.get("whoami")["tags"])
        return Targets(
            lambda name: inspect(self._management, vhost, name),
            self._topology(vhost),
            set(self._roles(vhost)),
            lambda user: user == self._endpoint.user or "impersonator" in tags(),
        )

    def _topology(self, vhost: str) -> Topology:
        return self._watcher.statistics.topologies.get(vhost) or Topology()

    def _roles(self, vhost: str) -> dict[str, Role | None]:
        return {q.name: q.role for q in self._watcher.queues.values() if q.scope == vhost}
