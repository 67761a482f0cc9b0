"""Whether a list that is gone was read to its end, or deleted: Redis counts both commands."""

import re

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import failed

_POPS = re.compile(rb"^cmdstat_b?(?:[lr]pop|lmpop|lmove|rpoplpush):calls=(\d+)", re.MULTILINE)
_DELETIONS = re.compile(
    rb"^(?:cmdstat_(?:del|unlink|rename|flushdb|flushall):calls=|(?:evicted|expired)_keys:)(\d+)",
    re.MULTILINE,
)


class Removals:
    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._before: tuple[int, int] | None = None

    def start(self) -> None:
        self._before = self._count()

    def was_deletion(self) -> bool | None:
        """None if keys were both read and deleted since the start, or Redis does not say."""
        before, now = self._before, self._count()
        if before is None or now is None:
            return None
        has_popped, has_deleted = now[0] > before[0], now[1] != before[1]
        return None if has_popped and has_deleted else has_deleted

    def _count(self) -> tuple[int, int] | None:
        nodes = self._keyspace.deployment.primaries(self._keyspace.db)
        asked = [("INFO", "commandstats"), ("INFO", "stats")]
        replies = [reply for node in nodes for reply in node.ask(asked)]
        if any(map(failed, replies)):
            return None
        text = b"\n".join(replies)
        return sum(map(int, _POPS.findall(text))), sum(map(int, _DELETIONS.findall(text)))
