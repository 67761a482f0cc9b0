"""Rules about messages that have nowhere to go."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Wording
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window


class DeadEnd(BacklogSymptom, frozen=True):
    code, applies_to = "dead-end", "queues"
    reason: str

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, policy = backlog.queue, backlog.queue.policy
        if policy and policy.dead_end and queue.role != "bookkeeping":
            shrinks = window is not None and backlog.is_recent(window.fell_at)
            yield cls(backlog, policy.dead_end, urgent=shrinks and not queue.figures.consumers)

    def describe(self) -> Wording:
        return Wording(
            f"Expired and rejected messages vanish: {self.reason}.",
            "Declare the dead-letter exchange, and bind a queue to it with that key.",
        )
