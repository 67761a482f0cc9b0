"""Whether anything has changed a key since the last poll, even if it is again as it was.

Consumers that keep up leave a list empty, so only this shows that its producers have stopped. An
empty transaction fails if a key under `WATCH` was changed. That takes a connection for each queue.
"""

from collections.abc import Sequence
from typing import Any

import redis

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Node, classify
from dashboard.brokers.redis.watch.discovery import Found
from dashboard.model.errors import Refused
from dashboard.model.settings import QueueRule

_MOST = 50  # in one database


class TouchWatches:
    """For those of a database's lists that have a `min_rate`."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._watches: dict[bytes, TouchWatch] = {}

    def choose(self, found: Found, rule: QueueRule) -> None:
        if not rule.min_rate:
            self.remove(found.key)
        elif found.key not in self._watches and len(self._watches) < _MOST:
            keys = found.owner.lists if found.owner else (found.key,)
            self._watches[found.key] = TouchWatch(self._keyspace, keys)

    def ask(self) -> dict[bytes, bool]:
        """Whether each is untouched since the last call."""
        watches = self._watches
        answers = self._keyspace.deployment.side_by_side(TouchWatch.is_untouched, watches.values())
        return dict(zip(watches, answers, strict=True))

    def remove(self, key: bytes) -> None:
        if watch := self._watches.pop(key, None):
            watch.close()


class TouchWatch:
    def __init__(self, keyspace: Keyspace, keys: Sequence[bytes]) -> None:
        self._keyspace, self._keys = keyspace, keys
        self._held: tuple[Node, Any] | None = None  # a connection that is watching the key
        self._is_denied = False

    def is_untouched(self) -> bool:
        """Since the last call. False also where that cannot be told."""
        if self._is_denied:
            return False
        try:
            return self._exchange()
        except (redis.RedisError, Refused) as error:
            self._is_denied = classify(error) in ("no-permission", "unknown-command", "cross-slot")
            self.close()
            return False

    def close(self) -> None:
        if self._held:
            (node, connection), self._held = self._held, None
            connection.disconnect()
            node.pool.release(connection)

    def _exchange(self) -> bool:
        keyspace = self._keyspace
        node = keyspace.deployment.node(keyspace.servers_for(self._keys[:1])[0], keyspace.db)
        was_watching = self._held is not None and self._held[0] is node
        if not (self._held and was_watching):
            self.close()
            self._held = node, node.connect()
        connection = self._held[1]
        commands = [("MULTI",), ("EXEC",), ("WATCH", *self._keys)]
        connection.send_packed_command(connection.pack_commands(commands), check_health=False)
        _, result, _ = (connection.read_response() for _ in commands)
        return was_watching and result == []
