"""Rules about a job framework's failed, overdue and paused tasks."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from dashboard.messages.errors import error_line, error_signature, without_secrets_of
from dashboard.messages.mask import masks_for
from dashboard.model.finding import Remedy, Wording
from dashboard.model.retries import InferredFailures
from dashboard.model.tasks import Failure, Failures, TaskState
from dashboard.model.wording import counted, duration
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.rules.waiting import MIN_BACKLOG
from dashboard.triage.window import Window

_HOUR = 3600
_COMMONEST = ". Commonest error: "
_FAST = 10 / 60  # failures a second
_WHOLE_BYTES = 4000  # a sample's arguments may have been cut to this


class FailedTasks(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "failed-tasks", "whole", False
    needs = "tasks"
    total: int
    failures: Failures

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        tasks = backlog.queue.tasks
        if not (tasks and (total := tasks.failed_total)):
            if tasks and isinstance(tasks.failures, InferredFailures):
                yield cls(backlog, 0, tasks.failures, proven=False)
            return
        failures, recent = tasks.failures or Failures(), tasks.failed_lately(backlog.now)
        least = max(backlog.settings.min_backlog or MIN_BACKLOG, _FAST * backlog.seconds)
        yield cls(
            backlog,
            total,
            failures,
            proven=recent > 0,
            urgent=min(recent, _in_last_window(backlog, failures)) >= least,
            since=failures.first_at if recent else None,
            affected=recent,
        )

    def describe(self) -> Wording:
        if isinstance(self.failures, InferredFailures):
            return self._describe_inferred(self.failures)
        return self._describe_counted()

    def reader_summary(self) -> str | None:
        error, alike, _ = self._commonest_error()
        # Only a task's whole arguments show which of the values in its error are secrets.
        example = next((each for each in alike if 0 < len(each.body) < _WHOLE_BYTES), None)
        if not (error and example):
            return None
        masks = masks_for(self.backlog.settings.mask)
        line = error_line(without_secrets_of(example.body, example.error, masks), masks)
        before, said, _ = self.describe().summary.partition(_COMMONEST)
        return f"{before}{said}{line.rstrip('.')}." if said else None

    def _describe_inferred(self, failures: InferredFailures) -> Wording:
        """For failures that only a broker's counts suggest."""
        delayed = counted(failures.delayed, "task")
        if failures.is_likely:
            summary = f"About {delayed} probably failed, and will be tried again."
            sign = "They keep coming due and being delayed again, at the pace of default retries."
        else:
            summary = f"{delayed} may be waiting for a retry."
            sign = "They were delayed as others were finished, which a healthy program may do too."
        if self.proven and not failures.is_likely:
            words = self._describe_counted()
            return replace(words, evidence=[*words.evidence, summary])
        evidence = [sign, "The broker does not tell a retry from another delayed task."]
        tasks = self.backlog.queue.tasks
        if failed := tasks and tasks.states.get("failed"):
            evidence.append(f"{counted(failed, 'task has', 'tasks have')} failed for good.")
        step = (
            "Look for errors in the workers' logs. Once the cause is fixed, retries will succeed."
        )
        return Wording(summary, step, evidence)

    def _describe_counted(self) -> Wording:
        now, failures, recent = self.backlog.now, self.failures, self.affected or 0
        summary = f"{counted(self.total, 'task has', 'tasks have')} failed"
        if recent:
            began = (
                f", starting {duration(now - failures.first_at)} ago" if failures.first_at else ""
            )
            summary = f"{counted(recent, 'task')} failed in the last hour{began}"
        elif failures.last_at:
            summary += f", the latest {duration(now - failures.last_at)} ago"
        evidence = (
            [f"{self.total - recent:,} more failed earlier."] if 0 < recent < self.total else []
        )
        error, alike, among = self._commonest_error()
        if error:
            summary += _COMMONEST + error.rstrip(".")
            latest = "" if among == (recent or self.total) else " latest"
            evidence.insert(0, f"{len(alike):,} of the{latest} {among:,} failures have that error.")
        if retrying := self._counts().get("retrying"):
            evidence.append(f"{retrying:,} will be tried again automatically.")
        if failures.deleted:
            evidence.append(f"{failures.deleted:,} were deleted as they failed.")
        next_step, remedy = self._advice(error, self._state_of(alike))
        return Wording(f"{summary}.", next_step, evidence, remedy if self.proven else None)

    def _commonest_error(self) -> tuple[str, list[Failure], int]:
        """Its signature, those that had it, and among how many."""
        masks, now = masks_for(self.backlog.settings.mask), self.backlog.now
        sample = [f for f in self.failures.sample if not self.proven or now - (f.at or now) < _HOUR]
        errors = [
            error_signature(without_secrets_of(each.body, each.error, masks), masks)
            for each in sample
        ]
        error, _ = next(iter(Counter(errors).most_common(1)), ("", 0))
        alike = [each for each, its in zip(sample, errors, strict=True) if its == error]
        return error, alike, len(sample)

    def _counts(self) -> dict[TaskState, int]:
        tasks = self.backlog.queue.tasks
        return {s: (tasks and tasks.states.get(s)) or 0 for s in self.failures.states}

    def _state_of(self, failures: list[Failure]) -> TaskState:
        """A job acts on one state, so the remedy is for the one that most of them are in."""
        counts = Counter(each.state for each in failures) or self._counts()
        return max(counts, key=counts.__getitem__)

    def _advice(self, error: str, state: TaskState) -> tuple[str, Remedy | None]:
        backlog, queue = self.backlog, self.backlog.queue
        where = {"where": {"@error": error}} if error else {}
        which = "those" if error else "all"
        if self.failures.deleted and not (error and self._counts().get(state)):
            return "Find the cause in the workers' logs. Deleted tasks cannot be retried.", None
        if queue.tasks and state in queue.tasks.out_of_reach:
            return "Fix the cause. Their workers hold them, and will try them again.", None
        if "retry" not in queue.can:
            tool = queue.framework and queue.framework.tool
            if not tool and queue.tasks and queue.tasks.notes:
                return "Fix the cause. The queue's page says why they cannot be retried.", None
            return f"Fix the cause, then retry them with {tool or 'their own tools'}.", None
        if "retry" in backlog.tried:
            return (
                "Those that were retried failed again. Fix the cause first. Then retry them from "
                "the queue's page, or discard them there."
            ), None
        step = "Fix the cause, then retry them. A few go first, and the rest only if those succeed."
        named = {} if state == "failed" else {"state": state}
        return step, backlog.remedy(f"Retry {which}", "retry", **named, **where)


