"""What became of a job's messages, read from later polls. Only what is certain is counted."""

import time
from collections.abc import Mapping

from dashboard.brokers.base import Uptake
from dashboard.brokers.rabbitmq.watch.watcher import Watcher
from dashboard.model.names import queue_id
from dashboard.model.queue import Queue

_QUORUM_LAG_SECONDS = 6


class Aftermath:
    def __init__(self, watcher: Watcher | None, broker: str, vhost: str) -> None:
        self._watcher, self._broker, self._vhost = watcher, broker, vhost
        self._ended_at: float | None = None

    def length(self, name: str) -> int | None:
        queue = self._since_the_job(name)
        return queue.length if queue else None

    def uptake(self, sent: Mapping[str, int]) -> Uptake:
        """A queue that is now shorter than what we sent has let go of the difference."""
        lengths = {name: self.length(name) for name in sent}
        gone = sum(max(0, sent[name] - n) for name, n in lengths.items() if n is not None)
        return Uptake(gone, sum(sent.values()), "taken")

    def _since_the_job(self, name: str) -> Queue | None:
        self._ended_at = self._ended_at or time.time()  # nobody asks until it has ended
        if self._watcher is None:
            return None
        read_at = self._watcher.read_at
        queue = self._watcher.queues.get(queue_id(self._broker, self._vhost, "rabbitmq", name))
        late = queue and queue.policy and queue.policy.type != "classic"
        return queue if read_at > self._ended_at + (_QUORUM_LAG_SECONDS if late else 0) else None
