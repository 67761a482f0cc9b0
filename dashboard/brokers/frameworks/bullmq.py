"""BullMQ. A waiting list holds ids, and each task is a hash."""

from collections.abc import Sequence

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.holders import Member
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.tasks import TaskState


class BullMqQueue(FrameworkQueue):
    framework = "BullMQ"
    push = "left"
    tool = "BullMQ's `Queue` API or bull-board"
    list_parts = (b"wait", b"paused")
    counters = (
        ("waiting", "ZCARD", b"prioritized"),
        ("active", "LLEN", b"active"),
        ("scheduled", "ZCARD", b"delayed"),
        ("failed", "ZCARD", b"failed"),
    )
    hidden_parts = (b"events", b"marker", b"completed", b"repeat")

    def key(self, part: bytes) -> bytes:
        return b"%s:%s:%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(b"meta"))]

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        replies = yield [("HMGET", self.key(each.value), "name", "data") for each in members]
        stored = (reply if isinstance(reply, list) else (None, None) for reply in replies)
        return [
            Message(id=to_text(each.value), task=name and to_text(name), body=body or each.value)
            for (name, body), each in zip(stored, members, strict=True)
        ]
