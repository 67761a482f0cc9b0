"""Makes the observer for a job's target."""

from collections.abc import Callable, Iterable, Mapping

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.lists import ListObserver
from dashboard.brokers.redis.evidence.related_keys import RelatedKeys
from dashboard.brokers.redis.evidence.streams import StreamObserver
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.model.address import Address
from dashboard.model.details import Side
from dashboard.model.queue import Queue


class Observers:
    def __init__(
        self, polled: Callable[[], Mapping[str, Queue]], window: Callable[[Address], float]
    ) -> None:
        self._polled, self._window = polled, window

    def of_stream(
        self, to: Address, stream: StreamReader, groups: Iterable[str], source: Queue | None = None
    ) -> StreamObserver:
        related = RelatedKeys(to, source, self._polled)
        return StreamObserver(stream, groups, related, self._window(to))

    def of_list(
        self, to: Address, keyspace: Keyspace, push: Side, source: Queue | None = None
    ) -> ListObserver:
        return ListObserver(keyspace, push, RelatedKeys(to, source, self._polled))
