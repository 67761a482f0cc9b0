"""Dramatiq. A waiting list holds ids, and one hash has the bodies of all unfinished tasks."""

from typing import Any

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue, Task
from dashboard.brokers.redis.pipelining import Command, Pipelined


class DramatiqQueue(FrameworkQueue):
    framework = "Dramatiq"
    push = "right"
    tool = "Dramatiq's broker API"
    counters = (
        ("in_flight", "HLEN", b".msgs"),
        ("scheduled", "HLEN", b".DQ.msgs"),
        ("failed", "ZCARD", b".XQ"),
    )
    hidden_parts = (b".DQ",)
    bookkeeping_keys = rb":__heartbeats__$"

    def key(self, part: bytes) -> bytes:
        return b"%s:%s%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(part)) for part in (b".msgs", b".DQ.msgs", b".XQ.msgs")]

    def count(self, replies: list[Any]) -> Counts:
        """The hash of bodies also has the waiting tasks, which are not in flight."""
        counts = super().count(replies)
        counts["in_flight"] = max(0, counts["in_flight"] - counts["waiting"])
        return counts

    def read_tasks(self, elements: list[bytes]) -> Pipelined[list[Task]]:
        """A body names its own task, which its decoder finds."""
        replies = yield [("HMGET", self.key(b".msgs"), element) for element in elements]
        bodies = (reply[0] if isinstance(reply, list) else None for reply in replies)
        return [(None, body or element) for body, element in zip(bodies, elements, strict=True)]
