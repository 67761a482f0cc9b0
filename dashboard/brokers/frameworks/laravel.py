"""Laravel's Redis queues."""

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.pipelining import Command


class LaravelQueue(FrameworkQueue):
    framework = "Laravel"
    push = "right"
    tool = "`php artisan queue:retry` or Horizon"
    counters = (("active", "ZCARD", b":reserved"), ("scheduled", "ZCARD", b":delayed"))
    hidden_parts = (b":notify",)

    def key(self, part: bytes) -> bytes:
        return b"%squeues:%s%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(part)) for part in (b":notify", b":delayed", b":reserved")]
