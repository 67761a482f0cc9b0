"""Dramatiq. A waiting list holds ids, and one hash has the bodies of all unfinished tasks."""

from collections.abc import Sequence
from typing import Any

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue
from dashboard.brokers.frameworks.holders import Member
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.message import Message
from dashboard.model.tasks import TaskState


class DramatiqQueue(FrameworkQueue):
    framework = "Dramatiq"
    push = "right"
    tool = "Dramatiq's broker API"
    counters = (
        ("active", "HLEN", b".msgs"),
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
        counts["active"] = max(0, replies[1] - replies[0])
        return counts

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        """A body names its own task, which its decoder finds."""
        replies = yield [("HMGET", self.key(b".msgs"), each.value) for each in members]
        bodies = (reply[0] if isinstance(reply, list) else None for reply in replies)
        return [Message(body=body or m.value) for body, m in zip(bodies, members, strict=True)]
