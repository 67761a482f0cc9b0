"""What an adapter says of its framework. An instance is one of that framework's queues on Redis."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from dashboard.brokers.frameworks.changes import Follower, Footprint, Outcomes, Task
from dashboard.brokers.frameworks.database import Database, Shared
from dashboard.brokers.frameworks.holders import Holder, Lists, Member
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.details import Side
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.queue import Refusal
from dashboard.model.tasks import Tasks, TaskState

if TYPE_CHECKING:
    from dashboard.brokers.redis.deployment import Keyspace

Counts = dict[TaskState, int | None]
_POPS = tuple(
    blocking + pop
    for pop in (b"lpop", b"rpop", b"lmpop", b"lmove", b"lmovem", b"rpoplpush")
    for blocking in (b"", b"b")
)
_DELETIONS = b"del", b"unlink", b"rename", b"renamenx", b"flushdb", b"flushall", b"evicted"


class FrameworkQueue:
    framework: ClassVar[str]  # shown to people, and stored in the data folder
    push: ClassVar[Side]
    tool: ClassVar[str | None] = None  # what to use where a generic change would corrupt its state

    # A "part" is what tells one key of a queue from another; see `key`.
    list_parts: ClassVar[tuple[bytes, ...]] = (b"",)  # of waiting tasks, highest priority first
    counters: ClassVar[tuple[tuple[TaskState, str, bytes], ...]] = ()  # state, command, part
    hidden_parts: ClassVar[tuple[bytes, ...]] = ()  # neither counted nor shown as queues

    # Sets that list its queues, even empty ones: by name, or by a pattern for SCAN.
    registry_key: ClassVar[bytes | None] = None
    registry_glob: ClassVar[bytes | None] = None

    # Regular expressions.
    bookkeeping_keys: ClassVar[bytes | None] = None  # Redis keys and channels of no one queue
    bookkeeping_queues: ClassVar[str | None] = None  # RabbitMQ queues that hold no tasks
    consumer_tag: ClassVar[str | None] = None  # of its workers on RabbitMQ
    holds_scheduled: ClassVar[bool] = False  # there, they hold a task unacknowledged until due

    vanishes_when_empty: ClassVar[bool] = False  # so a failed `prove` does not mean it was deleted
    shared_type: ClassVar[type[Shared]] = Shared

    # What it can change: `retry` and `discard` with their states, `pause` and `resume` with none.
    actions: ClassVar[Mapping[str, tuple[TaskState, ...]]] = {}
    pauses_all: ClassVar[bool] = False  # a pause stops every queue that has the same `shared`
    trash_hooks: ClassVar[tuple[Path, ...]] = ()  # Lua that replaces the `hooks` of places.lua
    retry_batch: ClassVar[int] = 250  # the most tasks to give `retry` at once

    # Following retried tasks.
    evidence_lag: ClassVar[float] = 0  # seconds by which workers may tell late how a task ended
    taken_by: ClassVar[tuple[bytes, ...]] = _POPS  # a worker runs one of these to take a task
    records_success: ClassVar[bool] = True  # if not, its follower says that a task has `vanished`
    guesses_waiting: ClassVar[bool] = False  # its follower says `waiting` without finding the task

    database: Database  # these two are set by `attach`, before anything but `proofs` is read
    shared: Shared

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"") -> None:
        """All three are stored. `layout`: whatever else its keys' names depend on."""
        self.prefix, self.name, self.layout = prefix, name, layout
        self.unrecognised: str | None = None  # a sentence on its version, which refuses changes
        self.lists = tuple(map(self.key, self.list_parts))

    def attach(self, database: Database) -> Self:
        self.database, self.shared = database, database.shared(self.shared_type, self.prefix)
        return self

    # Finding its queues.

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

    def prove(self) -> Pipelined[bool]:
        """Whether the framework has this queue. An empty one is forgotten once it has not."""
        return 1 in (yield self.proofs())

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        """The queues that these sets list. Needed only by an adapter that names a registry."""
        raise NotImplementedError

    # Watching. Only the poller calls these.

    def count_commands(self) -> list[Command]:
        """Sent in every poll, so each must be cheap. The waiting lists' lengths come first."""
        lengths: list[Command] = [("LLEN", key) for key in self.lists]
        return lengths + [(command, self.key(part)) for _, command, part in self.counters]

    def count(self, replies: list[Any]) -> Counts:
        counts: Counts = {"waiting": sum(replies[: len(self.lists)])}
        for (state, _, _), reply in zip(self.counters, replies[len(self.lists) :], strict=False):
            counts[state] = (counts.get(state) or 0) + reply
        return counts

    def read_details(self, replies: list[Any], now: float) -> Pipelined[None]:
        """Read and keep what is too costly for every poll, given the replies to `count_commands`.

        Called in turn, and within a second of a change in `outline`.
        """
        yield from ()

    def outline(self, replies: list[Any]) -> object:
        """What the counts say that the details are likely to change with."""
        return [*map(bool, replies[len(self.lists) :]), self.count(replies).get("failed")]

    @property
    def is_behind(self) -> bool:
        """Whether it reads its details a part at a time, and wants the next poll for more."""
        return False

    def is_idle(self, replies: list[Any]) -> bool:
        """Whether its details need no turn until those replies change."""
        return not any(replies)

    def tasks(self, replies: list[Any]) -> Tasks:
        """From the counts, the details and `shared`. The watch adds `readable` and `actions`."""
        return Tasks(states=self.count(replies))

    def count_workers(self, tasks: Tasks) -> int | None:
        """How many live workers take from it."""
        return None if tasks.workers is None else sum(w.state != "gone" for w in tasks.workers)

    # Reading tasks, on any thread.

    def home(self, state: TaskState) -> "Keyspace":
        """Where the tasks in this state are read, discarded and restored."""
        return self.database.keyspace

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        """In the order to read them. None at all if the state cannot be listed."""
        return [Lists(self.lists, self.push)] if state == "waiting" else []

    def member_for(self, state: TaskState, task_id: bytes) -> bytes | None:
        """What its holders have of a task, if the id tells. It is then found without a scan."""
        return None

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        """One for each of the first few members, or None for one of another queue or state.

        It reads with redis/bounded.py whatever may be large, and so stops at about a megabyte.
        `id` is the task's own. `record` is a few bytes that differ once it has run again, or been
        replaced. Where `brief`, nothing but those two is used.
        """
        yield from ()
        return [Message(body=each.value, state=state) for each in members]

    # Changing tasks, on a job's thread.

    def why_not(self, action: str, state: TaskState | None = None) -> Refusal | None:
        """Why it refuses one of `retry`, `discard`, `pause` and `resume`, in that state or all."""
        states, name = self.actions.get(action), to_text(self.name)
        if not self.actions and self.refusal:
            return self.refusal
        if states is None:
            return Refusal("not-possible", f"{self.framework} has no way to {action} {name}.")
        if state and state not in states:
            detail = f"The {state} tasks of {name} do not allow {action}."
            return Refusal("not-possible", detail)
        return Refusal("unknown-layout", self.unrecognised) if self.unrecognised else None

    def risks(self, action: str, state: TaskState | None) -> Sequence[Risk]:
        return ()

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        """Risks that only some tasks have. A plan asks this of each batch that it selects."""
        yield from ()
        return []

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        """For the preview."""
        return ()

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        """Make each wait again, atomically, if it is as previewed. It may do only the first few."""
        raise NotImplementedError

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        """Called before a retry begins. The follower is then asked about those not yet settled."""
        raise NotImplementedError

    def may_vanish(self, task: Task) -> bool:
        """Whether it can end with no record, so that a retry keeps a copy until it is proven."""
        return not self.records_success

    def count_deletions(self, calls: Counter[bytes]) -> int:
        """How many of these calls on the whole server can have deleted its waiting list."""
        return sum(calls[each] for each in _DELETIONS)

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        raise NotImplementedError

    def peer_names(self) -> Pipelined[list[bytes]]:
        """Where it `pauses_all`: the names of those queues, whether or not they are watched."""
        raise NotImplementedError

    def set_paused(self, paused: bool) -> Pipelined[None]:
        raise NotImplementedError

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
