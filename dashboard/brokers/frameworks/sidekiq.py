"""Sidekiq. Its scheduled, retried and dead tasks are in sets that all its queues share."""

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.pipelining import Command


class SidekiqQueue(FrameworkQueue):
    framework = "Sidekiq"
    push = "left"
    tool = "Sidekiq's Web UI"

    def key(self, part: bytes) -> bytes:
        return b"%squeue:%s%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", self.prefix + b"queues", self.name)]
