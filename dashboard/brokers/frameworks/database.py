"""What the queues of one Redis database have in common."""

import threading
from collections import deque
from typing import TYPE_CHECKING, TypeVar, cast

from dashboard.brokers.base import Memory
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.model.settings import Settings

if TYPE_CHECKING:
    from dashboard.brokers.frameworks.base import FrameworkQueue
    from dashboard.brokers.redis.deployment import Keyspace


class Shared:
    """What is read once for all of a framework's queues that have the same prefix.

    The poller changes it while scans and jobs read it, so replace values instead of editing them.
    """

    def __init__(self, database: "Database", prefix: bytes) -> None:
        self.database, self.prefix = database, prefix
        self.queues: dict[bytes, FrameworkQueue] = {}  # those that are watched, by name
        self.version = 0  # raise it to have `tasks` called again on each of them

    def poll(self, now: float) -> Pipelined[None]:
        """Called in every poll, before the queues are read. It keeps its own turns and budget.

        A refused command must not raise, as no queue could show it.
        """
        yield from ()

    def hides(self, key: bytes) -> bool:
        """Whether a key or channel is the framework's own, beyond its `bookkeeping_keys`."""
        return False

    def close(self) -> None:
        """The broker is closing."""


S = TypeVar("S", bound=Shared)


class Database:
    def __init__(
        self, broker: str, keyspace: "Keyspace", settings: Settings, memory: Memory
    ) -> None:
        self.broker, self.keyspace, self.settings, self.memory = broker, keyspace, settings, memory
        # Queues to watch from the next poll on. One replaces the same queue with another layout.
        self.found: deque[FrameworkQueue] = deque()
        self.sees_clients = False  # its workers connect to the very server that commands reach
        self._shared: dict[tuple[type[Shared], bytes], Shared] = {}
        self._lock = threading.RLock()

    def now(self) -> float:
        """By the server's clock."""
        return self.keyspace.deployment.clock.now()

    def shared(self, kind: type[S], prefix: bytes) -> S:
        with self._lock:
            if (kind, prefix) not in self._shared:
                shared = kind(self, prefix)
                self._shared = self._shared | {(kind, prefix): shared}
            return cast(S, self._shared[kind, prefix])

    def hides(self, key: bytes) -> bool:
        return any(each.hides(key) for each in self._shared.values())

    def poll(self, now: float, *, is_replica: bool) -> None:
        self.sees_clients = not (is_replica or self.keyspace.deployment.clustered)
        self.keyspace.run(gather(each.poll(now) for each in self._shared.values() if each.queues))

    def close(self) -> None:
        for each in self._shared.values():
            each.close()
