"""What a rule is given, and what it gives back."""

from msgspec import Struct

from dashboard.model.details import Group
from dashboard.model.queue import Queue
from dashboard.model.settings import QueueRule
from dashboard.model.snapshot import Code, Remedy
from dashboard.model.window import Window

LONG = 5  # windows: what has lasted this long is critical, and one reading can prove it


class Case(Struct, frozen=True, kw_only=True):
    """One backlog: a queue's, or one of its groups'."""

    now: float
    seconds: float  # the window
    watched_since: float
    queue: Queue
    group: Group | None = None
    window: Window | None = None  # None while its size is not known exactly
    moved_at: float | None = None  # when the group's position last changed
    rule: QueueRule = QueueRule(match="*")
    evidence_seconds: float = 0  # how late word of an acknowledgement may come
    three_polls: float = 0  # seconds; growth cannot be told from fewer

    @property
    def is_new(self) -> bool:
        return self.now - self.watched_since < self.seconds

    @property
    def should_drain(self) -> bool:
        """A reply or result queue that its reader has left will go by itself."""
        queue, policy = self.queue, self.queue.policy
        abandoned = (
            policy and (policy.auto_delete or policy.expires_ms) and not queue.figures.consumers
        )
        return queue.role in (None, "work") and not abandoned

    def worth_saying(self, since: float) -> bool:
        return self.is_new or self.now - since >= self.seconds / 2

    def lasted(self, since: float) -> bool:
        """For a whole window, all of which we saw."""
        return self.now - max(since, self.watched_since) >= self.seconds

    def is_long_ago(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment >= LONG * self.seconds

    def is_recent(self, moment: float | None) -> bool:
        return moment is not None and self.now - moment < self.seconds

    def remedy(self, label: str, action: str, **fields: str | int | list[str]) -> Remedy:
        group = {"group": self.group.name} if self.group else {}
        return Remedy(
            label=label, request={"action": action, "queue": self.queue.id, **group, **fields}
        )


class Suspicion(Struct, frozen=True, kw_only=True):
    code: Code
    summary: str
    next_step: str
    proven: bool | None = True  # None: once it has been suspected for a whole window
    urgent: bool = False  # messages are being lost or refused
    since: float | None = None  # None: when it was first suspected
    consumer: str | None = None
    evidence: tuple[str, ...] = ()
    remedy: Remedy | None = None
    level: int | None = None  # it can be dismissed, until this changes
