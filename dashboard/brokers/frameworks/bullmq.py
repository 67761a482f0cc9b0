"""BullMQ. A waiting list holds ids, and each task is a hash."""

from dashboard.brokers.frameworks.base import FrameworkQueue, Task
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.names import to_text


class BullMqQueue(FrameworkQueue):
    framework = "BullMQ"
    push = "left"
    tool = "BullMQ's `Queue` API or bull-board"
    list_parts = (b"wait", b"paused")
    counters = (
        ("waiting", "ZCARD", b"prioritized"),
        ("in_flight", "LLEN", b"active"),
        ("scheduled", "ZCARD", b"delayed"),
        ("failed", "ZCARD", b"failed"),
    )
    hidden_parts = (b"events", b"marker", b"completed", b"repeat")

    def key(self, part: bytes) -> bytes:
        return b"%s:%s:%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(b"meta"))]

    def read_tasks(self, elements: list[bytes]) -> Pipelined[list[Task]]:
        replies = yield [("HMGET", self.key(element), "name", "data") for element in elements]
        stored = (reply if isinstance(reply, list) else (None, None) for reply in replies)
        return [
            (to_text(name) if name else None, body or element)
            for (name, body), element in zip(stored, elements, strict=True)
        ]
