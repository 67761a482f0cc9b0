"""asynq. Its keys have no prefix."""

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.pipelining import Command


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
    hidden_parts = (b"lease", b"completed")
    bookkeeping_keys = rb"^asynq:(servers|workers|schedulers|cancel)"

    def key(self, part: bytes) -> bytes:
        return b"asynq:{%s}:%s" % (self.name, part)

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", b"asynq:queues", self.name)]
