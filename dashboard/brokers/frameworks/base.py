"""What an adapter says of its framework. An instance is one of that framework's queues on Redis."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Literal, Self

from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.details import Side
from dashboard.model.queue import Refusal

Counted = Literal["waiting", "in_flight", "scheduled", "failed", "workers"]
Counts = dict[Counted, int]  # a figure that the framework does not tell is absent
Task = tuple[str | None, bytes]  # its name and body


class FrameworkQueue:
    framework: ClassVar[str]  # shown to people, and stored in the data folder
    push: ClassVar[Side]
    tool: ClassVar[str | None] = None  # what to use where a generic change would corrupt its state

    # A "part" is what tells one key of a queue from another; see `key`.
    list_parts: ClassVar[tuple[bytes, ...]] = (b"",)  # of waiting tasks, highest priority first
    counters: ClassVar[tuple[tuple[Counted, str, bytes], ...]] = ()  # figure, command, part
    hidden_parts: ClassVar[tuple[bytes, ...]] = ()  # neither counted nor shown as queues

    # Sets that list its queues, even empty ones: by name, or by a pattern for SCAN.
    registry_key: ClassVar[bytes | None] = None
    registry_glob: ClassVar[bytes | None] = None

    # Regular expressions.
    bookkeeping_keys: ClassVar[bytes | None] = None  # Redis keys and channels of no one queue
    bookkeeping_queues: ClassVar[str | None] = None  # RabbitMQ queues that hold no tasks
    consumer_tag: ClassVar[str | None] = None  # of its workers on RabbitMQ
    holds_scheduled: ClassVar[bool] = False  # there, they hold a task unacknowledged until due

    def __init__(self, prefix: bytes, name: bytes) -> None:
        self.prefix, self.name = prefix, name
        self.lists = tuple(map(self.key, self.list_parts))

    def key(self, part: bytes) -> bytes:
        raise NotImplementedError

    def own_keys(self) -> list[bytes]:
        """Every key that belongs to this queue alone."""
        parts = (*self.list_parts, *self.hidden_parts, *(part for _, _, part in self.counters))
        return list(map(self.key, parts))

    @classmethod
    def from_key(cls, key: bytes, *, is_list: bool) -> Self | None:
        """The queue that this key would be part of, going by its name. `proofs` settles it."""
        for pattern, is_waiting_list in cls._key_patterns():
            if (is_list or not is_waiting_list) and (found := pattern.fullmatch(key)):
                return cls(found.groupdict().get("prefix", b""), found["name"])
        return None

    @classmethod
    @cache
    def _key_patterns(cls) -> list[tuple[re.Pattern[bytes], bool]]:
        """A sample queue's keys as patterns, most specific first, and which are waiting lists."""
        sample, patterns = cls(b"<prefix>", b"<name>"), []
        for key in sorted(sample.own_keys(), key=len, reverse=True):
            pattern = re.escape(key).replace(b"<prefix>", b"(?P<prefix>.*?)")
            pattern = pattern.replace(b"<name>", b"(?P<name>.+)")
            patterns.append((re.compile(pattern, re.DOTALL), key in sample.lists))
        return patterns

    def proofs(self) -> list[Command]:
        """Commands of which one answers 1 only if the framework really has this queue."""
        raise NotImplementedError

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        """The queues that these sets list. Needed only by an adapter that names a registry."""
        raise NotImplementedError

    def count_commands(self) -> list[Command]:
        """Sent in every poll, so each must be cheap. The waiting lists' lengths come first."""
        lengths: list[Command] = [("LLEN", key) for key in self.lists]
        return lengths + [(command, self.key(part)) for _, command, part in self.counters]

    def count(self, replies: list[Any]) -> Counts:
        counts: Counts = {"waiting": sum(replies[: len(self.lists)])}
        for (figure, _, _), reply in zip(self.counters, replies[len(self.lists) :], strict=True):
            counts[figure] = counts.get(figure, 0) + reply
        return counts

    def read_details(self, replies: list[Any]) -> Pipelined[Counts] | None:
        """Figures too costly for every poll, given the replies to `count_commands`; or None."""
        return None

    def read_tasks(self, elements: list[bytes]) -> Pipelined[list[Task]] | None:
        """The tasks that a list's elements name, or None where they are the tasks themselves."""
        return None

    @property
    def refusal(self) -> Refusal | None:
        """Why its messages may not be moved or added as those of a plain list are."""
        detail = (
            f"{self.framework} keeps a job's state in several keys, which a plain change would "
            f"corrupt. Use {self.tool}."
        )
        return Refusal("framework-owned", detail) if self.tool else None

    def require_fit(self, name: str, elements: Iterable[bytes]) -> None:
        """Where plain changes are allowed, refuse elements that would crash a worker."""
