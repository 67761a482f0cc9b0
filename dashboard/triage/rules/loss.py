"""Rules about messages that have failed or been dropped, or are about to be."""

from collections.abc import Iterator
from typing import Literal, Self

from dashboard.model.details import Group, StreamDetails
from dashboard.model.snapshot import Wording
from dashboard.model.wording import byte_size, counted, per_second
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window

NEAR_LIMIT = 0.8
_SMALLEST_CAP = 20


class Lost(BacklogSymptom, frozen=True):
    code, applies_to = "lost", "groups"
    group: Group

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        group = backlog.group
        if group and (total := group.lost_unread + group.lost_pending):
            yield cls(backlog, group, urgent=True, dismissible_at=total)

    def describe(self) -> Wording:
        counts = {"read": self.group.lost_unread, "acknowledged": self.group.lost_pending}
        verbs = [verb for verb, count in counts.items() if count]
        return Wording(
            f"At least {counted(sum(counts.values()), 'entry was', 'entries were')} trimmed or "
            f"deleted before {self.group.name} {' or '.join(verbs)} them.",
            "Send them again from their source, let the stream keep more, and dismiss.",
            [f"Never {verb}: {counts[verb]:,}." for verb in verbs],
        )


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


class NearTrimming(BacklogSymptom, frozen=True):
    """Also covers a group that is overtaken all the time, where Redis leaves no proof of loss."""

    code, applies_to, must_last = "near-limit", "groups", True
    length: int
    lag: int

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        details, group = backlog.queue.details, backlog.group
        if group and type(details) is StreamDetails and details.is_capped:
            length, lag = backlog.queue.figures.length or 0, group.lag or 0
            if lag >= max(_SMALLEST_CAP, (backlog.settings.near_limit or NEAR_LIMIT) * length):
                yield cls(backlog, length, lag)

    def describe(self) -> Wording:
        return Wording(
            f"The stream is trimmed to about {self.length:,} entries, and {self.lag:,} of them are "
            "unread. Any further behind, and entries go unread.",
            "Add consumers, or let the stream keep more.",
        )
