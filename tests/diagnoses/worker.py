"""A scripted consumer. Its work takes simulated time, which it accounts for between steps."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

STEP = 2  # seconds, as between polls by default
GROUP = "workers"


class Message(NamedTuple):
    number: int
    sent_at: float
    seconds: float  # of work
    queue: str

    @property
    def body(self):
        return json.dumps({"order": f"{self.queue}-{self.number}", "number": self.number})


class Delivery(NamedTuple):
    message: Message
    receipt: Any  # what acknowledges it
    at: float


@dataclass(eq=False)
class Worker:
    name: str
    prefetch: int = 1
    acks_at_end: bool = False  # of all that it took
    flushes_every: float = 0  # seconds for which it gathers a batch before acknowledging it
    group: str = GROUP
    pace: float = 1  # how many times longer than usual its work takes

    is_hung: bool = False
    hoards: bool = False  # it goes on reading while it is hung
    is_leaving: bool = False
    free_at: float = 0
    held: deque[Delivery] = field(default_factory=deque)
    done: list[Delivery] = field(default_factory=list)  # and not yet acknowledged

    @property
    def holding(self):
        return [*self.done, *self.held]

    @property
    def room(self):
        return self.prefetch - len(self.held) - len(self.done)

    @property
    def wants(self):
        """How many it would ask for, where consumers have to ask."""
        if self.is_hung or self.is_leaving:
            return self.prefetch if self.hoards else 0
        return 0 if self.held else self.room

    def work_until(self, now):
        """The deliveries that it settles with the broker now."""
        if self.is_hung:
            self.free_at = now
            return []
        while self.held:
            message, _, delivered_at = self.held[0]
            # What was delivered at a step could have been delivered at any time since the last.
            began = max(self.free_at, message.sent_at, delivered_at - STEP)
            if (ends := began + message.seconds * self.pace) > now:
                break
            self.free_at = ends
            self.done.append(self.held.popleft())
        if not self.done or self._is_mid_batch(now):
            return []
        done, self.done = self.done, []
        return done

    def _is_mid_batch(self, now):
        if self.flushes_every:
            return len(self.done) < self.prefetch and now < self.done[0].at + self.flushes_every
        return self.acks_at_end and bool(self.held)
