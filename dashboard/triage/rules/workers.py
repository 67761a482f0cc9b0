"""Rules about a job framework's workers that died or hang in the middle of a task."""

from collections.abc import Iterator
from typing import ClassVar, Self

from dashboard.messages.mask import masks_for
from dashboard.model.finding import Wording
from dashboard.model.tasks import HeldTask, Worker
from dashboard.model.wording import counted, duration
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window

_START_WORKER = "Start a worker. The framework then takes back or fails what the dead one held."
_SEND_AGAIN = (
    "What it held is lost unless an add-on takes it back. Export that from the active tasks while "
    "they list it, then start a worker, and enqueue it again."
)


class _HoldsTasks(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching = "consumer-stuck", "queues", True
    needs = "tasks"
    worker: Worker

    def _who(self) -> str:
        name, host = self.worker.name, self.worker.host
        return f"Worker {name} on {host}" if host and host not in name else f"Worker {name}"

    def _what(self, task: HeldTask | None) -> str:
        if task is None:
            return counted(self.affected or 0, "task")
        masks = masks_for(self.backlog.settings.mask)
        name = masks.apply(task.task or "a task") + (
            f" ({masks.apply(task.id)})" if task.id else ""
        )
        return f"{name} and {others:,} more" if (others := (self.affected or 1) - 1) else name


class _Dead(_HoldsTasks, frozen=True):
    loses_held: ClassVar[bool]  # the rule is for the frameworks of which this is so

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        tasks = backlog.queue.tasks
        if not tasks or tasks.loses_held != cls.loses_held:
            return
        for worker in tasks.workers or ():
            if worker.state == "gone" and (held := len(worker.tasks) or worker.holds):
                yield cls(backlog, worker, consumer=worker.name, affected=held)

    def describe(self) -> Wording:
        worker, now = self.worker, self.backlog.now
        seen = worker.last_seen_at
        return Wording(
            f"{self._who()} died while it held {self._what(next(iter(worker.tasks), None))}.",
            _SEND_AGAIN if self.loses_held else _START_WORKER,
            [f"It was last seen {duration(now - seen)} ago."] if seen else (),
        )


class DeadWorker(_Dead, frozen=True):
    """Its framework gets a window in which to take the tasks back, as after a deploy."""

    loses_held, must_last = False, True


class LostTask(_Dead, frozen=True):
    """Nothing will take its tasks back, so there is nothing to wait for."""

    loses_held = True


class HungWorker(_HoldsTasks, frozen=True):
    task: HeldTask
    is_past_timeout: bool

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        """A long task is no fault, unless it outruns its own timeout or holds up the queue."""
        queue, now = backlog.queue, backlog.now
        if not (queue.tasks and queue.tasks.workers):
            return
        blocked_since = None
        if window and window.waiting_since and not queue.tasks.paused:
            blocked_since = max(
                window.waiting_since, window.fell_at or 0, queue.figures.acked_at or 0
            )
        for worker in queue.tasks.workers:
            timed = (each for each in worker.tasks if each.started_at and worker.state == "busy")
            if not (task := min(timed, key=lambda each: each.started_at or 0, default=None)):
                continue
            started = task.started_at or now
            is_late = task.timeout is not None and not backlog.is_recent(started + task.timeout)
            since = max(started, blocked_since or now)
            proven = is_late or backlog.has_lasted(since)
            is_suspect = blocked_since is not None and now - since >= backlog.seconds / 2
            if proven or is_suspect or (task.timeout is None and backlog.is_long_ago(started)):
                facts = backlog, worker, task, is_late
                yield cls(*facts, proven=proven, since=since, consumer=worker.name, affected=1)

    def describe(self) -> Wording:
        task, now, evidence = self.task, self.backlog.now, []
        if self.is_past_timeout:
            evidence.append(f"Its timeout is {duration(task.timeout or 0)}.")
        if waiting := self.backlog.queue.figures.ready:
            evidence.append(f"{counted(waiting, 'more task waits', 'more tasks wait')}.")
        ran = duration(now - (task.started_at or now))
        return Wording(
            f"{self._who()} has been on {self._what(task)} for {ran}.",
            "If it hangs, restart it. If such tasks are long, add workers or raise stale_after.",
            evidence,
        )
