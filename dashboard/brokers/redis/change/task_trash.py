"""Discarding any framework's tasks, and restoring them. An adapter says only where they are."""

from collections import Counter
from collections.abc import Generator, Iterator
from functools import partial
from hashlib import sha1
from itertools import chain
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dashboard.actions.discard import Discard
from dashboard.actions.message_action import SelectionOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.changes import CHANGED, LEFT, Footprint, Task
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.failover_guard import FailoverGuard
from dashboard.brokers.redis.change.receipts import TrashCopies
from dashboard.brokers.redis.change.restoring import Destination, Restoring
from dashboard.brokers.redis.change.selected import batch_size
from dashboard.brokers.redis.change.tasks import SelectedTasks, guarded, next_room, owner_allowing
from dashboard.brokers.redis.limits import fitting
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.scripts.results import Receipt, Result
from dashboard.brokers.scans import BATCH_BYTES
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.tasks import Error, TaskState
from dashboard.model.trash import Kept, KeptState
from dashboard.model.wording import counted

_BATCH = 200


class _Record(Struct, frozen=True, array_like=True):
    """A discarded task's `record`, as the trash stores it."""

    copy: bytes  # as places.lua describes it
    lives: list[int]  # the milliseconds that each place had left, or -1
    at: int  # then, in milliseconds by the server's clock

    def expiries(self, now: int) -> str:
        """A key whose time has passed in the trash gets what it had left, or it would vanish."""
        began = self.at if all(self.at + each > now for each in self.lives if each >= 0) else now
        return " ".join(str(-1 if each < 0 else began + each) for each in self.lives)


class _Copied(Struct, frozen=True):
    task: Task
    message: Message  # with its `_Record`
    arguments: list[Any]  # for the script that removes it


def discard_tasks(order: SelectionOrder[Discard], context: Context) -> Operation:
    state = cast(TaskState, order.selection.state)
    owner = owner_allowing(order, context, "discard", state)
    selected = SelectedTasks(order, context, owner, state)
    copier = TaskCopier(owner, state, selected)
    discard = _Discard(owner, state, copier, permanent=order.request.permanent)
    sizes = copier.sample_sizes()
    removed = context.overlap.follow(order.source.id)

    def handle(control: Control, batch: list[Task]) -> Generator[Step, None, int]:
        # Said first, or an earlier retry could take a task's absence for its success.
        context.overlap.note_removed(removed, (each.id for each in batch))
        return discard.handle(control, batch)

    operation = selected.operation("Discard", handle, batch_size(max(sizes, default=0), _BATCH))
    operation = replace(operation, trash_bytes=copier.estimate_bytes(sizes))
    return guarded(operation, owner, discard.guard, context)


class TaskCopier:
    """Reads all that tasks consist of, in the form that the trash keeps."""

    def __init__(self, owner: FrameworkQueue, state: TaskState, selected: SelectedTasks) -> None:
        self._owner, self._state, self._selected = owner, state, selected
        self._keyspace, self._key = owner.home(state), owner.lists[0]

    def sample_sizes(self) -> list[int]:
        copied, _, _ = self.copy(self._selected.first)
        return [len(msgspec.msgpack.encode(each.message)) for each in copied]

    def estimate_bytes(self, sample_sizes: list[int]) -> int:
        return sum(sample_sizes) * self._selected.count // max(1, len(sample_sizes))

    def spares(self, tasks: list[Task]) -> tuple[list[tuple[Task, Message]], int]:
        """Copies of the first few, for a change that checks each itself. Also of how many."""
        footprints = self._keyspace.run(self._owner.footprints(self._state, tasks))
        if not all(len(f.places) == 1 and f.places[0].kind == "zset" for f in footprints):
            copied, _, count = self.copy(tasks)
            return [(each.task, each.message) for each in copied], count
        # Each is a whole member, which the preview has read, so Redis need not be asked.
        return [
            (task, replace(message, record=_record_of_member(task), error=_brief(message.error)))
            for task, message in zip(tasks, self._selected.messages(tasks), strict=True)
            if message
        ], len(tasks)

    def copy(self, tasks: list[Task]) -> tuple[list[_Copied], Counter[str], int]:
        """Of the first few: those that are as previewed, why others are skipped, and how many."""
        footprints = self._keyspace.run(self._owner.footprints(self._state, tasks))
        skipped, size = Counter[str](), 0
        left = [(t, _places(f)) for t, f in zip(tasks, footprints, strict=True) if not f.why_kept]
        read: list[tuple[tuple[Task, list[Any]], list[Any]]] = []
        at = int(self._owner.database.now() * 1000)
        while left and size < BATCH_BYTES:
            arguments = fitting((task.score, *places) for task, places in left)
            command = scripts.command(scripts.for_tasks("copy"), [self._key], arguments, None)
            outcomes, error, copies = self._keyspace.read(*command)
            result = Result(outcomes, error).checked()
            skipped.update(next(result.steps()).skipped)
            read += zip(result.done(left), copies, strict=True)
            left, size = left[len(outcomes) :], size + sum(len(copy) for copy, _ in copies)
        # By identity, since two tasks may be equal.
        count = list(map(id, tasks)).index(id(left[0][0])) if left else len(tasks)
        skipped.update(each.why_kept for each in footprints[:count] if each.why_kept)
        # Read after the copies, so that a stamp that still holds vouches for its copy.
        messages = self._selected.messages([task for (task, _), _ in read])
        copied = []
        for ((task, places), (copy, lives)), message in zip(read, messages, strict=True):
            if message is None or message.record != task.stamp:
                skipped[CHANGED if message else LEFT] += 1
                continue
            record = msgspec.msgpack.encode(_Record(copy, lives, at))
            digest = sha1(copy, usedforsecurity=False).hexdigest()
            kept = replace(message, state=self._state, record=record)
            copied.append(_Copied(task, kept, [digest, *places]))
        return copied, +skipped, count


