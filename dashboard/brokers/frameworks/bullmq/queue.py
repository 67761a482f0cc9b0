"""One of BullMQ's queues: its version, and the changes that it allows."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from dashboard.brokers.frameworks.bullmq.deleted import DeletedWatch
from dashboard.brokers.frameworks.bullmq.family import BullFamilyQueue
from dashboard.brokers.frameworks.bullmq.fates import Fates
from dashboard.brokers.frameworks.bullmq.footprints import read_footprints
from dashboard.brokers.frameworks.bullmq.jobs import read_fields
from dashboard.brokers.frameworks.changes import Follower, Footprint, Outcomes, Script, Task
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.replies import or_else, required
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.names import to_text
from dashboard.model.tasks import Failures, Tasks, TaskState
from dashboard.model.wording import counted

_HERE = Path(__file__).parent
_VERSION_CHANGED = "The queue's version of BullMQ has changed since the preview."
_RETRY = Script(
    _HERE / "queue.lua",
    _HERE / "retry.lua",
    reasons={
        "x": "Its data is gone, and only its id is left.",
        "w": "It waits for its children, not for a time.",
        "v": _VERSION_CHANGED,
    },
)
_PAUSE = Script(_HERE / "queue.lua", _HERE / "pause.lua")
_KNOWN_VERSION = re.compile(rb"bullmq:[56]\.")  # as in queue.lua
_KNOWN = "Queuedeck knows the keys of BullMQ 5 and 6 only. Use its `Queue` API or bull-board."
_ORPHANS = "Some are children in a flow. Their parents will run without them."


class BullMqQueue(BullFamilyQueue):
    framework = "BullMQ"
    tool = "BullMQ's `Queue` API or bull-board"
    counters = (
        *BullFamilyQueue.counters,
        ("waiting", "ZCARD", b"prioritized"),
        ("scheduled", "ZCARD", b"waiting-children"),
    )
    hidden_parts = (b"events", b"marker", b"completed", b"repeat", b"priority")
    actions: ClassVar = {
        "retry": ("failed", "retrying", "scheduled"),
        "discard": ("waiting", "failed", "retrying", "scheduled"),
        "pause": (),
        "resume": (),
    }
    trash_hooks = (_HERE / "queue.lua", _HERE / "trash.lua")

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"") -> None:
        super().__init__(prefix, name, layout)
        self.unrecognised = f"Its version has not been read yet. {_KNOWN}"
        self._looks_recent = False

    def attach(self, database: Database) -> Self:
        super().attach(database)
        self._deleted = DeletedWatch(self.root, self.shared)
        return self

    def tasks(self, replies: list[Any]) -> Tasks:
        tasks = super().tasks(replies)
        if not (count := len(self._deleted.failed_at)):
            return tasks
        note = (
            "Failed tasks are being deleted, as by `removeOnFail`: at least "
            f"{counted(count, 'task')} in the last hour. Those cannot be listed or retried."
        )
        failures = self._deleted.added_to(tasks.failures or Failures())
        return replace(tasks, failures=failures, notes=(*tasks.notes, note))

    def read_uncounted(self, now: float) -> Pipelined[bool]:
        return any((yield from gather([self.read_meta(), self._deleted.read(now)])))

    def prove(self) -> Pipelined[bool]:
        """Bull writes that hash too while it is paused, but with nothing else in it."""
        (fields,) = yield [("HLEN", self.key(b"meta"))]
        if fields == 1:
            return (yield [("EXISTS", self.key(b"meta-paused"))]) != [1]
        return bool(or_else(fields))

    def read_meta(self) -> Pipelined[bool]:
        before = self.is_paused, self.unrecognised
        (reply,) = yield [("HMGET", self.key(b"meta"), "paused", "version")]
        if or_else(reply) is None:
            self.is_paused = None
            return before[0] is not None
        paused, version = reply
        self.is_paused, self.unrecognised = paused is not None, None
        if version and not _KNOWN_VERSION.match(version):
            self.unrecognised = f"Its keys were written by {to_text(version[:40])}. {_KNOWN}"
        elif not (version or self._looks_recent or (yield from self._has_recent_keys())):
            self.unrecognised = f"Its keys name no version, and may be BullMQ 4's. {_KNOWN}"
        return before != (self.is_paused, self.unrecognised)

    def _has_recent_keys(self) -> Pipelined[bool]:
        """Flows, early 5.x and the other languages write no version. 5 added `marker` and `ats`."""
        marker, *heads = yield [
            ("EXISTS", self.key(b"marker")),
            ("LRANGE", self.key(b"active"), 0, 0),
            *(("ZRANGE", self.key(part), -1, -1) for part in (b"failed", b"completed", b"delayed")),
        ]
        started = yield [("HEXISTS", self.key(each[0]), "ats") for each in heads if or_else(each)]
        self._looks_recent = 1 in (marker, *started)
        return self._looks_recent

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        note = "As with `job.retry()`, one that has used up its attempts gets a single run more."
        return [note] if (action, state) == ("retry", "failed") else []

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        if action != "discard":
            return []
        rows = yield from read_fields(self.root, [each.value for each in tasks], ["parentKey"])
        waits = yield [
            ("SISMEMBER", parent + b":dependencies", self.key(task.value))
            for task, (parent,) in zip(tasks, rows, strict=True)
            if parent
        ]
        return [Risk("workflow", _ORPHANS)] if 1 in waits else []

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        part = b"failed" if state == "failed" else b"delayed"
        key = self.key(part)
        each = ((t.value, t.score if t.key == key else b"", t.stamp) for t in tasks)
        return _RETRY.run(self.lists[:1], chain([part], *each))

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        (last,) = yield [("XREVRANGE", self.key(b"events"), "+", "-", "COUNT", 1)]
        return Fates(self.root, last[0][0] if or_else(last) else b"0-0").read

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        return read_footprints(self.root, tasks)

    def set_paused(self, paused: bool) -> Pipelined[None]:
        outcome = b"m"
        while outcome == b"m":
            (reply,) = yield [("EVAL", _PAUSE.source, 1, self.lists[0], int(paused))]
            outcome, error = required(reply)
        self.meta_due_at = 0
        if outcome != b"d":
            detail = f"Redis refused: {to_text(error)}" if error else _VERSION_CHANGED
            raise Refused("not-possible" if error else "unknown-layout", detail)
