"""One of Dramatiq's queues on Redis. Lists and sets hold ids, and a hash beside each has bodies."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue
from dashboard.brokers.frameworks.changes import Follower, Footprint, Outcomes, Place, Script, Task
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.dramatiq import envelope
from dashboard.brokers.frameworks.dramatiq.fates import Fates
from dashboard.brokers.frameworks.dramatiq.hashes import DelayedTasks, first_bodies
from dashboard.brokers.frameworks.dramatiq.watching import DelayWatch, FailureWatch, together
from dashboard.brokers.frameworks.dramatiq.workers import Heartbeats, QueueWorkers
from dashboard.brokers.frameworks.holders import Few, Holder, Lists, Member, SortedSet
from dashboard.brokers.frameworks.replies import or_else, required
from dashboard.brokers.redis.limits import fitting
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.tasks import Tasks, TaskState

_HELD = "A worker holds it until it is due, and gives it back only when it is stopped."
_SOME_HELD = (
    "Workers hold some or all of these tasks in memory, where they cannot be changed. "
    "Wait until they are due, or stop the workers, which gives them back."
)
_RETRY = Script(
    Path(__file__).with_name("retry.lua"),
    reasons={
        "h": _HELD,
        "b": "Its body is gone, and only its id is left.",
        "u": "It is not JSON, so its delay cannot be taken off.",
    },
)
_KEY = re.compile(rb"(.*):([^:]+?)(?:\.[DX]Q)?", re.DOTALL)  # a queue's name has no colon
_PARTS: dict[TaskState, bytes] = {
    "waiting": b"",
    "active": b"",
    "scheduled": b".DQ",
    "retrying": b".DQ",
    "failed": b".XQ",
}
_DELAYED: tuple[TaskState, ...] = ("scheduled", "retrying")


class DramatiqQueue(FrameworkQueue):
    """Its prefix is the broker's `namespace`."""

    framework = "Dramatiq"
    push = "right"
    tool = "Dramatiq's broker API"
    counters = (
        ("active", "HLEN", b".msgs"),
        ("scheduled", "HLEN", b".DQ.msgs"),
        ("failed", "ZCARD", b".XQ"),
    )
    hidden_parts = (b".DQ", b".XQ.msgs")
    registry_glob = b"*:*.msgs"  # while workers hold all of a queue's tasks, it has no list
    bookkeeping_keys = rb":__heartbeats__$"
    vanishes_when_empty = True
    shared_type = Heartbeats
    taken_by = (b"sadd",)
    records_success = False
    actions: ClassVar = {
        "retry": ("failed", *_DELAYED),
        "discard": ("waiting", "failed", *_DELAYED),
    }
    shared: Heartbeats

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"") -> None:
        """Older data folders split a namespace with colons at its first."""
        prefix, _, name = (prefix + b":" + name).rpartition(b":")
        super().__init__(prefix, name, layout)

    def attach(self, database: Database) -> Self:
        super().attach(database)
        self._workers = QueueWorkers(self.shared, self.name)
        self._delays = DelayWatch(self.shared, self.key(b".DQ.msgs"))
        self._failed = FailureWatch(self.key(b".XQ"))
        self._unheld = 0  # delayed tasks that no worker has taken
        return self

    def key(self, part: bytes) -> bytes:
        return b"%s:%s%s" % (self.prefix, self.name, part)

    @classmethod
    def from_key(cls, key: bytes, *, is_list: bool) -> Self | None:
        found = _KEY.fullmatch(key) if is_list != key.endswith(b".XQ") else None
        return cls(found[1], found[2]) if found else None

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.key(part)) for part in (b".msgs", b".DQ.msgs", b".XQ.msgs")]

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        keys = (_KEY.fullmatch(each.removesuffix(b".msgs")) for each in registries)
        queues = [cls(found[1], found[2]) for found in keys if found]
        replies = yield [("EXISTS", each.prefix + b":__heartbeats__") for each in queues]
        return [each for each, reply in zip(queues, replies, strict=True) if or_else(reply)]

    def count(self, replies: list[Any]) -> Counts:
        """The hash of bodies also has the waiting tasks, which are not in flight."""
        counts = super().count(replies)
        counts["active"] = max(0, replies[1] - replies[0])
        return counts

    def read_details(self, replies: list[Any], now: float) -> Pipelined[None]:
        waiting, queued, delayed, failed = replies
        self._unheld = or_else((yield [("LLEN", self.key(b".DQ"))])[0], 0) if delayed else 0
        yield from self._workers.read(queued - waiting, delayed - self._unheld, now)
        yield from self._delays.read(delayed, now)
        yield from self._failed.read(failed, now)

    def outline(self, replies: list[Any]) -> object:
        waiting, queued, delayed, failed = replies
        return queued - waiting, delayed, failed, len(self.shared.beats or ())

    @property
    def is_behind(self) -> bool:
        return self._delays.is_behind

    def tasks(self, replies: list[Any]) -> Tasks:
        states, delayed = self.count(replies), replies[2]
        retrying = self._delays.retrying if delayed else 0
        states["retrying"] = retrying = retrying and min(retrying, delayed)
        states["scheduled"] = None if retrying is None else delayed - retrying
        workers = self._workers.workers(states["active"] or 0)
        # Every worker is a scheduler, and would have taken the delayed tasks.
        has_scheduler = any(each.state != "gone" for each in workers or ())
        are_held = delayed and (not self._unheld or self._workers.would_take_delayed)
        return Tasks(
            states=states,
            workers=workers,
            failures=together(self._failed.failures, self._delays.failures),
            out_of_reach=frozenset(_DELAYED if are_held else ()),
            next_due_at=self._delays.next_due_at if delayed else None,
            has_scheduler=has_scheduler if delayed else None,
            notes=(envelope.NO_ERROR,) if self._failed.lacks_errors else (),
        )

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        match state:
            case "waiting":
                return [Lists(self.lists, self.push)]
            case "active":
                return [Few(self._workers.read_active)]
            case "failed":
                return [SortedSet(self.key(b".XQ"), highest_first=True)]
        return [DelayedTasks(self._bodies_key(state))]

    def member_for(self, state: TaskState, task_id: bytes) -> bytes | None:
        return None if state == "waiting" else task_id

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        """A message's `id` is the one in Redis, which changes whenever Dramatiq enqueues it."""
        ids = [each.value for each in members]
        bodies = yield from first_bodies(self._bodies_key(state), ids)
        ids, is_delayed = ids[: len(bodies)], state in _DELAYED
        holders = yield from self._workers.read_holders(b".DQ", ids if is_delayed else [])
        messages: list[Message | None] = []
        for member, body in zip(members, bodies, strict=False):
            read, id_ = envelope.read_envelope(body), to_text(member.value)
            has_left = body is None and state not in ("waiting", "failed")
            if has_left or (is_delayed and read.delayed_state != state):
                messages.append(None)
            elif brief:
                messages.append(Message(id=id_, task_id=read.message_id, record=member.score))
            else:
                holder = to_text(holders.get(member.value, b""))
                holder = self._workers.holder_in(member.key) if state == "active" else holder
                body = body or member.value
                message = Message(id=id_, body=body, consumer=holder or None, record=member.score)
                failed_at = envelope.seconds(float(member.score or 0))
                messages.append(envelope.as_task(message, read, state, failed_at))
        return messages

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        if state in _DELAYED:
            return ["Workers hold delayed tasks in memory. Any that one takes first is skipped."]
        return [envelope.ONE_ATTEMPT] if action == "retry" else []

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        """Refuses held tasks, so that a preview promises only what its job can do."""
        if tasks and state in _DELAYED:
            (unheld,) = yield [("LLEN", self.key(b".DQ"))]
            held = yield from self._workers.read_holders(b".DQ", [each.value for each in tasks])
            if held or not required(unheld):
                raise Refused("not-possible", _SOME_HELD)
        return []

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        """A task keeps its id in Redis, so a dead letter's body is sent on byte for byte."""
        ids, values = [each.value for each in tasks], [each.score for each in tasks]
        if state in _DELAYED:
            bodies = yield from first_bodies(self._bodies_key(state), ids)
            name = to_text(self.name)
            values = [envelope.without_delay(each or b"", name) or b"" for each in bodies]
        keys = self.lists[0], self.key(b".msgs"), self.key(_PARTS[state]), self._bodies_key(state)
        script = _RETRY.run(keys, [state, *fitting(zip(ids, values, strict=False))])
        if state not in _DELAYED:
            return (yield from script)
        # Run here, since a generator whose caller fails is not resumed, and would stay in `with`.
        keyspace = self.database.keyspace
        with keyspace.deployment.own_lrems.script() as note_lrems:
            outcomes = keyspace.run(script, writing=True)
            note_lrems(outcomes.why_skipped.count(None))
        return outcomes

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        fates = Fates(self.lists[0], self._workers)
        yield from fates.start(self.database.now())
        return fates.read

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        ids, key = [each.value for each in tasks], self.key(_PARTS[state])
        held = yield from self._workers.read_holders(b".DQ", ids if state in _DELAYED else [])
        return [
            Footprint(why_kept=_HELD)
            if id_ in held
            else Footprint(
                [
                    Place("zset" if state == "failed" else "right-list", key, id_),
                    Place("hash", self._bodies_key(state), id_),
                ]
            )
            for id_ in ids
        ]

    def _bodies_key(self, state: TaskState) -> bytes:
        return self.key(_PARTS[state] + b".msgs")
