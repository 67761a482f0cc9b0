"""Rules about messages that wait for longer than they should."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.details import ChannelDetails, ListDetails
from dashboard.model.finding import Wording
from dashboard.model.queue import Queue
from dashboard.model.wording import counted, duration, pace
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window

MIN_BACKLOG = 5
_TRIMS = 2  # how many times something may leave a growing log


class NoConsumer(BacklogSymptom, frozen=True):
    code, needs_watching = "no-consumer", True
    waiting: int
    consumers: int | None
    oldest_at: float | None
    idle_seconds: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        if window is None or window.waiting_since is None or not backlog.should_drain:
            return
        queue, group, now = backlog.queue, backlog.group, backlog.now
        figures, details = queue.figures, queue.details
        if type(details) is ListDetails and details.taken_from:
            return  # what is here has been taken, and is being worked on
        if group:
            taken_at = [backlog.moved_at, *[each.acked_at for each in group.consumers]]
        elif (
            figures.ready
            and not _is_being_worked_on(queue)
            and _is_meant_to_be_read(backlog, window)
        ):
            taken_at = [figures.acked_at, None if figures.consumers == 0 else window.fell_at]
            if figures.hidden_take_at and _keeps_growing(backlog, window):
                taken_at.append(figures.hidden_take_at)
        else:
            return
        last_taken = max(filter(None, taken_at), default=0)
        if now - last_taken < backlog.seconds / 2:
            return
        oldest = (group or figures).oldest_waiting_at
        consumers = len(group.consumers) if group else figures.consumers
        # Redis's own times show at the first poll that a group has long been left alone.
        is_deserted = group is not None and all(
            map(backlog.is_long_ago, [oldest, *(each.seen_at for each in group.consumers)])
        )
        since = max(window.waiting_since, last_taken)
        if not (is_deserted or backlog.is_worth_noting(since)):
            return
        if is_deserted and not last_taken:
            proven, since = True, min(since, oldest or since)
        else:
            # A queue that is read with basic.get has no consumer, and its reads are reported late.
            may_be_read = consumers or window.fell_at or figures.acked_at
            delay = backlog.evidence_seconds if may_be_read else 0
            proven = backlog.has_lasted(since) and now - since >= delay
        waiting = window.latest.backlog
        facts = backlog, waiting, consumers, oldest, now - since
        yield cls(*facts, proven=proven, since=since, affected=waiting)

    def describe(self) -> Wording:
        waiting, evidence = counted(self.waiting, "message"), []
        if self.consumers is not None:
            evidence.append(f"It has {counted(self.consumers, 'consumer')}.")
        if self.oldest_at:
            evidence.append(f"The oldest has waited {duration(self.backlog.now - self.oldest_at)}.")
        return Wording(
            f"{waiting} waiting, and nobody has taken one for {duration(self.idle_seconds)}.",
            advice.when_nobody_takes(self.backlog, self.consumers),
            evidence,
        )


def _is_being_worked_on(queue: Queue) -> bool:
    """Where a list only counts what its workers hold, that may be with dead or hung ones."""
    return bool(queue.figures.in_flight) and not queue.traits.is_popped


def _keeps_growing(backlog: Backlog, window: Window) -> bool:
    """Among equal elements a slow consumer cannot be seen, so this is left to `falling-behind`."""
    seconds = min(window.seconds, backlog.now - window.since)
    net = window.rates(seconds, backlog.now)[2] or 0
    is_recent = backlog.now - window.latest.at < window.seconds / 3
    return is_recent and net * seconds >= (backlog.settings.min_backlog or MIN_BACKLOG)


def _is_meant_to_be_read(backlog: Backlog, window: Window) -> bool:
    """A healthy list may be empty at every poll, so that we first see it when it grows unread."""
    queue, rise = backlog.queue, window.rise
    if queue.role == "work" or window.drains:
        return True
    if not (rise and rise.paused_at and queue.traits.is_popped) or queue.is_named_like_log:
        return False
    least = backlog.settings.min_backlog or MIN_BACKLOG
    has_kept_growing = 3 * (rise.high_at - rise.paused_at) >= 2 * window.seconds
    return has_kept_growing and backlog.is_recent(rise.high_at) and rise.high - rise.floor >= least


class NoSubscriber(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching, must_last = "no-consumer", "queues", True, True

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, details = backlog.queue, backlog.queue.details
        has_no_patterns = type(details) is ChannelDetails and details.pattern_subscribers == 0
        if has_no_patterns and queue.declared and queue.figures.consumers == 0:
            yield cls(backlog)

    def describe(self) -> Wording:
        summary = "Nobody subscribes, so whatever is published here is gone."
        return Wording(summary, "Start a subscriber.")


class FallingBehind(BacklogSymptom, frozen=True):
    code, needs_watching = "falling-behind", True
    waiting: int
    held: int  # in flight, where that is most of the backlog; otherwise 0
    seconds: float  # how long it has grown
    arriving: float | None  # these three are messages a second
    leaving: float | None
    growth: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, now = backlog.queue, backlog.now
        if not (window and (window.waiting_since or window.rise) and backlog.should_drain):
            return
        if not backlog.group and queue.figures.ready is None:
            return
        seconds = min(window.seconds, now - window.since)
        least, rise = backlog.settings.min_backlog or MIN_BACKLOG, window.rise
        has_grown = window.has_grown(seconds, now, least)
        goes_on = rise is not None and rise.goes_on(now, window.seconds)
        if not (has_grown or goes_on):
            return
        arriving, leaving, net = window.rates(seconds, now)
        if queue.traits.rates == "broker":
            arriving, leaving = queue.figures.in_rate, queue.figures.out_rate
        if not queue.figures.are_totals_exact(max(window.since, now - seconds)):
            arriving = leaving = None
        waiting, held = window.latest.backlog, 0
        if rise and goes_on and rise.size > 2 * waiting:  # consumers have prefetched most of it
            held, net = rise.size - waiting, rise.rate
        if net and net > 0 and (has_grown or net * seconds >= least):
            is_shown = goes_on or _grows_unread(backlog, window)
            proven = is_shown and not _may_grow_by_nature(queue, window)
            facts = backlog, waiting, held, seconds, arriving, leaving, net
            yield cls(*facts, proven=proven, since=now - seconds, affected=waiting + held)

    def describe(self) -> Wording:
        backlog, arriving, leaving = self.backlog, self.arriving, self.leaving
        evidence = [f"It has grown all through the last {duration(self.seconds)}."]
        if arriving is not None and leaving is not None and leaving < arriving:
            evidence.append(f"{pace(arriving)} arrive and {pace(leaving)} leave.")
        if backlog.is_recent(backlog.queue.figures.hidden_take_at):
            evidence.append("Its messages cannot be told apart, so it may have no consumer at all.")
        evidence += advice.doubt_of_progress(backlog)
        next_step = advice.when_too_slow(backlog, leaving, self.growth)
        held = f", and {self.held:,} held by consumers" if self.held else ""
        summary = f"Growing by {pace(self.growth)}; {self.waiting:,} waiting{held}."
        if advice.may_be_stuck(backlog):
            holding = counted(backlog.queue.figures.in_flight or 0, "message")
            summary += " Its consumers may be stuck, or only slow."
            evidence.insert(1, f"They hold {holding}, and none was seen to leave in that time.")
        return Wording(summary, next_step, evidence)

    def seconds_to_clear(self, window_seconds: float) -> float:
        """Growth comes and goes, so it has to stay away for longer than other symptoms."""
        return window_seconds / 2


def _grows_unread(backlog: Backlog, window: Window) -> bool:
    """Nothing has left for a window. Consumers that have stopped are named first, as the cause."""
    paused_at = window.rise.paused_at if window.rise else None
    since = max(paused_at or backlog.now, window.waiting_since or backlog.now)
    return backlog.now - since >= window.seconds + backlog.evidence_seconds


def _may_grow_by_nature(queue: Queue, window: Window) -> bool:
    """Whether it may be a log or an index, with nothing to show that anything consumes it."""
    # A trim takes from it too, but seldom, or only once it has stopped growing.
    is_consumed = window.drains or (window.rise and window.rise.takings > _TRIMS)
    if queue.role == "work" or is_consumed:
        return False
    return queue.traits.may_be_index or queue.is_named_like_log
