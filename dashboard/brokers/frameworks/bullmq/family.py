"""What BullMQ and Bull have in common: the names of their keys, and how tasks are read."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.bullmq import jobs
from dashboard.brokers.frameworks.bullmq.shared import BullShared
from dashboard.brokers.frameworks.bullmq.watching import DelayWatch, FailureWatch
from dashboard.brokers.frameworks.bullmq.workers import Holds
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.holders import Few, Holder, Lists, Member, SortedSet
from dashboard.brokers.frameworks.recent_failures import with_retrying
from dashboard.brokers.frameworks.replies import required
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.tasks import Failures, Tasks, TaskState

_KEY = re.compile(
    rb"(.*:.+?):(wait|paused|active|delayed|prioritized|priority|waiting-children|failed|completed"
    rb"|events|marker|repeat)",
    re.DOTALL,
)
# The id of a job scheduler's task has colons in it.
_INNER_KEY = re.compile(
    rb"(.*?:.+?):(?:(?:repeat:.+|[^:]+):(?:logs|unsuccessful)|metrics:(?:completed|failed):data)",
    re.DOTALL,
)
_NO_CLIENTS = (
    "Idle workers cannot be seen. That takes CLIENT LIST on the one server that they connect to, "
    "and workers that may name their connections."
)


class BullFamilyQueue(FrameworkQueue):
    push = "left"
    list_parts = (b"wait", b"paused")
    counters: ClassVar[tuple[tuple[TaskState, str, bytes], ...]] = (
        ("active", "LLEN", b"active"),
        ("scheduled", "ZCARD", b"delayed"),
        ("failed", "ZCARD", b"failed"),
    )
    shared_type = BullShared
    shared: BullShared

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"") -> None:
        self.root = b"%s:%s:" % (prefix, name)
        super().__init__(prefix, name, layout)
        self.is_paused: bool | None = None
        self.meta_due_at = 0.0
        self._in_use: list[bool] = []
        self._failures: Failures | None = None

    def attach(self, database: Database) -> Self:
        super().attach(database)
        self._holds = Holds(self.prefix, self.name, self.shared.clients)
        self._failed, self._delayed = FailureWatch(self.root), DelayWatch(self.root, self.shared)
        return self

    def key(self, part: bytes) -> bytes:
        return self.root + part

    @classmethod
    def from_key(cls, key: bytes, *, is_list: bool) -> Self | None:
        found = _KEY.fullmatch(key)
        if (found and (is_list or found[2] not in cls.list_parts)) or (
            found := _INNER_KEY.fullmatch(key)
        ):
            base = found[1]
        else:
            return None
        # A prefix may have colons, and so may the name of a queue in an older version.
        prefix, _, name = base.partition(b":") if base[:5] == b"bull:" else base.rpartition(b":")
        return cls(prefix, name)

    def read_meta(self) -> Pipelined[bool]:
        """Reads whether it is paused, and its version. Returns whether either has changed."""
        raise NotImplementedError

    def read_uncounted(self, now: float) -> Pipelined[bool]:
        """Reads what no count shows. Returns whether it has changed."""
        return self.read_meta()

    def read_details(self, replies: list[Any], now: float) -> Pipelined[None]:
        active, delayed, failed = replies[2:5]
        if (in_use := list(map(bool, replies))) != self._in_use:
            self._in_use, self.meta_due_at = in_use, 0  # a pause shows first as a backlog
        yield from self._holds.read(active, now)
        yield from self._delayed.read(delayed, now)
        yield from self._failed.read(failed, now)
        self._failures, retries = self._failed.failures, self._delayed
        if retries.retrying is not None:
            sample = retries.sample.values()
            self._failures = with_retrying(self._failures, retries.failed_at, sample, now)

    def outline(self, replies: list[Any]) -> object:
        return list(map(bool, replies)), replies[2:5]

    @property
    def is_behind(self) -> bool:
        return self._delayed.is_behind

    def tasks(self, replies: list[Any]) -> Tasks:
        states, (active, delayed) = self.count(replies), replies[2:4]
        retrying = self._delayed.retrying if delayed else 0
        states["retrying"] = retrying = retrying and min(retrying, delayed)
        states["scheduled"] = None if retrying is None else (states["scheduled"] or 0) - retrying
        workers = self._holds.workers(active)
        sees_all = self.shared.clients.serving(self.prefix, self.name) is not None
        # Any worker makes the delayed tasks wait once they are due.
        has_scheduler = any(each.state != "gone" for each in workers or ())
        return Tasks(
            states=states,
            paused=self.is_paused,
            workers=workers,
            failures=self._failures,
            next_due_at=self._delayed.next_due_at if delayed else None,
            has_scheduler=has_scheduler if delayed and (sees_all or has_scheduler) else None,
            notes=() if sees_all else (_NO_CLIENTS,),
        )

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        if state == "active":
            return [Few(self._read_active)]
        counted_as = "scheduled" if state == "retrying" else state
        parts = [part for each, _, part in self.counters if each == counted_as]
        sets = [SortedSet(self.key(part), highest_first=state == "failed") for part in parts]
        if state == "waiting":
            return [Lists(self.lists, self.push), *sets]
        return sets[:1] if state == "retrying" else sets

    def _read_active(self) -> Pipelined[list[Member]]:
        key = self.key(b"active")
        (ids,) = yield [("LRANGE", key, 0, -1)]
        return [Member(key, each) for each in required(ids)]

    def member_for(self, state: TaskState, task_id: bytes) -> bytes | None:
        return task_id

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        if brief and state == "failed":
            return [Message(id=to_text(each.value)) for each in members]
        read = yield from jobs.first_jobs(self.root, [each.value for each in members], brief=brief)
        delayed, messages = self.key(b"delayed"), list[Message | None]()
        for member, job in zip(members, read, strict=False):
            if member.key == delayed and (job.attempts > 0) != (state == "retrying"):
                messages.append(None)
            elif brief:
                messages.append(Message(id=to_text(member.value), record=job.stamp))
            else:
                messages.append(jobs.message(self.root, state, member, job))
        return messages
