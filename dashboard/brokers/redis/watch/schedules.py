"""Watching sorted sets that are used as schedules."""

from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.node import Command, checked
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll, Watch
from dashboard.brokers.redis.watch.departures import Departures
from dashboard.model.details import Schedule
from dashboard.model.queue import Figures, Queue

# Scores that are plausible as seconds since the epoch; a thousand times these, as milliseconds.
EARLIEST, LATEST = 1_400_000_000, 4_000_000_000


class ScheduleWatch(Watch):
    """Counted in every poll, since entries fall due without any change in Redis."""

    def __init__(
        self, template: Queue, key: bytes, turn: DetailsTurn, stale_after: float, activity: Activity
    ) -> None:
        super().__init__(template, [("ZCARD", key), ("ZCOUNT", key, EARLIEST * 1000, "+inf")], turn)
        self._key = key
        self._stale_after = stale_after
        self._replies: list[Any] = []
        self._activity = activity
        self.departures: Departures = Departures(
            activity, int(template.scope), stale_after, "schedule"
        )
        self._length, self._filled_at = 0, 0.0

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
        if (fall := self._length - length) > 0:
            self.departures.add(fall, length, self.template.expires_at, self._filled_at)
        if not self._length:
            self._filled_at = self._activity.previous.at
        self._length = length
        oldest, upcoming = (due_at(end[1], poll.clock.ahead) if end else None for end in ends)
        return replace(
            self.template,
            figures=Figures(
                length=length, ready=due, oldest_waiting_at=oldest, exits=self.departures.exits
            ),
            details=Schedule(next_due_at=upcoming, overdue=overdue),
        )


def due_at(score: bytes, clock_ahead: float = 0) -> float | None:
    """A score in seconds or milliseconds as a time by our clock, or None if it is no time."""
    seconds = float(score) / (1000 if float(score) > LATEST else 1)
    return seconds - round(clock_ahead) if EARLIEST < seconds < LATEST else None
