"""What a queue's failed tasks are to the jobs that change them, on either broker."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.celery import failed_tasks
from dashboard.brokers.frameworks.celery.app import App
from dashboard.brokers.frameworks.celery.failed_tasks import FailedHolder, FailedTasks, Retry
from dashboard.brokers.frameworks.changes import Fate, Follower, Footprint, Outcomes, Sent, Task
from dashboard.brokers.frameworks.holders import Holder, Lists, Member
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.queue import Refusal
from dashboard.model.tasks import TaskState

if TYPE_CHECKING:
    from dashboard.brokers.redis.deployment import Keyspace

HELD = Refusal(
    "not-possible", "A Celery worker keeps such a task in its memory, and would run it anyway."
)
_SENT_ALONE = (
    "Celery's record of a failure has only the task and its arguments. Each is sent alone, so any "
    "chain, chord or callback that was to follow it will not run. It also loses any priority, time "
    "limit or header of your own that it was sent with, and its expiry unless an event told that."
)
_IN_GROUP = "Some of these are in a group or a chord, and a chord that has failed stays failed."


class FailureOwner(FrameworkQueue):
    framework = "Celery"
    push = "left"
    actions: ClassVar = {"retry": ("failed",), "discard": ("failed",)}
    retry_batch = 200
    app: App

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"") -> None:
        super().__init__(prefix, name, layout)
        self.text = to_text(name)

    def key(self, part: bytes) -> bytes:
        return self.prefix + self.name + part

    def send(self, retry: Retry) -> Pipelined[Outcomes]:
        """Send those that are ready, and mark their records."""
        raise NotImplementedError

    def has_waiting(self) -> Pipelined[bool]:
        raise NotImplementedError

    def home(self, state: TaskState) -> "Keyspace":
        results, db = self.app.results, self.app.home(self.text)
        if state == "failed" and results and db is not None:
            return results.keyspace(db)
        return self.database.keyspace

    def holders(self, state: TaskState) -> Sequence[Holder | Lists]:
        failed = self.app.failed.get(self.text, FailedTasks())
        return [] if failed.count is None else [FailedHolder(failed)]

    def read_messages(
        self, state: TaskState, members: Sequence[Member], *, brief: bool = False
    ) -> Pipelined[list[Message | None]]:
        return failed_tasks.read_failed(members, self.app.events, brief=brief)

    def why_not(self, action: str, state: TaskState | None = None) -> Refusal | None:
        if state in ("scheduled", "retrying"):
            return HELD
        return super().why_not(action, state) or self.app.why_not(self.text, action)

    def risks(self, action: str, state: TaskState | None) -> Sequence[Risk]:
        return [Risk("workflow", _SENT_ALONE)] if action == "retry" else []

    def inspect(self, action: str, state: TaskState, tasks: list[Task]) -> Pipelined[list[Risk]]:
        yield from ()
        listed = self.app.results.listing.ids if self.app.results and action == "retry" else {}
        is_in_group = any(listed[each.id].is_in_group for each in tasks if each.id in listed)
        return [Risk("workflow", f"{_IN_GROUP} {_SENT_ALONE}")] if is_in_group else []

    def notes(self, action: str, state: TaskState | None) -> Sequence[str]:
        return ["Each keeps its id, and is sent as JSON."] if action == "retry" else []

    def retry(self, state: TaskState, tasks: list[Task]) -> Pipelined[Outcomes]:
        """Across servers a task is sent before its record is marked, so a crash loses none."""
        results = self.app.results
        assert results
        with results.sending:
            retry = Retry(self.home(state), tasks, self.app.events)
            outcomes = (yield from self.send(retry)) if retry.ready else Outcomes([])
        results.read_again([task.key for task, _ in retry.ready])
        return retry.outcomes(outcomes)

    def follow(self, state: TaskState) -> Pipelined[Follower]:
        yield from ()
        return partial(self._read_fates, self.home(state))

    def _read_fates(self, home: "Keyspace", sent: list[Sent]) -> Pipelined[list[Fate]]:
        tasks, has_waiting = [each.task for each in sent], (yield from self.has_waiting())
        return failed_tasks.read_fates(home, tasks, self.app.events, has_waiting)

    def footprints(self, state: TaskState, tasks: list[Task]) -> Pipelined[list[Footprint]]:
        yield from ()
        return list(map(failed_tasks.footprint, tasks))
