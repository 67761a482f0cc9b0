"""Watching plain lists, job frameworks' queues, and sorted sets used as schedules."""

from typing import Any

from msgspec.structs import replace

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue
from dashboard.brokers.redis.node import Command, checked
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll, Watch
from dashboard.model.details import Schedule
from dashboard.model.queue import Figures, Framework, Queue

# Scores that are plausible as seconds since the epoch; a thousand times these, as milliseconds.
EARLIEST, LATEST = 1_400_000_000, 4_000_000_000
_LARGE_BYTES = 20_000  # a list with such elements at its ends is only counted


class ListWatch(Watch):
    def __init__(self, template: Queue, key: bytes, turn: DetailsTurn) -> None:
        super().__init__(template, [("LLEN", key)], turn)
        self._key = key
        self._replies: list[Any] = []  # to the probe, beginning with the length of `key`
        self._ends: list[int] | None = None  # hashes of the first and last elements
        self._has_large_elements = False
        self._taken_at: float | None = None

    def read_counts(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        self._replies = self.expected = list(map(checked, replies))
        yield from ()

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        """A consumer slower than the producer never shortens a list, but both its ends change."""
        is_in_use = self.queue is not None or self.template.role == "work"
        before, self._ends = self._ends, None
        if not (self._replies[0] and is_in_use) or self._has_large_elements:
            return self.turn.cancel()
        self.turn.postpone(poll.now)
        ends = yield [("LINDEX", self._key, 0), ("LINDEX", self._key, -1)]
        self._has_large_elements = any(isinstance(e, bytes) and len(e) > _LARGE_BYTES for e in ends)
        self._ends = list(map(hash, ends))
        if before and before[0] != self._ends[0] and before[1] != self._ends[1]:
            self._taken_at = poll.now

    def describe(self, poll: Poll) -> Queue:
        """The same object as before if nothing changed, so that later stages can skip it."""
        queue = self._with_figures()
        return self.queue if self.queue and queue == self.queue else queue

    def _with_figures(self) -> Queue:
        (length,) = self._replies
        figures = Figures(length=length, ready=length, acked_at=self._taken_at)
        return replace(self.template, figures=figures)


class FrameworkQueueWatch(ListWatch):
    def __init__(self, template: Queue, owner: FrameworkQueue, turn: DetailsTurn) -> None:
        super().__init__(template, owner.lists[0], turn)
        self.probe = owner.count_commands()
        self._owner = owner
        self._details: Counts = {}

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        yield from super().read_details(poll, in_turn)
        if details := self._owner.read_details(self._replies):
            self.turn.postpone(poll.now)
            self._details = yield from details

    def _with_figures(self) -> Queue:
        counts = self._owner.count(self._replies) | self._details
        figures = Figures(
            length=counts["waiting"],
            ready=counts["waiting"],
            in_flight=counts.get("in_flight"),
            consumers=counts.get("workers"),
            acked_at=self._taken_at,
        )
        framework = Framework(
            name=self._owner.framework,
            scheduled=counts.get("scheduled"),
            failed=counts.get("failed"),
            tool=self._owner.tool,
        )
        return replace(self.template, figures=figures, framework=framework)


class ScheduleWatch(Watch):
    """Counted in every poll, since entries fall due without any change in Redis."""

    def __init__(self, template: Queue, key: bytes, turn: DetailsTurn, stale_after: float) -> None:
        super().__init__(template, [("ZCARD", key), ("ZCOUNT", key, EARLIEST * 1000, "+inf")], turn)
        self._key = key
        self._stale_after = stale_after
        self._replies: list[Any] = []

    def read_counts(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        length, in_milliseconds = replies
        unit = 1000 if in_milliseconds else 1
        now = (poll.now + poll.clock.ahead) * unit
        first: Command = ("WITHSCORES", "LIMIT", 0, 1)
        replies = yield [
            ("ZCOUNT", self._key, "-inf", now),
            ("ZCOUNT", self._key, "-inf", now - self._stale_after * unit),
            ("ZRANGEBYSCORE", self._key, "-inf", now, *first),
            ("ZRANGEBYSCORE", self._key, f"({now}", "+inf", *first),
        ]
        self._replies = list(map(checked, [length, *replies]))

    def describe(self, poll: Poll) -> Queue:
        length, due, overdue, *ends = self._replies
        oldest, upcoming = (due_at(end[1], poll.clock.ahead) if end else None for end in ends)
        return replace(
            self.template,
            figures=Figures(length=length, ready=due, oldest_waiting_at=oldest),
            details=Schedule(next_due_at=upcoming, overdue=overdue),
        )


def due_at(score: bytes, clock_ahead: float = 0) -> float | None:
    """A score in seconds or milliseconds as a time by our clock, or None if it is no time."""
    seconds = float(score) / (1000 if float(score) > LATEST else 1)
    return seconds - round(clock_ahead) if EARLIEST < seconds < LATEST else None
