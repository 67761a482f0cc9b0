"""RQ. A waiting list holds ids, and each task is a hash."""

from typing import Self

from dashboard.brokers.frameworks.base import FrameworkQueue, Task
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.names import to_text


class RqQueue(FrameworkQueue):
    framework = "RQ"
    push = "right"
    tool = "`rq requeue` or `rq enqueue`"
    list_parts = (b"queue",)
    counters = (
        ("in_flight", "ZCARD", b"wip"),
        ("scheduled", "ZCARD", b"scheduled"),
        ("scheduled", "ZCARD", b"deferred"),
        ("failed", "ZCARD", b"failed"),
        ("workers", "SCARD", b"workers"),
    )
    hidden_parts = (b"finished", b"canceled")
    registry_key = b"rq:queues"
    bookkeeping_keys = rb"rq:(results|pubsub|executions):"

    def key(self, part: bytes) -> bytes:
        return b"%srq:%s:%s" % (self.prefix, part, self.name)

    def own_keys(self) -> list[bytes]:
        return [*super().own_keys(), self.lists[0] + b":intermediate"]

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", self.prefix + self.registry_key, self.lists[0])]

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        replies = yield [("SMEMBERS", key) for key in registries]
        keys = (key for members in replies if isinstance(members, list) for key in members)
        return [cls(b"", key.removeprefix(b"rq:queue:")) for key in keys]

    def read_tasks(self, elements: list[bytes]) -> Pipelined[list[Task]]:
        """The arguments are a pickle, so a task is shown by its description: `name(arguments)`."""
        replies = yield [("HMGET", self.prefix + b"rq:job:" + e, "description") for e in elements]
        calls = (reply[0] if isinstance(reply, list) else None for reply in replies)
        return [
            (to_text(call.partition(b"(")[0]), call) if call else (None, element)
            for call, element in zip(calls, elements, strict=True)
        ]
