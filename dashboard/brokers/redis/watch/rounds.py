"""Many small conversations with Redis, sharing round trips.

A conversation is a generator that yields commands and is sent their replies. Each is written as if
it had the connection to itself.
"""

from collections.abc import Generator, Iterable
from typing import Any, TypeVar

from dashboard.brokers.redis.deployment import Deployment, Keyspace
from dashboard.brokers.redis.node import Command
from dashboard.model.queue import Queue

T = TypeVar("T")
Talk = Generator[list[Command], list[Any], T]

_ENTRIES_COUNTED_PER_POLL = 200_000


def together(talks: Iterable[Talk[T]]) -> Talk[list[T]]:
    """One conversation that holds all of them side by side, and returns their results in order."""
    waiting: list[tuple[int, Talk[T], Any]] = [(n, talk, None) for n, talk in enumerate(talks)]
    results: list[Any] = [None] * len(waiting)
    while True:
        commands: list[Command] = []
        asking = []
        for number, talk, replies in waiting:
            try:
                asked = talk.send(replies)
            except StopIteration as end:
                results[number] = end.value
            else:
                asking.append((number, talk, len(commands), len(commands) + len(asked)))
                commands += asked
        if not asking:
            return results
        answers = yield commands
        waiting = [(number, talk, answers[start:end]) for number, talk, start, end in asking]


def hold(keyspace: Keyspace, talk: Talk[T]) -> T:
    replies: Any = None
    try:
        while True:
            replies = keyspace.ask(talk.send(replies))
    except StopIteration as end:
        result: T = end.value
        return result


class Poll:
    """What every watch needs to know about the poll under way."""

    def __init__(self, deployment: Deployment, replica: bool = False):
        self.clock = deployment.clock
        self.now = self.clock.local.now()
        self.read_script = deployment.read_script
        self.replica = replica
        self.entries_left: float = _ENTRIES_COUNTED_PER_POLL


class Watch:
    """One queue. While the replies to its probe stay the same, it costs nothing more."""

    def __init__(self, blank: Queue) -> None:
        self.blank = blank  # who it is, without figures
        self.queue: Queue | None = None  # None once it is gone
        self.probe: list[Command] = []
        self.seen: list[Any] | None = None
        self.due = 0.0  # when to update it even if nothing seems to have changed

    def update(self, replies: list[Any], poll: Poll) -> Talk[None]:
        raise NotImplementedError
