"""The Broker protocol for Redis: routes each request to the code for that kind of queue."""

from collections.abc import Iterator

from msgspec.structs import replace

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
from dashboard.brokers.redis.read.lists import ListReader, browse_schedule, guessed_head, head_of
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.redis.read.tail import Tails
from dashboard.brokers.redis.watch.watcher import Watcher
from dashboard.brokers.selection import Overlap
from dashboard.model import orders
from dashboard.model.clock import Clock
from dashboard.model.details import (
    Side,
)
from dashboard.model.errors import BadRequest, Refused
from dashboard.model.message import Page, Query
from dashboard.model.names import to_bytes
from dashboard.model.orders import Address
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
        self._tails = Tails(clock)
        self._overlap = Overlap()
        self._watcher = Watcher(name, self._deployment, settings, memory, self._tails.is_tailed)
        self._observers = Observers(lambda: self._watcher.queues, self._window)

    def poll(self) -> Reading:
        return self._watcher.poll()

    def refresh(self, queue_id: str) -> None:
        self._watcher.refresh(queue_id)

    def close(self) -> None:
        self._tails.close()
        self._deployment.close()

    def browse(self, queue: Queue, query: Query) -> Page:
        address = Address.of(queue)
        keyspace, key = self._keyspace(address), to_bytes(address.name)
        match queue.kind:
            case "stream":
                return self._stream(address).browse(queue, query)
            case "list":
                return self._list(address, queue.push).browse(queue, query)
            case "schedule":
                return browse_schedule(keyspace, key, queue, query)
            case _:
                return self._tails.browse(self._deployment.primaries(keyspace.db)[0], key, query)

    def prepare(self, order: orders.Order) -> Operation:
        place = (
            order.to
            if isinstance(order, orders.Publish | orders.Restore)
            else Address.of(order.source)
        )
        survival = Survival(self._keyspace(place))
        operation = self._prepare(order, survival)
        notes = survival.plan(
            key for each in {place, *operation.targets} for key in self._keys(each)
        )
        answer = order.push if isinstance(order, orders.Publish | orders.Requeue) else None

        def run(control: Control) -> Iterator[Step]:
            if isinstance(order, orders.Requeue) and order.source_push and place.kind == "list":
                self._watcher.announce(place, order.source_push)
            for target in operation.targets:
                self._watcher.announce(target, answer if target.kind == "list" else None)
            yield from survival.follow(operation.run, control)

        return replace(operation, run=run, notes=[*operation.notes, *notes])

    def _prepare(self, order: orders.Order, survival: Survival) -> Operation:
        if isinstance(order, orders.Publish):
            return self._publish(order)
        if isinstance(order, orders.Restore):
            return self._restore(order, survival)
        source = Address.of(order.source)
        match order.source.kind, order:
            case "stream", orders.Claim():
                return entries.prepare_claim(
                    order, self._stream(source), self._window(source), self._observers
                )
            case "stream", orders.Requeue():
                to = self._destination(order)
                target = StreamTarget(to, self._stream(to))
                return entries.prepare_requeue(
                    order,
                    self._stream(source),
                    target,
                    self._window(source),
                    self._observers,
                    survival,
                )
            case "stream", orders.Discard():
                return entries.prepare_discard(
                    order, self._stream(source), self._window(source), survival
                )
            case "stream", orders.RemoveConsumers():
                return groups.prepare_removal(order, self._stream(source))
            case "stream", orders.MoveGroup():
                return groups.prepare_move(order, self._stream(source))
            case "list", orders.Requeue():
                into = self._list_target(self._destination(order), order.push)
                own_tail_push = order.push if into.address == source else None
                push = self._push(source, order.source_push or own_tail_push)
                chosen = self._elements(order, push, into.push)
                return elements.prepare_requeue(
                    order, chosen, into, self._observers, survival, push
                )
            case "list", orders.Discard():
                return elements.prepare_discard(
                    order, self._elements(order, self._push(source)), survival
                )
        raise Refused("not-possible", f"That cannot be done to a Redis {source.kind}.")

    def _publish(self, order: orders.Publish) -> Operation:
        to, keyspace = order.to, self._keyspace(order.to)
        match to.kind:
            case "stream":
                refuse_if_owned(self._owner(to))
                return publish.to_stream(order, StreamTarget(to, self._stream(to)), self._observers)
            case "list":
                return publish.to_list(
                    order, keyspace, self._list_target(to, order.push), self._observers
                )
            case "channel":
                return publish.to_channel(order, keyspace, self._tails.is_tailed)
        raise BadRequest("bad-kind", "On Redis, publish to a stream, a list or a channel.")

    def _restore(self, order: orders.Restore, survival: Survival) -> Operation:
        if order.to.kind == "stream":
            stream = StreamTarget(order.to, self._stream(order.to))
            if all(message.group is None for message in order.sample):
                stream.require_own_ids()
            add = "XCLAIM" if stream.has_producer_ids() else "XADD"
            return prepare_restore(order, survival, add, lambda _: stream.key)
        # The trash holds them from the end that was then thought to be the head.
        read_from = guessed_head(order.sample[0].id) or head_of(order.push)
        into = self._list_target(order.to, None, "left" if read_from == "right" else "right")
        return prepare_restore(
            order,
            survival,
            into.verb,
            lambda message: into.key_for(elements.part_of(message)),
            last_first=head_of(into.push) != read_from,
        )

    def _destination(self, order: orders.Requeue) -> Address:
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
        self, order: orders.Requeue | orders.Discard, push: Side | None, guess: Side | None = None
    ) -> Elements:
        source = order.source
        refuse_if_owned(self._owner(Address.of(source)))
        # A job records the direction that was polled. Any other must show in the elements' ids.
        recorded = push if push == source.push else None
        reader = self._list(Address.of(source), recorded, push or guess)
        return Elements(source, reader, order.selection, self._overlap)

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
