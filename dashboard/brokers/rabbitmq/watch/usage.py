"""Who has consumed from each queue. That tells what it is for, so it outlives a restart."""

from collections import Counter
from collections.abc import Set
from typing import Literal

from dashboard.brokers.base import Memory
from dashboard.brokers.rabbitmq.management import Row
from dashboard.model.clock import Clock

# regular: it has had a subscriber, or a worker that polls. once: some were taken, perhaps by hand.
Use = Literal["regular", "once", "never"]
_OWN_TRACES_SECONDS = 30  # how long our own consuming may show in the statistics
_PAUSE_SECONDS = 60
_REGULAR_SECONDS = 60
_NO_RESCUE_SECONDS = 300  # consuming for longer than this is no person clearing dead letters
_EMPTY_GETS = 10
_REGULAR, _ONCE, _BY_US_ONLY = "yes", "once", "us"  # as they are stored


class Usage:
    def __init__(self, memory: Memory, clock: Clock) -> None:
        self.own_acks: Counter[str] = Counter()
        self._memory, self._clock = memory, clock
        self._stored = {topic: memory.load(topic) for topic in ("consumed", "dead-letter")}
        self._changes: dict[str, dict[str, str | None]] = {topic: {} for topic in self._stored}
        self._own_use_at: dict[str, float] = {}
        self._runs: dict[str, tuple[int | None, float, float]] = {}  # taken; first and last use

    def note_own_use(self, queue_id: str, acks: int) -> None:
        self._own_use_at[queue_id] = self._clock.now()
        self.own_acks[queue_id] += acks

    def seconds_since_own_use(self, queue_id: str) -> float:
        return self._clock.now() - self._own_use_at.get(queue_id, 0)

    def is_ours(self, queue_id: str) -> bool:
        return queue_id in self._own_use_at and (
            self.seconds_since_own_use(queue_id) < _OWN_TRACES_SECONDS
        )

    def use_of(
        self, queue_id: str, row: Row, taken: int | None, is_subscribed: bool | None
    ) -> Use | None:
        """None if the queue is too new to tell.

        `is_subscribed` is None if this user cannot list consumers. Only then does their count
        decide, as it includes those of another Queuedeck, and outlasts them.
        """
        noted = self._stored["consumed"].get(queue_id)
        if noted == _REGULAR and not self.held_dead_letters(queue_id):
            return "regular"
        ours = self.is_ours(queue_id)
        is_counted = bool(row.get("consumers")) and not ours
        is_subscribed = is_counted if is_subscribed is None else is_subscribed
        seconds = 0 if ours else self._seconds_in_use(queue_id, taken, is_subscribed or is_counted)
        if seconds >= _NO_RESCUE_SECONDS:
            self._store("dead-letter", queue_id, None)
        is_polled = (row.get("message_stats") or {}).get("get_empty", 0) > _EMPTY_GETS and taken
        if is_subscribed or seconds >= _REGULAR_SECONDS or (is_polled and noted != _BY_US_ONLY):
            noted = _REGULAR
        elif noted is None and queue_id in self._own_use_at:
            noted = _BY_US_ONLY
        elif noted is None and (taken or is_counted):
            noted = _ONCE
        if not (row.get("exclusive") or row.get("auto_delete")):
            self._store("consumed", queue_id, noted)
        if noted in (_REGULAR, _ONCE):
            return "regular" if noted == _REGULAR else "once"
        return "never" if "consumers" in row else None

    def held_dead_letters(self, queue_id: str) -> bool:
        return queue_id in self._stored["dead-letter"]

    def note_dead_letters(self, queue_id: str) -> None:
        """A tool that then subscribes for a while, to move them, does not make it a work queue."""
        self._store("dead-letter", queue_id, "yes")

    def save(self, existing: Set[str]) -> None:
        self._runs = {each: run for each, run in self._runs.items() if each in existing}
        for topic, stored in self._stored.items():
            if len(stored) > 2 * len(existing) + 1000:
                for gone in stored.keys() - existing:
                    self._store(topic, gone, None)
            if changes := self._changes[topic]:
                self._memory.save(topic, changes)
                self._changes[topic] = {}

    def _store(self, topic: str, queue_id: str, value: str | None) -> None:
        stored = self._stored[topic]
        if stored.get(queue_id) != value:
            self._changes[topic][queue_id] = value
            if value is None:
                del stored[queue_id]
            else:
                stored[queue_id] = value

    def _seconds_in_use(self, queue_id: str, taken: int | None, is_subscribed: bool) -> float:
        """For how long it has been consumed without a long pause."""
        if not (taken or is_subscribed):
            return 0
        now = self._clock.now()
        before, first, last = self._runs.get(queue_id, (taken, now, now))
        if is_subscribed or taken != before:
            first, last = first if now - last < _PAUSE_SECONDS else now, now
        self._runs[queue_id] = taken, first, last
        return last - first
