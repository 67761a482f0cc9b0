"""The rule about a queue that is near the limit of its policy."""

from collections.abc import Iterator
from typing import Literal, Self

from dashboard.model.finding import Wording
from dashboard.model.wording import byte_size
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.loss import NEAR_LIMIT
from dashboard.triage.window import Window


class NearLimit(BacklogSymptom, frozen=True):
    code, applies_to = "near-limit", "queues"
    used: int
    limit: int
    unit: Literal["messages", "bytes"]
    drops_oldest: bool

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, policy = backlog.queue, backlog.queue.policy
        if policy is None or queue.role in ("log", "bookkeeping"):
            return
        share, drops = backlog.settings.near_limit or NEAR_LIMIT, policy.overflow == "drop-head"
        ready, size = queue.figures.ready, queue.figures.size_bytes
        if ready and (limit := policy.max_length) and ready >= share * limit:
            yield cls(backlog, ready, limit, "messages", drops, urgent=ready >= limit)
        elif size and (limit := policy.max_bytes) and size >= share * limit:
            yield cls(backlog, size, limit, "bytes", drops, urgent=size >= limit)

    def describe(self) -> Wording:
        limit = byte_size(self.limit) if self.unit == "bytes" else f"{self.limit:,} messages"
        overflow = "the oldest are dropped" if self.drops_oldest else "new ones are refused"
        return Wording(
            f"At {self.used / self.limit:.0%} of its limit of {limit}; past that, {overflow}.",
            "Drain it faster, or raise the limit.",
        )
