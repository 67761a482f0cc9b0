"""Laravel's Redis queues. Its failed tasks are in the application's database, out of sight."""

from typing import Any

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.pipelining import Command
from dashboard.model.tasks import Tasks

_FAILED_ELSEWHERE = (
    "Laravel keeps failed tasks in the application's database: see `php artisan queue:failed`. "
    "A task that waits to be tried again is counted as scheduled."
)


class LaravelQueue(FrameworkQueue):
    framework = "Laravel"
    push = "right"
    tool = "`php artisan queue:retry` or Horizon"
    counters = (("active", "ZCARD", b":reserved"), ("scheduled", "ZCARD", b":delayed"))
    hidden_parts = (b":notify",)
    vanishes_when_empty = True

    def key(self, part: bytes) -> bytes:
        return b"%squeues:%s%s" % (self.prefix, self.name, part)

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(part)) for part in (b":notify", b":delayed", b":reserved")]

    def tasks(self, replies: list[Any]) -> Tasks:
        return Tasks(states={**self.count(replies), "failed": None}, notes=(_FAILED_ELSEWHERE,))
