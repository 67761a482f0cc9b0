"""A subscription that lasts, read on a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

import redis

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Node
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem

_MAX_COST = 20_000_000  # in a second: bytes, and a thousand more for each message
_PING_SECONDS = 10
_REST_SECONDS = 60  # after a refusal, or a flood that would load Redis
_listeners: set["Listener"] = set()


def own_patterns(node: Node) -> int:
    """How many of that server's pattern subscriptions are ours. It counts equal ones once."""
    return len({p for each in _listeners.copy() if each.label == node.label for p in each.patterns})


class Listener:
    def __init__(
        self,
        keyspace: Keyspace,
        command: Literal["SUBSCRIBE", "PSUBSCRIBE"],
        names: Sequence[bytes],
        hear: Callable[[bytes, bytes], None],
    ) -> None:
        """`hear` is given each channel and message."""
        self.since: float | None = None  # it has missed nothing since then
        self.label: str | None = None  # of the server that it is subscribed to
        self.patterns = names if command == "PSUBSCRIBE" else ()
        self._keyspace, self._subscription, self._hear = keyspace, (command, *names), hear
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="listener", daemon=True)
        _listeners.add(self)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
        _listeners.discard(self)

    def _node(self) -> Node:
        return self._keyspace.deployment.primaries(self._keyspace.db)[0]

    def _run(self) -> None:
        rest = 0
        while not self._closing.wait(rest):
            node, connection, rest = self._node(), None, 1
            try:
                connection = node.connect()
                self.label = node.label
                connection.send_command(*self._subscription)
                connection.read_response()
                self.since = self._keyspace.deployment.clock.local.now()
                rest = self._listen(node, connection)
            except redis.ResponseError:
                rest = _REST_SECONDS
            except (Problem, redis.RedisError, OSError, ValueError, AttributeError):
                pass  # the last two are what redis-py raises if the pool is closed under a read
            finally:
                self.since = self.label = None
                if connection:
                    connection.disconnect()
                    node.pool.release(connection)

    def _listen(self, node: Node, connection: Any) -> int:
        """Returns how long to rest."""
        heard_at = counted_at = monotonic()
        cost = 0
        while not self._closing.is_set():
            is_quiet = not connection.can_read(timeout=0.1)
            if (now := monotonic()) - counted_at >= 1:
                cost, counted_at = 0, now
                if node is not self._node():
                    break
            if is_quiet and now - heard_at < _PING_SECONDS:
                continue
            if is_quiet:  # serves as a PING, and needs no further right
                connection.send_command(*self._subscription[:2])
            reply, heard_at = connection.read_response(), now
            if reply[0] in (b"message", b"pmessage"):
                self._hear(reply[-2], reply[-1])
                if (cost := cost + 1000 + len(reply[-1])) > _MAX_COST:
                    return _REST_SECONDS
        return 0
