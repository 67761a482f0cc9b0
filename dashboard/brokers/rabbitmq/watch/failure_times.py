"""When the messages in a queue of failures came, told by its length alone."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

from dashboard.brokers.rabbitmq.management import UNNAMEABLE, Management
from dashboard.model.errors import Problem
from dashboard.model.queue import Queue
from dashboard.model.tasks import Error, Failure, Failures

_HOUR = 3600
_SAMPLE = 20
_HISTORY_STEP = 60  # RabbitMQ keeps a queue's length for each minute of the last hour


class _Rise(NamedTuple):
    start: float
    end: float
    size: int

    def time_of(self, back: int) -> float:
        """Of one of its messages, counted from the last, if they came evenly."""
        return self.end - (self.end - self.start) * back / self.size


class FailureTimes:
    """Messages are taken to leave oldest first, so those that are there came in the last rises."""

    def __init__(self) -> None:
        self.failures = Failures()
        self.length: int | None = None
        self._rises: deque[_Rise] = deque()
        self._noted_at = 0.0
        self._known_since = float("inf")

    def recall(self, management: Management, queue: Queue, now: float) -> None:
        """Read what came before we watched. A node that restarted seems to have got all it had."""
        if {queue.name, queue.scope} & UNNAMEABLE:
            return
        options = {"lengths_age": str(_HOUR), "lengths_incr": str(_HISTORY_STEP)}
        try:
            row = management.get(
                "queues", queue.scope, queue.name, columns=["messages_details"], **options
            )
        except Problem:
            return
        samples = ((row or {}).get("messages_details") or {}).get("samples") or []
        lengths = [(each["timestamp"] / 1000, each["sample"]) for each in reversed(samples)]
        if not lengths:
            return
        for (start, before), (end, length) in pairwise(lengths):
            if length > before:
                self._rises.append(_Rise(min(start, now), min(end, now), length - before))
        self._noted_at, self.length, self._known_since = now, lengths[-1][1], 0

    def note(self, length: int, now: float, *, is_ours: bool = False) -> None:
        """`is_ours`: a rise is what we have put back, and no failure."""
        if self.length is None:
            self._known_since = now
        elif length > self.length and not is_ours:
            self._rises.append(_Rise(self._noted_at, now, length - self.length))
        has_changed, self.length, self._noted_at = length != self.length, length, now
        while self._rises and self._rises[0].end < now - _HOUR:
            self._rises.popleft()
            has_changed = True
        if not length:
            self._known_since = 0
        if has_changed or self.failures.last_hour is None:
            self.failures = self._conclude(length, now)

    def _conclude(self, length: int, now: float) -> Failures:
        count, first_at, times = 0, None, list[float]()
        for rise in reversed(self._rises):
            if not (own := min(rise.size, length - count)):
                break
            times += map(rise.time_of, range(min(own, _SAMPLE - len(times))))
            count, first_at = count + own, rise.time_of(own - 1)
        return Failures(
            last_hour=count if count or self._known_since <= now - _HOUR else None,
            first_at=first_at,
            last_at=times[0] if times else None,
            sample=tuple(Failure(at, None, Error()) for at in times),
        )
