"""The exchanges through which a message reaches one queue and keeps its routing key.

RabbitMQ cannot tie an exchange to a connection: even an auto-delete one stays while it is bound.
So a job names its own after an exclusive queue, and one without that marker is removed.
"""

import re
import uuid
from collections.abc import Mapping
from contextlib import suppress

from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.session import Channel, ChannelClosed, Session, amqp_name
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.brokers.rabbitmq.watch.topology import OWN_EXCHANGES, Topology
from dashboard.model.errors import Problem, Unavailable

_MARKED = re.compile(rf"({re.escape(OWN_EXCHANGES)}[0-9a-f]{{32}})(\.[0-9]+)?")


def private_name() -> str:
    return f"{OWN_EXCHANGES}{uuid.uuid4().hex}"


def may_use_private_exchange(session: Session, queue: str) -> bool:
    """Tested by deleting and unbinding one that does not exist, which needs the same rights."""
    channel, exchange = session.spare_channel(), private_name()
    try:
        channel.call("exchange_delete", exchange=exchange)
        channel.call("exchange_unbind", destination=exchange, source=exchange)
        channel.call("queue_unbind", queue=amqp_name(queue), exchange=exchange, routing_key="")
    except ChannelClosed:
        return False
    return True


class PrivateExchanges:
    """The private exchanges of one job, declared on the channel that publishes to them."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._by_queue: dict[str, str] = {}
        self._marker: _Marker | None = None

    def to(self, queue: str) -> str:
        if queue not in self._by_queue:
            self._marker = self._marker or _Marker(self._channel.session)
            exchange = self._by_queue[queue] = f"{self._marker.prefix}.{len(self._by_queue)}"
            # An argument beats a policy, whose alternate exchange would hide returned messages.
            nowhere = {"alternate-exchange": f"{OWN_EXCHANGES}nowhere"}
            call = self._channel.call
            call("exchange_declare", exchange=exchange, exchange_type="fanout", arguments=nowhere)
            call("queue_bind", queue=amqp_name(queue), exchange=exchange, routing_key="")
        return self._by_queue[queue]

    def remove(self) -> None:
        """On another channel, as the broker may have closed or blocked the one that published."""
        names, self._by_queue = list(self._by_queue.values()), {}
        marker, self._marker = self._marker, None
        if marker:
            with suppress(Problem):
                channel = self._channel.session.spare_channel()
                for name in names:
                    channel.call("exchange_delete", exchange=name)
                marker.remove()


class _Marker:
    """The exclusive queue that shows a job's exchanges to be in use.

    It has a consumer, or a policy that expires idle queues would remove it during the job.
    """

    def __init__(self, session: Session) -> None:
        self.prefix = name = private_name()
        self._channel = session.channel()
        call = self._channel.call
        try:
            call("queue_declare", queue=name, exclusive=True, arguments={"x-queue-type": "classic"})
            tag = f"{OWN_TAG}marker"
            call("basic_consume", queue=name, on_message_callback=lambda *_: None, consumer_tag=tag)
        except ChannelClosed:  # the virtual host may have no more queues
            self.prefix = f"{name}.unmarked"

    def remove(self) -> None:
        if not self._channel.refusal:
            self._channel.call("queue_delete", queue=self.prefix)
            self._channel.raw.close()


class LeftoverExchanges:
    """Removes the private exchanges of jobs that were killed, or that lost their connection."""

    def __init__(self, management: Management) -> None:
        self._management = management
        self._checked: Mapping[str, Topology] | None = None
        self._denied: set[str] = set()

    def remove(self, topologies: Mapping[str, Topology]) -> None:
        """`topologies`: by virtual host. Each reading of them is checked once."""
        if topologies is self._checked:
            return
        self._checked = topologies
        for vhost, topology in topologies.items():
            for found in filter(None, map(_MARKED.fullmatch, topology.exchanges - self._denied)):
                name, marker = found[0], found[1]
                try:
                    if self._management.get("queues", vhost, marker, columns=["name"]) is None:
                        self._management.delete("exchanges", vhost, name, reason="Left over")
                except Problem as problem:
                    if isinstance(problem, Unavailable) and problem.state == "denied":
                        self._denied.add(name)
