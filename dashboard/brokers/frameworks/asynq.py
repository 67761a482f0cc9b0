"""asynq. Its keys have no prefix."""

from typing import Any, Self

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.tasks import Tasks


class AsynqQueue(FrameworkQueue):
    framework = "asynq"
    push = "left"
    tool = "the `asynq` command"
    list_parts = (b"pending",)
    counters = (
        ("active", "LLEN", b"active"),
        ("scheduled", "ZCARD", b"scheduled"),
        ("retrying", "ZCARD", b"retry"),
        ("failed", "ZCARD", b"archived"),
    )
    hidden_parts = (b"lease", b"completed", b"aggregation_sets", b"paused")
    registry_key = b"asynq:queues"
    bookkeeping_keys = rb"^asynq:(servers|workers|scheduler|cancel|\{.+\}:g:)"

    def key(self, part: bytes) -> bytes:
        return b"asynq:{%s}:%s" % (self.name, part)

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", b"asynq:queues", self.name)]

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        replies = yield [("SMEMBERS", key) for key in registries]
        return [cls(b"", name) for names in replies for name in or_else(names, ())]

    def count_commands(self) -> list[Command]:
        return [*super().count_commands(), ("EXISTS", self.key(b"paused"))]

    def tasks(self, replies: list[Any]) -> Tasks:
        return Tasks(states=self.count(replies), paused=bool(replies[-1]))
