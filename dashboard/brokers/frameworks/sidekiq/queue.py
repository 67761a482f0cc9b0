"""One of Sidekiq's queues."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue
from dashboard.brokers.frameworks.changes import Follower, Footprint, Outcomes, Place, Script, Task
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.holders import Few, Holder, Lists, Member, SortedSet
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.frameworks.sidekiq import jobs
from dashboard.brokers.frameworks.sidekiq.fates import Fates
from dashboard.brokers.frameworks.sidekiq.processes import LONGEST_PAUSE, Process
from dashboard.brokers.frameworks.sidekiq.sets import failures_in
from dashboard.brokers.frameworks.sidekiq.shared import SET_NAMES, SidekiqShared
from dashboard.brokers.redis.limits import fitting
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_bytes, to_text
from dashboard.model.tasks import Tasks, TaskState

_RETRY = Script(Path(__file__).with_name("retry.lua"))
_SHARED_KEY = re.compile(rb"(.*:|)(?:%s)" % b"|".join(SET_NAMES.values()), re.DOTALL)
_NEWEST_KNOWN = 8
_NO_MIDDLEWARE = "Your application's client middleware, such as a check for duplicates, is not run."
_BATCHES = "Some of these belong to a batch, which cannot succeed unless they are restored."
_COUNTING = "Sidekiq keeps all queues' later and failed tasks together. They are being counted."


class SidekiqQueue(FrameworkQueue):
    """Its prefix is that of redis-namespace, with the colon."""

    framework = "Sidekiq"
    push = "left"
    tool = "Sidekiq's Web UI"
    registry_key = b"queues"
    taken_by = b"brpop", b"rpop", b"brpoplpush", b"rpoplpush", b"blmove", b"lmove"
    actions: ClassVar = {
        "retry": ("failed", "retrying", "scheduled"),
        "discard": ("waiting", "failed", "retrying", "scheduled"),
    }
    evidence_lag = LONGEST_PAUSE + 5
    records_success = False
    guesses_waiting = True
    shared_type = SidekiqShared
    shared: SidekiqShared

    _is_attached = False
    _found_by: bytes | None = None  # a shared set, whose tasks have yet to give it a name

    def attach(self, database: Database) -> Self:
        super().attach(database)
        self.shared.new_queue, self._is_attached = partial(type(self), self.prefix), True
        return self

    def key(self, part: bytes) -> bytes:
        return b"%squeue:%s%s" % (self.prefix, self.name, part)

    @classmethod
    def from_key(cls, key: bytes, *, is_list: bool) -> Self | None:
        if is_list or not (found := _SHARED_KEY.fullmatch(key)):
            return super().from_key(key, is_list=is_list)
        queue = cls(found[1], b"")
        queue._found_by = key
        return queue

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", self.prefix + b"queues", self.name)]

    def prove(self) -> Pipelined[bool]:
        """A queue that has only scheduled tasks has no key, and is not yet in `queues`."""
        if self._found_by:
            (values,) = yield [("ZRANDMEMBER", self._found_by, 3)]
            names = [job.queue for job in map(jobs.parse, or_else(values, ())) if job and job.jid]
            self.name, self._found_by = to_bytes(min(names, default="")), None
            self.lists = (self.key(b""),)
            return bool(self.name)
        if self._is_attached and any(each.index.is_behind for each in self.shared.sets.values()):
            return True
        return (yield from super().prove())

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        """Any program may have a set called `queues`, so a process must have left its mark."""
        (has_run,) = yield [("EXISTS", b"stat:processed")]
        replies = yield [("SMEMBERS", key) for key in registries if or_else(has_run)]
        return [cls(b"", name) for names in replies for name in or_else(names, ())]

    def tasks(self, replies: list[Any]) -> Tasks:
        shared, name, sets = self.shared, to_text(self.name), self.shared.sets
        workers = tuple(each.as_worker(name) for each in self._processes())
        is_seen = shared.processes is not None
        states: Counts = {
            "waiting": replies[0],
            "active": sum(len(each.tasks) for each in workers) if is_seen else None,
        }
        for state in reversed(sets):
            counts = sets[state].counts
            states[state] = None if counts is None else counts.get(name, 0)
        due = [each.due_at[name] for each in sets.values() if states[each.state] and each.due_at]
        is_counting = any(each.counts is None and each.index.is_behind for each in sets.values())
        self.unrecognised = self._unknown_version()
        return Tasks(
            states=states,
            workers=workers if is_seen else None,
            failures=failures_in([sets["failed"], sets["retrying"]], name, self.database.now()),
            next_due_at=jobs.seconds(min(due, default=None)),
            has_scheduler=any(not p.is_quiet for p in shared.live) if due and is_seen else None,
            loses_held=True,
            notes=(_COUNTING,) if is_counting else (),
        )

    def _processes(self) -> list[Process]:
        name, processes = to_text(self.name), (self.shared.processes or {}).values()
        return [each for each in processes if name in each.queues]

    def _unknown_version(self) -> str | None:
        newer = (each.info for each in self.shared.live if (each.info.major or 0) > _NEWEST_KNOWN)
        if not (info := next(newer, None)):
            return None
        return (
            f"A process runs Sidekiq {info.version[:20]}, and Queuedeck knows the keys of "
            f"Sidekiq 6 to {_NEWEST_KNOWN} only. Use {self.tool}."
        )

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        if state == "waiting":
            return [Lists(self.lists, self.push)]
        if state == "active":
            return [Few(self._running)]
        return [
            SortedSet(
                self.prefix + SET_NAMES[state], highest_first=state == "failed", has_ids=False
            )
        ]

    def _running(self) -> Pipelined[list[Member]]:
        yield from ()
        return [Member(b"", id_) for id_ in self._running_messages()]

    def _running_messages(self) -> dict[bytes, Message]:
        messages = {}
        for process in self._processes():
            for each in (each for each in process.running if each.queue == to_text(self.name)):
                message = jobs.to_message(each.value, each.job, "active", b"")
                at = each.held.started_at
                times = message.times | {"started": at} if at else message.times
                shown = replace(message, consumer=process.name, at=at, times=times)
                messages[to_bytes(message.id)] = shown
        return messages

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        """A member is the whole task, and changes when the task runs, so it needs no `record`."""
        yield from ()
        if state == "active":
            return list(map(self._running_messages().get, (each.value for each in members)))
        name, messages = to_text(self.name), list[Message | None]()
        for each in members:
            job = jobs.parse(each.value)
            if state != "waiting" and not (job and job.queue == name):
                messages.append(None)
            elif brief:
                messages.append(Message(id=jobs.task_id(each.value, job)))
            else:
                messages.append(jobs.to_message(each.value, job, state, each.score))
        return messages

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        return [_NO_MIDDLEWARE] if action == "retry" else []

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        yield from ()
        suspects = (
            jobs.parse(t.value) for t in tasks if action == "discard" and b'"bid"' in t.value
        )
        return [Risk("workflow", _BATCHES)] if any(job and job.bid for job in suspects) else []

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        enqueued = partial(
            jobs.enqueued,
            now=self.database.now(),
            is_retry=state != "scheduled",
            in_milliseconds={each.info.major for each in self.shared.live} == {8},
        )
        each = ((task.value, task.score, enqueued(task.value)) for task in tasks)
        keys = self.lists[0], self.prefix + SET_NAMES[state], self.prefix + b"queues"
        return _RETRY.run(keys, [self.name, *fitting(each)])

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        fates = Fates(self.shared, to_text(self.name), self.lists[0])
        yield from fates.start()
        return fates

    def count_deletions(self, calls: Counter[bytes]) -> int:
        """Each heartbeat runs four INCRBY and an UNLINK. `Queue#clear` runs UNLINK and SREM."""
        heartbeats = 0 if calls[b"srem"] else min(calls[b"unlink"], calls[b"incrby"] // 4)
        return super().count_deletions(calls) - heartbeats

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        yield from ()
        return [
            Footprint([Place("left-list" if state == "waiting" else "zset", each.key, each.value)])
            for each in tasks
        ]
