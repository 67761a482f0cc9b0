"""What a job framework tells of a queue's tasks and workers. `None` means "not known"."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

TaskState = Literal["waiting", "active", "scheduled", "retrying", "failed"]
WorkerState = Literal["busy", "idle", "gone"]


class Error(Struct, frozen=True, gc=False):
    """Why a task or a dead letter failed."""

    type: str | None = None
    message: str | None = None
    traceback: str | None = None

    def brief(self) -> "Error":
        """Small enough to keep in memory for each of many failures."""
        return Error(self.type, self.message and self.message[:2000])


class HeldTask(Struct, frozen=True, gc=False):
    id: str | None
    task: str | None  # its name
    started_at: float | None
    timeout: float | None = None  # seconds that its framework allows it


class Worker(Struct, frozen=True, kw_only=True, gc=False):
    """As one queue sees it. One that serves several has the same name in each."""

    name: str
    state: WorkerState
    host: str | None = None
    last_seen_at: float | None = None
    tasks: tuple[HeldTask, ...] = ()  # of this queue
    holds: int | None = None  # how many of this queue's, where the framework tells only that


class Failure(Struct, frozen=True, gc=False):
    at: float | None
    task: str | None
    error: Error  # unmasked, and without its traceback
    state: TaskState = "failed"
    body: bytes = b""  # its arguments, only so that their secrets can be hidden in the error


class Failures(Struct, frozen=True, kw_only=True, gc=False):
    """Of the tasks that are failed now. A rule may show only what it has masked."""

    # With `retrying` too, where a framework retries for so long that a bad deploy ends up there.
    states: tuple[TaskState, ...] = ("failed",)
    last_hour: int | None = None  # how many failed within the last hour
    first_at: float | None = None  # the earliest of those
    last_at: float | None = None  # the latest of all
    sample: tuple[Failure, ...] = ()  # some of the latest, newest first
    deleted: int = 0  # of `last_hour`: those that their framework deleted, which are in no state


class Tasks(Struct, frozen=True, kw_only=True, gc=False):
    states: Mapping[TaskState, int | None]  # only the states that its framework has
    readable: frozenset[TaskState] = frozenset()  # those whose tasks can be listed
    browsable: frozenset[TaskState] = frozenset()  # of those, the ones read without a delivery
    actions: Mapping[str, frozenset[TaskState]] = {}  # the states that allow `retry` and `discard`
    # The states whose tasks are all held by workers, so that a change would skip every one.
    out_of_reach: frozenset[TaskState] = frozenset()
    paused: bool | None = None
    workers: tuple[Worker, ...] | None = None
    failures: Failures | None = None
    next_due_at: float | None = None  # of its scheduled and retrying tasks; past if one is overdue
    has_scheduler: bool | None = None  # something is running that makes due tasks wait
    loses_held: bool = False  # it does not take back the tasks of a worker that dies
    notes: tuple[str, ...] = ()  # what cannot be told, and which of its settings would tell

    @property
    def failed_states(self) -> tuple[TaskState, ...]:
        return self.failures.states if self.failures else ("failed",)

    @property
    def failed_total(self) -> int | None:
        counts = [self.states.get(state) for state in self.failed_states]
        deleted = self.failures.deleted if self.failures else 0
        return None if None in counts else sum(filter(None, counts)) + deleted

    def failed_lately(self, now: float) -> int:
        """How many of those that are failed now did so within the last hour."""
        failures = self.failures
        if not (failures and failures.last_at and now - failures.last_at < 3600):
            return 0
        return min(failures.last_hour or 0, self.failed_total or 0)
