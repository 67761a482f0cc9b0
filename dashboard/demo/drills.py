"""One incident at a time, unnamed until it is over."""

import random
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from typing import cast

from dashboard.demo import pipelines as names
from dashboard.demo.clients import BROKER_ERRORS
from dashboard.demo.incidents import INCIDENTS, HasCleared, Incident
from dashboard.demo.pipelines import Pipelines
from dashboard.model.clock import Clock
from dashboard.model.errors import BadRequest, Refused

_STEP_SECONDS = 0.4
_STRAGGLER_SECONDS = 3


class Drill(threading.Thread):
    def __init__(self, incident: Incident, lines: Pipelines, has_cleared: HasCleared) -> None:
        super().__init__(name="drill", daemon=True)
        self.incident = incident
        self.state = "running"  # or solved, abandoned
        self.started_at = Clock().now()
        self.seconds = 0.0
        self.lost = 0
        self.giving_up = threading.Event()
        self._lines, self._has_cleared = lines, has_cleared

    def run(self) -> None:
        state = "abandoned"
        with suppress(*BROKER_ERRORS):
            self._lines.unhandled.clear()
            steps = self.incident.unfold(self._lines, self._has_cleared)
            with closing(cast(Generator[None], steps)):
                if not any(self.giving_up.wait(_STEP_SECONDS) for _ in steps):
                    state = "solved"
            self.seconds = Clock().now() - self.started_at
            self.lost = self._count_lost()
            self._clear_up()
        self.state = state

    def _count_lost(self) -> int:
        """Messages that were sent on a moment ago get time to arrive."""
        unhandled, before = self._lines.unhandled, None
        while unhandled and len(unhandled) != before:
            before = len(unhandled)
            if self.giving_up.wait(_STRAGGLER_SECONDS):
                break
        return len(unhandled)

    def _clear_up(self) -> None:
        redis, amqp = self._lines.redis, self._lines.amqp
        redis.delete(names.ARCHIVE, names.FAILURES, names.LIST)
        for entry in redis.xpending_range(names.STREAM, names.GROUP, "-", "+", 1000):
            redis.xack(names.STREAM, names.GROUP, entry["message_id"])
        redis.xgroup_delconsumer(names.STREAM, names.GROUP, "ledger-3")
        if amqp:
            amqp.call("queue_purge", queue=names.DEAD_LETTERS)


class Drills:
    def __init__(self, lines: Pipelines) -> None:
        self.latest: Drill | None = None
        self._lines = lines
        self._unplayed: list[str] = []
        self._lock = threading.Lock()

    def start(self, has_cleared: HasCleared, name: str | None = None) -> Drill:
        possible = [
            n for n, each in INCIDENTS.items() if self._lines.amqp or not each.needs_rabbitmq
        ]
        with self._lock:
            if self.latest and self.latest.is_alive():
                raise Refused("drill-running", "A drill is already running.")
            if name and name not in possible:
                raise BadRequest("no-such-drill", f"The drills are: {', '.join(possible)}.")
            self._unplayed = self._unplayed or random.sample(possible, len(possible))
            self.latest = Drill(INCIDENTS[name or self._unplayed.pop()], self._lines, has_cleared)
            self.latest.start()
            return self.latest

    def give_up(self) -> None:
        if self.latest:
            self.latest.giving_up.set()
            self.latest.join()
