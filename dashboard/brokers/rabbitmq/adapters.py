"""Which queues belong to job frameworks, as their adapters say in each poll."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from dashboard.brokers.frameworks.rabbitmq_adapters import RABBITMQ_ADAPTERS
from dashboard.brokers.frameworks.rabbitmq_base import Host, RabbitAdapter
from dashboard.model.queue import Queue


class Adapters:
    def __init__(self, host_of: Callable[[str], Host]) -> None:
        self.owners: dict[str, RabbitAdapter] = {}  # by queue id; replaced, as any thread reads it
        self._host_of = host_of
        self._by_vhost: dict[str, list[RabbitAdapter]] = {}
        self._claimed: dict[str, Queue] = {}

    def claim(self, queues: Mapping[str, Queue]) -> dict[str, Queue]:
        """All the queues by id, with the frameworks' own as their adapters show them."""
        by_vhost: dict[str, dict[str, Queue]] = defaultdict(dict)
        for queue in queues.values():
            by_vhost[queue.scope][queue.name] = queue
        for vhost in self._by_vhost.keys() - by_vhost.keys():
            for adapter in self._by_vhost.pop(vhost):
                adapter.close()
        owners, claimed = {}, dict[str, Queue]()
        for vhost, named in by_vhost.items():
            if vhost not in self._by_vhost:
                self._by_vhost[vhost] = [each(self._host_of(vhost)) for each in RABBITMQ_ADAPTERS]
            for adapter in reversed(self._by_vhost[vhost]):
                for queue in adapter.claim(named).values():
                    before = self._claimed.get(queue.id)
                    claimed[queue.id] = before if before == queue else queue
                    owners[queue.id] = adapter
        self.owners, self._claimed = owners, claimed
        return {**queues, **claimed}

    def close(self) -> None:
        for adapters in list(self._by_vhost.values()):
            for adapter in adapters:
                adapter.close()
