"""Watching plain lists, job frameworks' queues, and sorted sets used as schedules."""

import math
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.frameworks import JobQueue
from dashboard.brokers.redis.node import Command, failed, reason
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import Poll, Watch
from dashboard.model.details import (
    Schedule,
)
from dashboard.model.queue import Figures, Framework, Queue

# Scores that are plausible as seconds since the epoch; a thousand times these, as milliseconds.
EARLIEST, LATEST = 1_400_000_000, 4_000_000_000
_MAX_RESERVED = 500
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


class JobQueueWatch(ListWatch):
    def __init__(self, template: Queue, jobs: JobQueue, details_every: float) -> None:
        super().__init__(template, jobs.lists[0], details_every)
        self.jobs = jobs
        self.lists = jobs.lists
        layout = jobs.layout
        self._figures = (
            (*(f"LLEN {each}" for each in layout.lists), *layout.also_waiting),
            *(layout.in_flight, layout.scheduled, layout.failed, layout.consumers),
        )
        self.probe = [jobs.command(each) for figure in self._figures for each in figure]
        if layout.reserved:
            self.probe.append(("HLEN", jobs.fill(layout.reserved)))

    def _describe(self, replies: list[Any], poll: Poll) -> Pipelined[Queue]:
        yield from self._compare_ends(replies[0], poll)
        counts, layout = iter(replies), self.jobs.layout
        ready, in_flight, scheduled, failures, consumers = (
            max(0, sum(-next(counts) if each[0] == "-" else next(counts) for each in figure))
            if figure
            else None
            for figure in self._figures
        )
        if layout.reserved:
            self.due = poll.now + self._details_every
            in_flight, scheduled = yield from self._own_share(layout.reserved, next(counts))
        return replace(
            self.template,
            figures=Figures(
                length=ready,
                ready=ready,
                in_flight=in_flight,
                consumers=consumers,
                acked_at=self._taken_at,
            ),
            framework=Framework(
                name=layout.name, scheduled=scheduled, failed=failures, tool=layout.tool
            ),
        )

    def _own_share(self, reserved: str, count: int) -> Pipelined[tuple[int | None, int | None]]:
        """Each value is [envelope, exchange, routing key]; one with an `eta` waits for its time."""
        if not count:
            return 0, 0
        if count > _MAX_RESERVED:
            return None, None
        (values,) = yield [("HVALS", self.jobs.fill(reserved))]
        if failed(values):
            return None, None
        own = [each for each in values if each.endswith(b'"%s"]' % self.jobs.name)]
        scheduled = sum(b'"eta": "' in each for each in own)
        return len(own) - scheduled, scheduled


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
