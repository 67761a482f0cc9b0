"""The Broker protocol for Redis: routes each request to the code for that kind of queue."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.actions.claim import Claim
from dashboard.actions.discard import Discard
from dashboard.actions.move_group import MoveGroup
from dashboard.actions.publish import Publish, PublishOrder
from dashboard.actions.remove_consumers import RemoveConsumers
from dashboard.actions.requeue import Requeue, RequeueOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.actions.selecting import SelectionOrder
from dashboard.brokers.base import Control, Memory, Operation, Step
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.change import elements, entries, groups, publish
from dashboard.brokers.redis.change.restore import prepare_restore
from dashboard.brokers.redis.change.selected_elements import Elements
from dashboard.brokers.redis.change.survival import Survival
from dashboard.brokers.redis.change.targets import ListTarget, StreamTarget, refuse_if_owned
from dashboard.brokers.redis.deployment import Deployment, Keyspace
from dashboard.brokers.redis.endpoint import parse_endpoint
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.brokers.redis.read.lists import ListReader, head_of
from dashboard.brokers.redis.read.schedules import scan_schedule
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.redis.read.tail import Subscriptions
from dashboard.brokers.redis.watch.watcher import Watcher
from dashboard.brokers.scans import Batches, Scans
from dashboard.brokers.selection import Overlap, require_field_to_reset
from dashboard.model.address import Address
from dashboard.model.clock import Clock
from dashboard.model.details import (
    Side,
)
from dashboard.model.element_ids import ElementId
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.message import Selection
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings


class RedisBroker:
    kind = "redis"

    def __init__(self, name: str, settings: Settings, memory: Memory, clock: Clock) -> None:
        self.name = name
        self._settings = settings
        endpoint = parse_endpoint(settings.brokers[name].url, f"broker {name}")
        self._deployment = Deployment(endpoint, clock)
        self._tails = Subscriptions(clock)
        self._overlap = Overlap()
        self._watcher = Watcher(name, self._deployment, settings, memory, self._tails.is_tailed)
        self._observers = Observers(lambda: self._watcher.queues, self._window)

    def poll(self) -> Reading:
        return self._watcher.poll()

    def refresh(self, queue_id: str) -> None:
        self._watcher.refresh(queue_id)

    def close(self) -> None:
        self._deployment.close()

    def scan(
        self, queue: Queue, selection: Selection, cursor: str | None, enough: int | None
    ) -> Batches:
        address, length = Address.of(queue), queue.figures.length
        keyspace, key = self._keyspace(address), to_bytes(address.name)
        match queue.kind:
            case "stream":
                return self._stream(address).scan(queue, selection, cursor)
            case "list":
                return self._list(address, queue.push).scan(selection, cursor, length)
            case "schedule":
                return scan_schedule(keyspace, key, selection, cursor, length)
            case _:
                return self._tails.tail(self._deployment.primaries(keyspace.db)[0], key)

    def prepare(self, order: Order[Action], scans: Scans) -> Operation:
        place, request = order.address, order.request
        survival = Survival(self._keyspace(place))
        operation = self._prepare(order, survival, scans)
        notes = survival.plan(
            key for each in {place, *operation.targets} for key in self._keys(each)
        )
        if isinstance(order, RequeueOrder):
            require_field_to_reset(order, operation, self, scans)
        answer = request.push if isinstance(request, Publish | Requeue) else None

        def run(control: Control) -> Iterator[Step]:
            if isinstance(request, Requeue) and request.source_push and place.kind == "list":
                self._watcher.announce(place, request.source_push)
            for target in operation.targets:
                self._watcher.announce(target, answer if target.kind == "list" else None)
            yield from survival.follow(operation.run, control)

        return replace(operation, run=run, notes=[*operation.notes, *notes])

    def _prepare(self, order: Any, survival: Survival, scans: Scans) -> Operation:
        if isinstance(order, PublishOrder):
            return self._publish(order)
        if isinstance(order, RestoreOrder):
            return self._restore(order, survival)
        source = Address.of(order.source)
        match order.source.kind, order.request:
            case "stream", Claim():
                return entries.prepare_claim(
                    order, self._stream(source), scans, self._window(source), self._observers
                )
            case "stream", Requeue():
                to = self._destination(order)
                target = StreamTarget(to, self._stream(to))
                return entries.prepare_requeue(
                    order,
                    self._stream(source),
                    scans,
                    target,
                    self._window(source),
                    self._observers,
                    survival,
                )
            case "stream", Discard():
                return entries.prepare_discard(
                    order, self._stream(source), scans, self._window(source), survival
                )
            case "stream", RemoveConsumers():
                return groups.prepare_removal(order, self._stream(source), self._window(source))
            case "stream", MoveGroup():
                return groups.prepare_move(order, self._stream(source))
            case "list", Requeue():
                into = self._list_target(self._destination(order), order.request.push)
                own_tail_push = order.request.push if into.address == source else None
                push = self._push(source, order.request.source_push or own_tail_push)
                chosen = self._elements(order, scans, push, into.push)
                return elements.prepare_requeue(
                    order, chosen, into, self._observers, survival, push
                )
            case "list", Discard():
                return elements.prepare_discard(
                    order, self._elements(order, scans, self._push(source)), survival
                )
        raise Refused("not-possible", f"That cannot be done to a Redis {source.kind}.")

    def _publish(self, order: PublishOrder) -> Operation:
        to, keyspace = order.address, self._keyspace(order.address)
        match to.kind:
            case "stream":
                refuse_if_owned(self._owner(to))
                return publish.to_stream(order, StreamTarget(to, self._stream(to)), self._observers)
            case "list":
                return publish.to_list(
                    order, keyspace, self._list_target(to, order.request.push), self._observers
                )
            case "channel":
                return publish.to_channel(order, keyspace, self._tails.is_tailed)
        raise BadRequest("bad-kind", "On Redis, publish to a stream, a list or a channel.")

    def _restore(self, order: RestoreOrder, survival: Survival) -> Operation:
        if order.address.kind == "stream":
            stream = StreamTarget(order.address, self._stream(order.address))
            if all(message.group is None for message in order.trashed.sample):
                stream.require_own_ids()
            add = "XCLAIM" if stream.has_producer_ids() else "XADD"
            return prepare_restore(order, survival, add, lambda _: stream.key)
        # The trash holds them from the end that was then thought to be the head.
        read_from = ElementId.parse(order.trashed.sample[0].id).guessed_head or head_of(order.push)
        into = self._list_target(order.address, None, "left" if read_from == "right" else "right")
        return prepare_restore(
            order,
            survival,
            into.verb,
            lambda message: into.key_for(elements.part_of(message)),
            last_first=head_of(into.push) != read_from,
        )

    def _destination(self, order: RequeueOrder) -> Address:
        source, to = order.source, order.to or Address.of(order.source)
        if to == "origin":
            fed_by = (q for q in self._watcher.queues.values() if q.failure_queue == source.id)
            if (origin := next(fed_by, None)) is None or next(fed_by, None):
                raise Refused("no-origin", f"{source.name} is not the failure list of one queue.")
            to = Address.of(origin)
        if (to.kind, to.scope) != (source.kind, source.scope):
            raise Refused("bad-target", f"Choose another {source.kind} in the same database.")
        refuse_if_owned(self._owner(to))
        return to

    def _keyspace(self, address: Address) -> Keyspace:
        if address.kind == "channel":
            return Keyspace(self._deployment, self._watcher.default_db)
        watched = self._deployment.endpoint.db
        if not (address.scope.isdecimal() and len(address.scope) < 6):
            raise BadRequest("bad-scope", "On Redis, `scope` is a database number.")
        if watched not in (None, int(address.scope)):
            raise BadRequest("bad-scope", f"Broker {self.name} covers only database {watched}.")
        return Keyspace(self._deployment, int(address.scope))

    def _stream(self, address: Address) -> StreamReader:
        return StreamReader(self._keyspace(address), address.name)

    def _keys(self, address: Address) -> tuple[bytes, ...]:
        owner = self._owner(address) if address.kind == "list" else None
        return owner.lists if owner else (to_bytes(address.name),)

    def _list(self, address: Address, push: Side | None, guess: Side | None = None) -> ListReader:
        owner = self._owner(address)
        lists = owner.lists if owner else (to_bytes(address.name),)
        return ListReader(self._keyspace(address), lists, push, owner, guess)

    def _elements(
        self,
        order: SelectionOrder[Action],
        scans: Scans,
        push: Side | None,
        guess: Side | None = None,
    ) -> Elements:
        source = order.source
        refuse_if_owned(self._owner(Address.of(source)))
        # A job records the direction that was polled. Any other must show in the elements' ids.
        recorded = push if push == source.push else None
        reader = self._list(Address.of(source), recorded, push or guess)
        return Elements(source, reader, order.selection, self._overlap, scans)

    def _list_target(
        self, address: Address, answer: Side | None, otherwise: Side | None = None
    ) -> ListTarget:
        keyspace, known = self._keyspace(address), self._push(address) or otherwise
        listed = address.id in self._watcher.queues
        return ListTarget(address, keyspace, self._owner(address), answer, known, listed)

    def _push(self, address: Address, answer: Side | None = None) -> Side | None:
        if owner := self._owner(address):
            return owner.push
        catalog = self._watcher.catalogs.get(int(address.scope))
        return catalog.push_of(to_bytes(address.name), answer) if catalog else answer

    def _owner(self, address: Address) -> FrameworkQueue | None:
        return self._watcher.owner_of(self._keyspace(address), to_bytes(address.name), address.kind)

    def _window(self, address: Address) -> float:
        return self._settings.window_for(self.name, address.scope, address.name)
