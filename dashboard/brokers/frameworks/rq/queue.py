"""One of RQ's queues."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.changes import Follower, Footprint, Outcomes, Place, Script, Task
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.holders import Holder, Lists, Member, SortedSet
from dashboard.brokers.frameworks.replies import or_else, required
from dashboard.brokers.frameworks.rq import jobs
from dashboard.brokers.frameworks.rq.fates import Fates, keeps_no_result
from dashboard.brokers.frameworks.rq.shared import RqShared
from dashboard.brokers.frameworks.rq.watching import FRESH_LOCK_MS, Details
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.queue import Refusal
from dashboard.model.tasks import Tasks, TaskState

_RETRY = Script(
    Path(__file__).with_name("retry.lua"),
    reasons={
        "x": "Its data has expired, and only its id is left.",
        "s": "It is due, and RQ's scheduler is about to enqueue it.",
        "w": "It waits for other tasks or for its rate limit, not for a time.",
    },
)
_KEY = re.compile(
    rb"(.+?):(?:queue:(.+?)(?::intermediate)?"
    rb"|(?:wip|scheduled|deferred|failed|finished|canceled|ready):(.+))",
    re.DOTALL,
)
_HOLDS_SLOT = "It holds a slot of its rate limit, which only RQ can pass on."
_ORPHANS = "Other tasks depend on some of these, and would wait for ever unless they are restored."


class RqQueue(FrameworkQueue):
    """Its `layout` is `RQ_KEY_PREFIX`, where that does not end in the usual `rq`."""

    framework = "RQ"
    push = "right"
    tool = "`rq requeue` or `rq enqueue`"
    list_parts = (b"queue",)
    counters = (
        ("active", "ZCARD", b"wip"),
        ("scheduled", "ZCARD", b"scheduled"),
        ("scheduled", "ZCARD", b"deferred"),
        ("failed", "ZCARD", b"failed"),
    )
    hidden_parts = (b"finished", b"canceled", b"ready")
    registry_key = b"rq:queues"
    bookkeeping_keys = rb"rq:(results|pubsub|executions):"
    actions: ClassVar = {
        "retry": ("failed", "retrying", "scheduled"),
        "discard": ("waiting", "failed", "retrying", "scheduled"),
        "pause": (),
        "resume": (),
    }
    pauses_all = True
    shared: RqShared

    @property
    def root(self) -> bytes:
        return self.layout or self.prefix + b"rq"

    def attach(self, database: Database) -> Self:
        self.database, self.shared = database, database.shared(RqShared, self.root)
        self.shared.new_queue = partial(type(self), self.prefix, layout=self.layout)
        self._details = Details(self.shared, self.name)
        return self

    def key(self, part: bytes) -> bytes:
        return b"%s:%s:%s" % (self.root, part, self.name)

    def own_keys(self) -> list[bytes]:
        return [*super().own_keys(), self.lists[0] + b":intermediate"]

    @classmethod
    def from_key(cls, key: bytes, *, is_list: bool) -> Self | None:
        if not (found := _KEY.fullmatch(key)) or bool(found[2]) != is_list:
            return None
        root, name = found[1], found[2] or found[3]
        return cls(root[:-2], name) if root.endswith(b"rq") else cls(b"", name, root)

    def proofs(self) -> list[Command]:
        return [("SISMEMBER", self.root + b":queues", self.lists[0])]

    def prove(self) -> Pipelined[bool]:
        """Under another prefix a program of the user's own could keep such a set, too."""
        is_listed = yield from super().prove()
        if not (is_listed and self.layout):
            return is_listed
        parts = (b"wip", b"scheduled", b"deferred", b"failed", b"finished")
        heads = yield [
            ("LRANGE", self.lists[0], 0, 0),
            *(("ZRANGE", self.key(p), 0, 0) for p in parts),
        ]
        ids = [jobs.job_id(each[0]) for each in heads if or_else(each)]
        origins = yield [("HGET", self._job_key(each), "origin") for each in ids]
        return not ids or self.name in origins

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        replies = yield [("SMEMBERS", key) for key in registries]
        keys = (key for members in replies for key in or_else(members, ()))
        return [cls(b"", key.removeprefix(b"rq:queue:")) for key in keys]

    def read_details(self, replies: list[Any], now: float) -> Pipelined[None]:
        _, active, scheduled, _, failed = replies
        yield from self._details.read_held(active)
        yield from self._details.read_scheduled(scheduled, now)
        yield from self._details.failed.read(failed, now)

    def outline(self, replies: list[Any]) -> object:
        _, active, scheduled, _, failed = replies
        return active, scheduled, failed

    def is_idle(self, replies: list[Any]) -> bool:
        return not any(replies[1:])

    @property
    def is_behind(self) -> bool:
        return self._details.is_behind

    def tasks(self, replies: list[Any]) -> Tasks:
        details, states, shared = self._details, self.count(replies), self.shared
        _, active, timed, deferred, _ = replies
        retrying = details.retrying if timed else 0
        later = timed + deferred + sum(each[self.name] for each in shared.limited.values())
        states["retrying"] = retrying = retrying and min(retrying, timed)
        states["scheduled"] = None if retrying is None else later - retrying
        self.unrecognised = shared.unrecognised
        return Tasks(
            states=states,
            paused=shared.is_suspended,
            workers=details.workers(active),
            failures=details.failed.failures,
            next_due_at=details.next_due_at if timed else None,
            has_scheduler=details.has_scheduler if timed else None,
        )

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        match state:
            case "waiting":
                return [Lists(self.lists, self.push)]
            case "active":
                return [SortedSet(self.key(b"wip"))]
            case "failed":
                return [SortedSet(self.key(b"failed"), highest_first=True)]
            case "retrying":
                return [SortedSet(self.key(b"scheduled"))]
        limits = (key for key, counts in self.shared.limited.items() if counts[self.name])
        return list(map(SortedSet, (self.key(b"scheduled"), self.key(b"deferred"), *limits)))

    def member_for(self, state: TaskState, task_id: bytes) -> bytes | None:
        return None if state == "active" else task_id

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        ids = [jobs.job_id(m.value) if state == "active" else m.value for m in members]
        fewer = jobs.STAMP_FIELDS if state in ("failed", "waiting") else jobs.BRIEF_FIELDS
        read = yield from jobs.first_jobs(self.root, ids, fewer if brief else jobs.Job._fields)
        if brief:
            messages = [
                Message(id=to_text(i), record=j.stamp) for i, j in zip(ids, read, strict=True)
            ]
        else:
            timed = self.key(b"scheduled")
            messages = yield from jobs.read_messages(self.root, state, members, read, timed)
        if state not in ("scheduled", "retrying"):
            return list(messages)
        return [
            message if self._later_state(member, job) == state else None
            for message, member, job in zip(messages, members, read, strict=False)
        ]

    def _later_state(self, member: Member, job: jobs.Job) -> TaskState | None:
        if member.key == self.key(b"scheduled"):
            return "retrying" if job.is_retrying else "scheduled"
        return "scheduled" if job.origin == self.name or member.key in self.own_keys() else None

    def why_not(self, action: str, state: TaskState | None = None) -> Refusal | None:
        if action in ("retry", "discard") and not self.database.keyspace.in_one_slot(
            self.lists[0], self._job_key(b"a"), self._job_key(b"b")
        ):
            detail = "In a cluster no change can be atomic unless `RQ_KEY_PREFIX` has a hash tag."
            return Refusal("other-slot", detail)
        return super().why_not(action, state)

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        note = "An idle RQ worker sees a suspension only after it has taken one more task."
        return [note] if action == "pause" else []

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        keys = [self._job_key(each.value) + b":dependents" for each in tasks]
        if action != "discard" or not keys:
            return []
        (found,) = yield [("EXISTS", *keys)]
        return [Risk("workflow", _ORPHANS)] if required(found) else []

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        part, now = b"failed" if state == "failed" else b"scheduled", self.database.now()
        key = self.key(part)
        each = ((t.value, t.score if t.key == key else b"", t.stamp) for t in tasks)
        arguments = self.root, part, jobs.format_moment(now), now, FRESH_LOCK_MS
        keys = self.lists[0], key, self.key(b"scheduler-lock")
        return _RETRY.run(keys, chain(arguments, *each))

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        fates = Fates(self.root, self.name)
        yield from fates.start()
        return fates.read

    def may_vanish(self, task: Task) -> bool:
        return keeps_no_result(task)

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        ids = [each.value for each in tasks]
        rows = yield from jobs.read_fields(self.root, ids, ("group_id", "rate_limit_key"))
        return [self._footprint(state, t, *row) for t, row in zip(tasks, rows, strict=True)]

    def _footprint(
        self, state: TaskState, task: Task, group: bytes | None, limit: bytes | None
    ) -> Footprint:
        if limit and state == "waiting":
            return Footprint(why_kept=_HOLDS_SLOT)
        id_, key = task.value, self._job_key(task.value)
        keys = key, key + b":dependents", key + b":dependencies", self.root + b":results:" + id_
        places = [Place("right-list" if state == "waiting" else "zset", task.key, id_)]
        places += [Place("key", each) for each in keys]
        places += [Place("set", b"%s:group:%s" % (self.root, group), id_)] if group else []
        return Footprint(places)

    def peer_names(self) -> Pipelined[list[bytes]]:
        return list({*(yield from self.shared.queue_names()), *self.shared.serving, self.name})

    def set_paused(self, paused: bool) -> Pipelined[None]:
        key = self.root + b":suspended"
        (reply,) = yield [("SET", key, 1) if paused else ("DEL", key)]
        required(reply)

    def _job_key(self, id_: bytes) -> bytes:
        return b"%s:job:%s" % (self.root, id_)
