"""What an adapter says of its framework on RabbitMQ. An instance covers one virtual host."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.brokers.base import Memory, Operation
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.watch.statistics import Statistics
from dashboard.brokers.scans import Batches
from dashboard.model.clock import Clock
from dashboard.model.message import Message, MessageState, Selection
from dashboard.model.queue import Framework, Queue
from dashboard.model.settings import Settings
from dashboard.model.tasks import Tasks


@dataclass(frozen=True, kw_only=True)
class Host:
    broker: str
    vhost: str
    settings: Settings
    clock: Clock
    memory: Memory
    endpoint: Endpoint  # for a `Session` of the adapter's own
    management: Management
    statistics: Statistics  # with each virtual host's topology


class RabbitAdapter:
    """Whatever it leaves alone works as on a plain queue."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def claim(self, queues: Mapping[str, Queue]) -> Mapping[str, Queue]:
        """Its own among the watched queues, as they are to be shown. Both are by name.

        The poller calls this in every poll that the management API answers. It must not raise.
        """
        raise NotImplementedError

    def describe(self, queue: Queue, message: Message) -> Message:
        """Add what its framework tells to a message that was taken from a claimed queue."""
        return message

    def holder(self, queue: Queue, state: MessageState) -> Queue | None:
        """The RabbitMQ queue whose ready messages are its tasks in this state, if one is."""
        return queue if state == "waiting" else None

    def scan(self, queue: Queue, selection: Selection, cursor: str | None) -> Batches:
        """A readable state that has no `holder`. Any thread may call this."""
        raise NotImplementedError

    def prepare(self, order: Order[Action], context: Context) -> Operation | None:
        """Asked of every order whose address is a claimed queue. None: do as for a plain one."""
        return None

    def close(self) -> None:
        """The broker is closing, or the virtual host has no queue left."""


def with_tasks(queue: Queue, framework: Framework, tasks: Tasks) -> Queue:
    """`tasks` comes with its `readable` and `actions`."""
    return replace(queue, framework=framework, tasks=tasks, can=queue.can.union(tasks.actions))
