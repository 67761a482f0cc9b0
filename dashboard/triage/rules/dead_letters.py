"""The rule about messages that have failed, and wait for a person."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Wording
from dashboard.model.wording import counted, per_second
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window


class DeadLetters(BacklogSymptom, frozen=True):
    code, applies_to = "dead-letters", "queues"
    count: int
    growth: float  # a second; 0 unless it is seen to grow

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        figures, now = backlog.queue.figures, backlog.now
        if backlog.queue.role == "dead-letter" and figures.ready and window:
            _, _, net = window.rates(backlog.seconds, now)
            growth = max(net or 0, 0)
            # A queue with a consumer of its own holds each one for a moment, which is no problem.
            proven = not figures.consumers or backlog.has_lasted(window.waiting_since or now)
            yield cls(backlog, figures.ready, growth, proven=proven, urgent=growth > 0)

    def describe(self) -> Wording:
        gains = f", and gains {per_second(60 * self.growth)} a minute" if self.growth else ""
        remedy = self.backlog.remedy(f"Requeue {self.count:,}", "requeue", to="origin")
        return Wording(
            f"Holds {counted(self.count, 'dead letter')}{gains}.",
            "Fix what made them fail. Then requeue them to their origin, or discard them.",
            remedy=remedy if "requeue-to-origin" in self.backlog.queue.can else None,
        )
