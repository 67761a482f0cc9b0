"""Asking for the next batch early, so that Redis prepares it while we go through the last.

A thread could not do this, as it would wait for the interpreter before it could send.
"""

from collections.abc import Sequence
from typing import Any

import hiredis
import redis

from dashboard.brokers.redis.node import ELEMENT_READS, Command, Node
from dashboard.model.errors import Unavailable


class ReadAhead:
    """Reads on one connection. Nothing is raised: the caller asks in the usual way what failed."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._connection: Any = None
        self._owed = 0  # replies

    def send(self, commands: Sequence[Command]) -> None:
        """Does nothing for a server whose commands are rationed."""
        node = self._node
        if node.pacer.limit:
            return
        try:
            self._connection = self._connection or node.connect()
            packed = b"".join(map(hiredis.pack_command, commands))  # type: ignore[arg-type]
            self._connection.send_packed_command([packed], check_health=False)
        except (Unavailable, redis.RedisError):
            self._hang_up()
            return
        self._owed = len(commands)
        for kind in filter(None, (ELEMENT_READS.get(each[0]) for each in commands)):
            node.element_reads[kind] += 1

    def receive(self) -> list[Any] | None:
        """The replies to what was last sent, unless any of it failed."""
        owed, self._owed = self._owed, 0
        try:
            return [self._connection.read_response() for _ in range(owed)] or None
        except redis.RedisError:
            self._hang_up()
            return None

    def close(self) -> None:
        """Waits for what is owed, which costs less than a new connection."""
        self.receive()
        self._release()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.disconnect()
        self._release()

    def _release(self) -> None:
        if self._connection:
            self._node.pool.release(self._connection)
        self._connection = None
