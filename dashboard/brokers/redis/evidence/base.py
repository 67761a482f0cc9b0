"""What the observers of lists and of streams have in common."""

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.failure_search import FailureSearch
from dashboard.brokers.redis.evidence.related_keys import RelatedKeys


class KeyObserver:
    interval, lag = 0.1, 0.0

    def __init__(self, keyspace: Keyspace, related: RelatedKeys) -> None:
        self._keyspace, self._target = keyspace, related.target
        self._search = FailureSearch(keyspace, related)

    def follows(self, queue_id: str) -> bool:
        return queue_id == self._target.id

    def close(self) -> None:
        """It uses the broker's connections, so has none to close."""
