"""Watching plain lists, job frameworks' queues, and sorted sets used as schedules."""

import math
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.node import Command, failed, reason
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import Poll, Watch
from dashboard.model.details import (
    Schedule,
)
from dashboard.model.queue import Figures, Framework, Queue

# Scores that are plausible as seconds since the epoch; a thousand times these, as milliseconds.
EARLIEST, LATEST = 1_400_000_000, 4_000_000_000
_HEAVY_BYTES = 20_000


class ListWatch(Watch):
    def __init__(self, template: Queue, key: bytes, details_every: float) -> None:
        super().__init__(template)
        self.lists: tuple[bytes, ...] = (key,)
        self.probe = [("LLEN", key)]
        self._details_every = details_every
        self._ends: list[int] | None = None
        self._heavy = False
        self._taken_at: float | None = None

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        self.seen, self.due = replies, math.inf
        if trouble := next(filter(failed, replies), None):
            self.queue = _failed(self.template, trouble)
        else:
            queue = yield from self._describe(replies, poll)
            self.queue = self.queue if queue == self.queue else queue

    def _describe(self, replies: list[Any], poll: Poll) -> Pipelined[Queue]:
        yield from self._compare_ends(replies[0], poll)
        figures = Figures(length=replies[0], ready=replies[0], acked_at=self._taken_at)
        return replace(self.template, figures=figures)

    def _compare_ends(self, length: int, poll: Poll) -> Pipelined[None]:
        """A consumer slower than the producer never shortens a list, but does move its head."""
        is_in_use = self.queue is not None or self.template.role == "work"
        before, self._ends = self._ends, None
        if length and is_in_use and not self._heavy:
            self.due = poll.now + self._details_every
            ends = yield [("LINDEX", self.lists[0], index) for index in (0, -1)]
            self._heavy = any(isinstance(end, bytes) and len(end) > _HEAVY_BYTES for end in ends)
            self._ends = list(map(hash, ends))
            if before and before[0] != self._ends[0] and before[1] != self._ends[1]:
                self._taken_at = poll.now


class FrameworkQueueWatch(ListWatch):
    def __init__(self, template: Queue, owner: FrameworkQueue, details_every: float) -> None:
        super().__init__(template, owner.lists[0], details_every)
        self._owner = owner
        self.probe = owner.count_commands()

    def _describe(self, replies: list[Any], poll: Poll) -> Pipelined[Queue]:
        yield from self._compare_ends(replies[0], poll)
        owner = self._owner
        counts = owner.count(replies)
        if details := owner.read_details(counts):
            self.due = poll.now + self._details_every
            counts = yield from details
        figures = Figures(
            length=counts["waiting"],
            ready=counts["waiting"],
            in_flight=counts.get("in_flight"),
            consumers=counts.get("workers"),
            acked_at=self._taken_at,
        )
        framework = Framework(
            name=owner.framework,
            scheduled=counts.get("scheduled"),
            failed=counts.get("failed"),
            tool=owner.tool,
        )
        return replace(self.template, figures=figures, framework=framework)


class ScheduleWatch(Watch):
    def __init__(self, template: Queue, key: bytes, stale_after: float) -> None:
        super().__init__(template)
        self._key = key
        self._stale_after = stale_after
        self.probe = [("ZCARD", key), ("ZCOUNT", key, EARLIEST * 1000, "+inf")]

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        """Runs in every poll, since entries fall due without any change in Redis."""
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
        if trouble := next(filter(failed, [length, *replies]), None):
            self.queue = _failed(self.template, trouble)
            return
        due, overdue, *ends = replies
        oldest, upcoming = (due_at(end[1], poll.clock.ahead) if end else None for end in ends)
        self.queue = replace(
            self.template,
            figures=Figures(length=length, ready=due, oldest_waiting_at=oldest),
            details=Schedule(next_due_at=upcoming, overdue=overdue),
        )


def due_at(score: bytes, clock_ahead: float = 0) -> float | None:
    seconds = float(score) / (1000 if float(score) > LATEST else 1)
    return seconds - round(clock_ahead) if EARLIEST < seconds < LATEST else None


def _failed(template: Queue, error: Exception) -> Queue | None:
    changed_type = "WRONGTYPE" in str(error) and not template.declared
    return None if changed_type else replace(template, error=f"Redis refused: {reason(error)}")
