"""What has become of the messages of an incident about a backlog."""

from collections.abc import Sequence

from msgspec import Struct

from dashboard.model.details import Consumer, Group
from dashboard.model.exits import Exits
from dashboard.model.queue import Queue

_FEW = 5  # messages; a backlog of no more, or of a tenth of its peak, has been worked off


class Level(Struct, frozen=True, gc=False):
    """A queue or one of its groups, at one poll."""

    size: int  # waiting and in flight
    exits: Exits | None
    group: Group | None = None
    subscribers: Sequence[Consumer] = ()

    @classmethod
    def of_failures(cls, queue: Queue, now: float) -> "Level | None":
        tasks = queue.tasks
        if tasks is None or tasks.failed_total is None or queue.error:
            return None
        return cls(tasks.failed_lately(now), None)

    @classmethod
    def of(cls, queue: Queue, group: Group | None) -> "Level | None":
        """None while its size is not known."""
        if group:
            is_known = group.lag is not None and group.lag_exact and not queue.error
            return cls((group.lag or 0) + group.pending, group.exits, group) if is_known else None
        figures = queue.figures
        if figures.ready is None or queue.error:
            return None
        return cls(figures.ready + (figures.in_flight or 0), figures.exits, None, queue.subscribers)


class Progress(Struct, kw_only=True):
    """The incident's messages are those that were there when a symptom was last seen."""

    size: int | None = None
    peak: int = 0
    exits: Exits | None = None
    finished: int = 0  # these three count all that left while the incident was open
    dropped: int = 0
    unproven: int = 0
    unproven_in_jobs: int = 0  # the part of `unproven` that may have been our own removals
    destroyed: int = 0  # by the word of a finding; the counters have these as unproven
    marked_size: int = 0
    remaining: int = 0  # of its messages, if they leave in order
    position: str | None = None  # a group had read all of its messages by here
    # By subscriber: its count of acknowledgements once it has finished what it held.
    acks_due: dict[str, int] = {}
    holds_some: bool = False  # one of its messages is still held, though newer ones may have left
    moved_at: float = 0  # when the mark was set, or a message last left

    @property
    def left(self) -> int:
        return min(self.remaining, self.size or 0)

    @property
    def has_passed(self) -> bool:
        return not (self.left or self.holds_some)

    @property
    def is_worked_off(self) -> bool:
        return (self.size or 0) <= max(_FEW, self.peak // 10)

    @property
    def is_shrinking(self) -> bool:
        return 10 * (self.size or 0) <= 9 * self.marked_size

    def observe(self, level: Level, now: float, is_job_removing: bool) -> bool:
        """Returns whether any message has left."""
        before, exits = self.exits, level.exits
        if exits and before and exits.since == before.since:
            finished, dropped = exits.finished - before.finished, exits.dropped - before.dropped
            unproven = exits.unproven - before.unproven
        else:  # nothing was counting, as while Queuedeck was not running
            finished, dropped, unproven = 0, 0, max(0, (self.size or 0) - level.size)
        if is_job_removing:  # the broker cannot tell our removals from a purge
            dropped, unproven = 0, unproven + dropped
            self.unproven_in_jobs += unproven
        self.finished += finished
        self.dropped += dropped
        self.unproven += unproven
        self.size, self.exits, self.peak = level.size, exits, max(self.peak, level.size)
        group = level.group
        if gone := finished + dropped + unproven:
            if group and self.remaining:
                self.position = group.position
            self.remaining, self.moved_at = max(0, self.remaining - gone), now
        due = self.acks_due
        self.acks_due = {
            each.name: due[each.name]
            for each in level.subscribers
            if each.pending and each.name in due and (each.acked_total or 0) < due[each.name]
        }
        is_pending = group and self.position and group.holds_up_to(self.position)
        self.holds_some = bool(is_pending or self.acks_due)
        return gone > 0

    def mark(self, level: Level, now: float) -> None:
        """All that is there now belongs to the incident."""
        self.remaining = self.marked_size = level.size
        self.moved_at = now
        self.acks_due = {
            each.name: each.acked_total + each.pending
            for each in level.subscribers
            if each.pending and each.acked_total is not None
        }
        if group := level.group:
            self.position, self.holds_some = group.position, group.pending > 0
