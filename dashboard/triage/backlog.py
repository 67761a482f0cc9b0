"""What a rule about a queue or a group is given, and the base of such rules."""

from collections.abc import Iterator
from typing import ClassVar, Literal, Self

from msgspec import Struct

from dashboard.model.details import Group
from dashboard.model.finding import Remedy, RequestValue, Symptom, Wording
from dashboard.model.queue import Queue
from dashboard.model.settings import QueueRule
from dashboard.triage.abandoned import with_removal
from dashboard.triage.arrivals import Arrivals
from dashboard.triage.incidents.attempts import NO_HINDSIGHT, Hindsight
from dashboard.triage.window import Window

LONG = 5  # windows: what has lasted this long is critical, and one reading can prove it


class Backlog(Struct, frozen=True, gc=False):
    """A queue, or one of a stream's groups, at one poll."""

    queue: Queue
    settings: QueueRule
    now: float
    seconds: float  # the length of its window
    watched_since: float
    evidence_seconds: float = 0  # how late the broker may report an acknowledgement
    group: Group | None = None
    moved_at: float | None = None  # when the group's position last changed
    hindsight: Hindsight = NO_HINDSIGHT
    arrivals: Arrivals | None = None  # only where the settings state an age or a rate

    @property
    def tried(self) -> frozenset[str]:
        """The actions that were run on its incident, in vain."""
        return self.hindsight.tried

    @property
    def should_drain(self) -> bool:
        """False also for a reply queue that its reader has left, which the broker will delete."""
        queue, policy = self.queue, self.queue.policy
        if policy and policy.max_length == 1 and not queue.figures.consumers:
            return False  # it keeps only the latest value
        if queue.tasks and queue.tasks.paused:
            return False
        is_temporary = policy and (policy.auto_delete or policy.expires_soon)
        return queue.role in (None, "work") and not (is_temporary and not queue.figures.consumers)

    def is_worth_noting(self, since: float) -> bool:
        """After half a window, or at once while we have not yet watched for a whole one."""
        return self.now - self.watched_since < self.seconds or self.now - since >= self.seconds / 2

    def has_lasted(self, since: float) -> bool:
        """For a whole window, all of which we saw."""
        return self.now - max(since, self.watched_since) >= self.seconds

    def is_long_ago(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment >= LONG * self.seconds

    def is_recent(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment < self.seconds

    def remedy(self, label: str, action: str, **fields: RequestValue) -> Remedy:
        group = {"group": self.group.name} if self.group else {}
        return Remedy(
            label=label, request={"action": action, "queue": self.queue.id, **group, **fields}
        )


class BacklogSymptom(Symptom, frozen=True):
    # queues: those without groups. groups: each group of a stream. whole: every queue, once.
    applies_to: ClassVar[Literal["queues", "groups", "both", "whole"]] = "both"
    # What a queue must have for the rule to find anything. limits: stated in the settings.
    needs: ClassVar[Literal["policy", "tasks", "limits"] | None] = None

    backlog: Backlog

    def wording(self) -> Wording:
        words = self.describe()
        return (
            with_removal(words, self.backlog, self.since) if self.code == "no-consumer" else words
        )

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        """Judge, and make no text. There is no window while the size is not known exactly."""
        raise NotImplementedError
