"""One virtual host as it is now, for a preview to say where messages will go."""

from collections.abc import Mapping
from functools import cached_property

from msgspec import Struct

from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.policy import Inspection, inspect
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.watch.topology import Reach, Topology, display_name, read_topology
from dashboard.model.errors import Refused
from dashboard.model.queue import Queue
from dashboard.model.routing import QueuePolicy
from dashboard.model.wording import listed


class DeadLettering(Struct, frozen=True):
    """What a queue does with a message that it gives up."""

    queues: tuple[str, ...]
    is_safe: bool  # it certainly reaches one of them
    phrase: str  # completes "The message is …"


class VirtualHost:
    def __init__(self, management: Management, vhost: str, polled: Mapping[str, Queue]) -> None:
        self.polled = {each.name: each for each in polled.values() if each.scope == vhost}
        self.management, self._vhost = management, vhost

    def inspect(self, name: str) -> Inspection | None:
        if (queue := self.polled.get(name)) and (refusal := queue.cannot.get("publish")):
            raise Refused(*refusal)  # it is down, and RabbitMQ may say that it does not exist
        return inspect(self.management, self._vhost, name)

    def reach(self, exchange: str, key: str | None) -> Reach:
        return self.topology.reach(exchange, key, set() if exchange else self._names)

    def origins(self, queue: str) -> Origins:
        return Origins(queue, self.topology, {name: q.role for name, q in self.polled.items()})

    def dead_lettering(self, policy: QueuePolicy, key: str | None = None) -> DeadLettering:
        """`key`: the message's own routing key, where that is known."""
        if policy.dead_letter_exchange is None:
            return DeadLettering((), False, "dropped, as there is no dead-letter exchange")
        exchange = display_name(policy.dead_letter_exchange)
        reach = self.reach(exchange, policy.dead_letter_key_for(key))
        if reach.dead_end:
            return DeadLettering((), False, f"dropped, as {reach.dead_end}")
        if reach.certain and reach.queues:
            return DeadLettering(reach.queues, True, f"dead-lettered to {listed([*reach.queues])}")
        through = exchange or "the default exchange"
        phrase = f"dead-lettered through {through}, or dropped if nothing there matches"
        return DeadLettering(reach.queues, False, phrase)

    @cached_property
    def topology(self) -> Topology:
        return read_topology(self.management, self._vhost)

    @cached_property
    def _names(self) -> set[str]:
        rows = self.management.listing(
            "queues", self._vhost, ("vhost", "name"), disable_stats="true"
        )
        return {display_name(row["name"]) for row in rows}
