"""What really happened to each numbered message, written by those who did it."""

import json
import math
import threading
import time
from typing import NamedTuple

# The job's own messages are numbered from 0. Other traffic is told apart by these ranges.
GOOD, WAITING, BAD = 10_000, 20_000, 30_000


def is_ours(number):
    return number < GOOD


def content(number):
    return {"n": number, "batch": "ours" if is_ours(number) else "other", "retry": 3}


def body(number):
    return json.dumps(content(number))


def number_in(text):
    return json.loads(text)["n"]


class Event(NamedTuple):
    at: float
    number: int
    what: str  # produced, took, finished, failed, dropped (by a list's consumer) or removed


class Found(NamedTuple):
    """A message that was in a queue at the end."""

    number: int
    place: str  # source, work, parked or retry
    death: str | None = None  # RabbitMQ's reason, if it was dead-lettered during the scenario


class Ledger:
    """An outcome is written before the broker hears of it, so no true report can be ahead of it."""

    def __init__(self):
        self.events = []
        self.longest_stall = 0.0

    def write(self, number, what):
        self.events.append(Event(time.monotonic(), number, what))

    def numbers(self, *whats, before=math.inf):
        return {each.number for each in self.events if each.what in whats and each.at <= before}

    def ours(self, *whats, before=math.inf):
        return set(filter(is_ours, self.numbers(*whats, before=before)))


class Threads:
    """The scenario's own clients. An error in one of them is raised by `stop`."""

    def __init__(self):
        self.stopping = threading.Event()
        self._threads, self._errors = [], []

    def start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception as error:
                self._errors.append(error)

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def stop(self):
        self.stopping.set()
        while self._threads:
            self._threads.pop().join()
        if self._errors:
            raise self._errors.pop()
