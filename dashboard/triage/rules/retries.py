"""`failed-tasks`, extended to failures that only a broker's counts suggest."""

from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from dashboard.model.finding import Wording
from dashboard.model.retries import InferredFailures
from dashboard.model.wording import counted
from dashboard.triage.backlog import Backlog
from dashboard.triage.rules.tasks import FailedTasks
from dashboard.triage.window import Window


class FailedOrRetriedTasks(FailedTasks, frozen=True):
    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        failures = backlog.queue.tasks and backlog.queue.tasks.failures
        found = next(super().detect(backlog, window), None)
        if found:
            yield found
        elif isinstance(failures, InferredFailures):
            yield cls(backlog, 0, failures, proven=False)

    def describe(self) -> Wording:
        failures, tasks = self.failures, self.backlog.queue.tasks
        if not (tasks and isinstance(failures, InferredFailures)):
            return super().describe()
        delayed = counted(failures.delayed, "task")
        if failures.is_likely:
            summary = f"About {delayed} probably failed, and will be tried again."
            sign = "They keep coming due and being delayed again, at the pace of default retries."
        else:
            summary = f"{delayed} may be waiting for a retry."
            sign = "They were delayed as others were finished, which a healthy program may do too."
        if self.proven and not failures.is_likely:
            words = super().describe()
            return replace(words, evidence=[*words.evidence, summary])
        evidence = [sign, "The broker does not tell a retry from another delayed task."]
        if failed := tasks.states.get("failed"):
            evidence.append(f"{counted(failed, 'task has', 'tasks have')} failed for good.")
        step = (
            "Look for errors in the workers' logs. Once the cause is fixed, retries will succeed."
        )
        return Wording(summary, step, evidence)