class _Discard:
    def __init__(
        self, owner: FrameworkQueue, state: TaskState, copier: TaskCopier, *, permanent: bool
    ) -> None:
        self._owner, self._copier = owner, copier
        self._keyspace, self._key = owner.home(state), owner.lists[0]
        self._room = _BATCH
        self.guard = FailoverGuard(self._keyspace)
        self._copies = None if permanent else TrashCopies(self.guard)

    def handle(self, control: Control, batch: list[Task]) -> Generator[Step, None, int]:
        copied, skipped, count = self._copier.copy(batch)
        yield Step(skipped=skipped)
        while copied:
            some = copied[: self._room]
            remove = partial(self._remove, some)
            if self._copies:
                messages = [each.message for each in some]
                result = self._copies.keep_and_remove(control, self._key, messages, remove)
            else:
                result = remove(None)
            yield from result.steps()
            self._room = next_room(self._room, len(some), len(result.outcomes), _BATCH)
            copied = copied[len(result.outcomes) :]
        return count

    def _remove(self, copied: list[_Copied], receipt: Receipt | None) -> Result:
        arguments = fitting(each.arguments for each in copied)
        script = scripts.for_tasks("remove", self._owner.trash_hooks)
        command = scripts.command(script, [self._key], arguments, receipt)
        return Result(*self._keyspace.write(*command))


def _record_of_member(task: Task) -> bytes:
    """Redis's MessagePack knows only the type for text, so bytes are packed as that."""
    parts = b"zset", task.key, task.value, task.score
    copy = b"\x91\x94" + b"".join(b"\xdb" + len(each).to_bytes(4) + each for each in parts)
    return msgspec.msgpack.encode(_Record(copy, [-1], 0))


def _brief(error: Error | None) -> Error | None:
    """The body has the traceback too, and unpacked it would double the size of a copy."""
    return error and replace(error, traceback=None)


def _places(footprint: Footprint) -> list[Any]:
    places = footprint.places
    return [len(places), *chain.from_iterable((p.kind, p.key, p.member) for p in places)]


def restore_tasks(order: RestoreOrder, context: Context) -> Operation:
    sample, count = order.trashed.sample, order.trashed.count
    state = cast(TaskState, sample[0].state)
    owner = owner_allowing(order, context, "discard", state)
    guard = FailoverGuard(owner.home(state))
    tasks = counted(count, f"{state} task")
    note = "They join the tail, in the order that they had."
    operation = Operation(
        count=count,
        summary=f"Restore {tasks} to {to_text(owner.name)}",
        run=_ToFramework(order, guard, owner).run,
        sample=sample,
        notes=[note if state == "waiting" else f"They are {state} again, exactly as they were."],
        targets=[order.address],
    )
    return guarded(operation, owner, guard, context)


class _ToFramework(Restoring):
    def __init__(self, order: RestoreOrder, guard: FailoverGuard, owner: FrameworkQueue) -> None:
        super().__init__(order, guard)
        self._owner, self._most = owner, min(self._most, _BATCH)

    def _key_for(self, kept: Kept) -> bytes:
        return self._owner.lists[0]

    def _command(self, to: Destination, batch: list[Kept], receipt: Receipt | None) -> Command:
        script = scripts.for_tasks("restore", self._owner.trash_hooks)
        return scripts.command(script, [to.key], fitting(self._arguments(batch)), receipt)

    def _arguments(self, batch: list[Kept]) -> Iterator[Command]:
        now = int(self._owner.database.now() * 1000)
        for kept in batch:
            record = msgspec.msgpack.decode(kept.message.record, type=_Record)
            yield record.copy, int(kept.state is not KeptState.REMOVED), record.expiries(now)
