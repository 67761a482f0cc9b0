"""Changing failed tasks whose records are in Redis, and whose queue is on RabbitMQ."""

from collections.abc import Mapping

from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.brokers.base import Operation
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.celery.app import App
from dashboard.brokers.frameworks.celery.failed_tasks import Retry
from dashboard.brokers.frameworks.celery.owner import FailureOwner
from dashboard.brokers.frameworks.changes import Outcomes
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.rabbitmq_base import Host
from dashboard.brokers.halves import halves_in
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.sending import Outgoing, Sender
from dashboard.brokers.rabbitmq.session import Session, amqp_name
from dashboard.brokers.redis.change import context as redis
from dashboard.brokers.redis.change.failover_guard import FailoverGuard
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.read.tail import Subscriptions
from dashboard.brokers.redis.watch.watcher import Watcher
from dashboard.model.errors import OutcomeUnknown, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue

_HALVES = halves_in("dashboard.brokers.redis.change")
_JSON = {"content_type": "application/json", "content_encoding": "utf-8"}
_REFUSED = "RabbitMQ refused it, as its queue is full or gone."
_UNSENDABLE = "Its stamps cannot be put in AMQP headers."


class _Owner(FailureOwner):
    def __init__(self, order: Order[Action], app: App, context: Context) -> None:
        super().__init__(b"", to_bytes(order.address.name))
        self.app, self._context, self._id = app, context, order.address.id

    def has_waiting(self) -> Pipelined[bool]:
        yield from ()
        queue = self._context.watcher.queues.get(self._id)
        return bool(queue and queue.figures.ready)

    def send(self, retry: Retry) -> Pipelined[Outcomes]:
        yield from ()
        context, ready, confirmed = self._context, retry.ready, list[Outgoing[int]]()
        reasons: list[str | None] = [_UNSENDABLE] * len(ready)
        with Session(context.endpoint, context.vhost) as session:
            target = context.targets.require(session, self.text)
            if target.is_capped:
                target.recount(session.channel())
                target.require_room(len(ready), sum(len(each.body) for _, each in ready))
            sender = Sender[int](session, confirmed.extend, context.targets)
            try:
                for number, (_, each) in enumerate(ready):
                    if properties := _encoded(each.headers, each.properties):
                        sender.send_to(target, number, amqp_name(self.text), properties, each.body)
                sender.drain()
            except Unavailable as error:
                detail = f"Outcome unknown for the last tasks that were sent. {error.detail}"
                raise OutcomeUnknown(detail) from None
            finally:
                problem = retry.mark([ready[each.item] for each in confirmed if not each.failure])
        for outgoing in confirmed:
            reasons[outgoing.item] = _REFUSED if outgoing.failure else None
        return Outcomes(reasons, problem)


def _encoded(headers: dict[str, object], properties: dict[str, object]) -> bytes | None:
    try:
        return wire.encode(headers, properties | _JSON)
    except ValueError:
        return None


class _RecordContext(redis.Context, frozen=True, kw_only=True):
    owner: FrameworkQueue

    def task_owner(self, order: Order[Action]) -> FrameworkQueue | None:
        return self.owner


class RecordChanges:
    """Runs Redis's own halves of the actions against the result backend."""

    def __init__(self, host: Host, app: App, db: int) -> None:
        assert app.results
        self._host, self._app, self._keyspace = host, app, app.results.keyspace(db)
        self._tails, deployment = Subscriptions(host.clock), self._keyspace.deployment
        self._watcher = Watcher(host.broker, deployment, host.settings, host.memory, self._tails)

    def note_queues(self, queues: Mapping[str, Queue]) -> None:
        """The watcher is never polled, but a follow-up asks it whether a backlog moves."""
        self._watcher.queues = {queue.id: queue for queue in queues.values()}

    def prepare(self, order: Order[Action], context: Context) -> Operation:
        host, keyspace, owner = self._host, self._keyspace, _Owner(order, self._app, context)
        owner.database = Database(host.broker, keyspace, host.settings, host.memory)
        shared = context.broker, host.settings, self._watcher, self._tails, context.overlap
        own = _RecordContext(*shared, context.scans, keyspace, FailoverGuard(keyspace), owner=owner)
        operation: Operation = _HALVES[order.request.name()](order, own)
        if order.request.name() != "retry":
            return operation
        context.refuse_under_alarm()
        with Session(context.endpoint, context.vhost) as session:
            target = context.targets.require(session, owner.text)
        target.require_room(operation.count, 0)
        return replace(operation, notes=[*operation.notes, *target.notes()])