def _in_last_window(backlog: Backlog, failures: Failures) -> float:
    """How many failed. Where all of the sample did, its pace stands for the rest."""
    times = [each.at for each in failures.sample if each.at and backlog.is_recent(each.at)]
    if len(times) < max(2, len(failures.sample)):
        return len(times)
    return len(times) * backlog.seconds / max(0.001, max(times) - min(times))


class Overdue(BacklogSymptom, frozen=True):
    code, applies_to = "overdue", "queues"
    needs = "tasks"
    due_at: float
    has_scheduler: bool | None

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        tasks = backlog.queue.tasks
        if tasks and (due_at := tasks.next_due_at) and not tasks.paused:
            # A scheduler that runs may be one of the workers, and busy for a while.
            is_late = (
                backlog.is_long_ago(due_at)
                if tasks.has_scheduler
                else not backlog.is_recent(due_at)
            )
            if is_late or backlog.now - due_at >= backlog.seconds / 2:
                yield cls(backlog, due_at, tasks.has_scheduler, proven=is_late, since=due_at)

    def describe(self) -> Wording:
        late = f"A scheduled task was due {duration(self.backlog.now - self.due_at)} ago"
        if self.has_scheduler is False:
            return Wording(
                f"{late}, and no scheduler is running.",
                "Start the scheduler, or a worker that has one. The queue's page can run them now.",
            )
        return Wording(f"{late}, and has not been started.", "Check the scheduler and the workers.")


class Paused(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching, must_last = "paused", "queues", True, True
    needs = "tasks"
    escalates = False

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue = backlog.queue
        if queue.tasks and queue.tasks.paused and queue.figures.ready:
            yield cls(backlog, affected=queue.figures.ready)

    def describe(self) -> Wording:
        can_resume = "resume" in self.backlog.queue.can
        return Wording(
            f"Paused, with {counted(self.affected or 0, 'task')} waiting.",
            "Resume it once whoever paused it is done.",
            remedy=self.backlog.remedy("Resume", "resume") if can_resume else None,
        )
