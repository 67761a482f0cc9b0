"""What the rules need of a queue's past, kept from poll to poll."""

from msgspec.structs import replace

from dashboard.model.details import Group
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings
from dashboard.triage.arrivals import Arrivals
from dashboard.triage.findings import Subject
from dashboard.triage.rise import Work
from dashboard.triage.window import RATE_SECONDS, Window


class QueueState:
    __slots__ = (
        "_window_seconds",
        "arrivals",
        "counted",
        "deferred_after",
        "due",
        "needed_at",
        "positions",
        "queue",
        "settings",
        "since",
        "subject",
        "trend_due",
        "windows",
    )

    def __init__(self, queue: Queue, settings: Settings, now: float) -> None:
        self.queue = queue
        rule = settings.rule_for(queue.broker, queue.scope, queue.name)
        self.settings = replace(rule, mask=settings.masked_on(queue.broker))
        seconds = self.settings.stale_after or settings.stale_after
        self.subject = Subject(queue.broker, queue.id, queue.name, seconds)
        # Growth cannot be told from fewer than three polls.
        self._window_seconds = max(seconds, 2.5 * settings.interval)
        self.since = now  # watched without a break from here on
        self.due = 0.0  # when to judge it again, even if it has not changed
        self.trend_due = 0.0  # and when to work out its rates again
        self.needed_at = 0.0  # from then on, to judge it late would delay a finding
        self.deferred_after: float | None = None  # if it is deferred: the poll before it was
        self.counted: Queue | None = None  # and its latest counts
        self.windows: dict[str | None, Window] = {}  # by group; None for the queue's own
        self.positions: dict[str, tuple[str, float | None]] = {}  # and when each last moved
        self.arrivals: dict[str | None, Arrivals] = {}  # by group, like the windows

    def update_window(
        self, group: str | None, size: int | None, taken: int | None, previous: float, now: float
    ) -> Window | None:
        if size is None:
            self.windows.pop(group, None)
            return None
        queue = self.queue
        added = queue.figures.added_total
        if window := self.windows.get(group):
            window.add(previous, now, size, added, taken)
        else:
            window = Window(self._window_seconds, now, size, added, taken, queue.is_named_like_log)
            self.windows[group] = window
        return window

    def has_rates(self, now: float) -> bool:
        """They go on changing after the queue's last change."""
        window = self.windows.get(None)
        return window is not None and now - window.latest.at < RATE_SECONDS + 2

    def note_counts(self, queue: Queue, previous: float, now: float) -> None:
        """Of a queue that is deferred."""
        windows, read_at = self.windows, self.deferred_after or previous
        self.counted = queue
        if self.deferred_after is None:
            self.deferred_after = previous
            for each in windows.values():
                each.note_stillness(previous)
        if (window := windows.get(None)) and (backlog := queue.figures.backlog) is not None:
            window.note_backlog(read_at, now, backlog)
            self._follow_rise(window, Work.of(backlog, queue, None).size, now)
        for group in queue.groups:
            if (window := windows.get(group.name)) and group.lag is not None:
                window.note_backlog(read_at, now, group.lag)
                self._follow_rise(window, group.lag + group.pending, now)

    def _follow_rise(self, window: Window, size: int, now: float) -> None:
        """Growth is proved only at a new high, so a climb that is old enough is then judged."""
        if rise := window.rise:
            rise.note_size(size)
            is_old = now >= rise.began_at + window.seconds
            if is_old and size > rise.high and not rise.is_established:
                self.needed_at = 0

    def note_arrivals(self, group: Group | None, now: float) -> Arrivals | None:
        if not (self.settings.max_age or self.settings.min_rate):
            return None
        figures, name = self.queue.figures, group.name if group else None
        counts = group or next(iter(self.queue.groups), None)  # any group sees all that arrives
        exits = counts.exits if counts else figures.exits
        waiting, held = (
            (counts.lag, counts.pending) if counts else (figures.ready, figures.in_flight)
        )
        if exits is None or waiting is None:
            return None
        arrivals = self.arrivals.get(name)
        if arrivals is None or arrivals.counted_since != exits.since:
            arrivals = self.arrivals[name] = Arrivals(self.subject.seconds, exits.since)
        arrivals.add(now, waiting, held or 0, exits)
        return arrivals

    def moved_at(self, group: Group, now: float) -> float | None:
        position, moved_at = self.positions.get(group.name, (group.position, None))
        moved_at = now if position != group.position else moved_at
        self.positions[group.name] = (group.position, moved_at)
        return moved_at
