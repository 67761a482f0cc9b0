"""One job's thread: it paces the operation, acts on the evidence, and keeps the record."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from dashboard.actions import ACTIONS
from dashboard.brokers.base import Operation, Step
from dashboard.brokers.turns import FOREGROUND
from dashboard.messages.show import show
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Problem, Unavailable
from dashboard.model.jobs import Job, JobState
from dashboard.model.storage import NO_TEMPORARY_ROOM, is_out_of_space
from dashboard.services.jobs.copies import Copies
from dashboard.services.jobs.evidence import Evidence
from dashboard.services.jobs.follow_up import FollowUps
from dashboard.services.jobs.trial import Trial
from dashboard.services.resources import Resources

log = logging.getLogger(__name__)
_SAVE_SECONDS = 0.2
_MAX_FOUND = 200
_UNTRIED_WINDOW_SECONDS = 60  # a job with no trial is followed through no longer a silence


class Work(Struct, frozen=True, kw_only=True):
    """What a plan hands to its job."""

    operation: Operation
    rate: float | None = None
    restores: str | None = None  # the job whose copies it puts back
    has_trial: bool = False


class _KeepReceipts(Exception):
    """Ends an operation that has done all its work, before it tidies up."""


class Runner(Copies, threading.Thread):
    """Also the `Control` that its operation is given."""

    def __init__(
        self,
        job: Job,
        work: Work,
        queue_lock: threading.Lock,
        resources: Resources,
        on_start: Callable[[Job], None],
    ) -> None:
        threading.Thread.__init__(self, name=f"job {job.id[:6]}", daemon=True)
        room = resources.settings.trash_mb * 1e6
        Copies.__init__(
            self, resources.trash, work.restores or job.id, room, "no-copy" in job.accepted
        )
        operation = work.operation
        self.job, self._is_restore = job, work.restores is not None
        self.ended = threading.Event()
        finished_as = "finished" if ACTIONS[job.action].changes_state else "acknowledged"
        self.evidence = Evidence(operation.observer, finished_as) if operation.observer else None
        self._operation, self._rate, self._queue_lock = operation, work.rate, queue_lock
        self._resources, self._on_start = resources, on_start
        self._poller = resources.monitor.poller(job.address.broker)
        context = resources.context()
        self._view_rules = context.view_rules(job.address)
        self._stopping = threading.Event()
        self._why_stopped = ""
        self._window = max(map(context.window, operation.targets or [job.address]))
        self._trial: Trial | None = None
        if self.evidence and work.has_trial:
            self._trial = Trial(self.evidence, operation.consumer_sign, self._window)
        self._may_go_at = self._saved_at = 0.0

    def stop(self, why: str) -> None:
        self._why_stopped = self._why_stopped or why
        self._stopping.set()

    def skip_trial(self) -> None:
        if trial := self._trial:
            trial.is_open = False

    @property
    def on_trial(self) -> bool:
        return self._trial is not None and self._trial.is_open

    def allowance(self, most: int) -> int:
        if (trial := self._trial) and trial.is_open:
            if trial.room(self.job.done) <= 0:
                self._await_trial(trial)
            most = min(most, max(1, trial.room(self.job.done))) if trial.is_open else most
        if self._rate:
            most = min(most, max(1, int(self._rate / 10)))
            self._stopping.wait(max(0, self._may_go_at - monotonic()))
            self._may_go_at = max(self._may_go_at, monotonic() - 0.05) + most / self._rate
        return 0 if self._stopping.is_set() else most

    def forget_kept(self, keys: Sequence[int]) -> None:
        """A restore that has ended goes on to delete its receipts, unless this raises.

        While the trash's change only waits in memory, only they prevent repeats after a kill.
        """
        super().forget_kept(keys)
        if keys and self._is_restore and self._resources.database.fault:
            if self._cannot_take:
                raise self._cannot_take
            if self.job.handled >= self.job.total:
                raise _KeepReceipts

    def run(self) -> None:
        try:
            self._run_and_follow()
        finally:
            if self.evidence:
                self.evidence.observer.close()
            self.evidence = self._trial = None
            del self._operation  # it holds the selection, which can be large

    def _run_and_follow(self) -> None:
        try:
            state, detail = self._carry_out()
        except Exception as error:
            log.exception("Job %s failed", self.job.id)
            detail = f"Outcome unknown: an error in Queuedeck ({type(error).__name__})."
            state = "interrupted"
        job = replace(
            self.job,
            state=state,
            detail=detail,
            waiting_for=None,
            ended_at=self._resources.clock.now(),
        )
        evidence, follow_ups = self.evidence, None
        if evidence and job.done and state != "interrupted":
            tried = self._trial and self._trial.has_consumer
            window = self._window if tried else min(self._window, _UNTRIED_WINDOW_SECONDS)
            follow_ups = FollowUps(job, evidence, window)
            evidence.assume_waiting(job.done)
            job = replace(job, follow_up=follow_ups.latest())
        try:  # stored first, since whoever sees it ended may at once ask to restore it
            self._resources.save_job(job, durable=True)
        finally:
            self.job = job
        for changed in (job.queue, *(target.id for target in self._operation.targets)):
            self._poller.note_change(changed, ended=True)
        self.ended.set()
        while evidence and follow_ups and not self.job.is_settled:
            time.sleep(evidence.rest_seconds)
            evidence.update(self.job.done)
            if (news := follow_ups.latest()) != self.job.follow_up:
                if news.state == "worked":
                    self.forget_proven()
                self.job = replace(self.job, follow_up=news)
                self._resources.save_job(self.job)

    def _carry_out(self) -> tuple[JobState, str]:
        while not self._queue_lock.acquire(timeout=0.1):
            self.job = replace(self.job, detail="Waiting for another job on this queue.")
            if self._stopping.is_set():
                return "stopped", self._why_stopped
        self.job = replace(self.job, detail="")
        try:
            if self.job.total:
                self._on_start(self.job)
                if self.evidence:
                    self.evidence.observer.start()
                self._take_steps()
        except (OutcomeUnknown, Unavailable) as problem:
            cut_off = isinstance(problem, OutcomeUnknown) or self.job.handled
            return (
                "interrupted" if cut_off else "failed"
            ), f"{problem.detail} {self._counts_so_far()}"
        except Problem as problem:
            return "failed", f"{problem.detail} {self._counts_so_far()}"
        except OSError as error:
            if not is_out_of_space(error):
                raise
            return "interrupted", f"{NO_TEMPORARY_ROOM} {self._counts_so_far()}"
        finally:
            self._queue_lock.release()
        if self._stopping.is_set() and self.job.handled < self.job.total:
            return "stopped", f"{self._why_stopped} {self._counts_so_far()}"
        if self.job.detail and self.job.done == self.job.total:
            return "done", self.job.detail
        return "done", f"{self.job.detail} {self._counts_so_far()}".strip()

    def _take_steps(self) -> None:
        steps = cast(Generator[Step], self._operation.run(self))
        with suppress(_KeepReceipts), closing(steps):
            for step in steps:
                self._count(step)
                self._between_steps()

    def _counts_so_far(self) -> str:
        job = self.job
        rest = (
            (job.skipped - job.unmatched, "skipped"),
            (job.lost, "lost before this job"),
            (job.failed, "failed"),
        )
        parts = [ACTIONS[job.action].progress(job), *(f"{n:,} {what}" for n, what in rest if n)]
        return ", ".join(parts) + "."

    def _count(self, step: Step) -> None:
        job, rules = self.job, self._view_rules
        self.job = replace(
            job,
            total=job.total + step.more,
            done=job.done + step.done,
            skipped=job.skipped + sum(step.skipped.values()),
            skipped_because=dict(Counter(job.skipped_because) + Counter(step.skipped)),
            lost=job.lost + step.lost,
            failed=job.failed + step.failed,
            detail=step.detail or job.detail,
            found=job.found
            + [show(each, rules) for each in step.found[: _MAX_FOUND - len(job.found)]],
        )

    def _between_steps(self) -> None:
        FOREGROUND.give_way()
        if monotonic() - self._saved_at < _SAVE_SECONDS:
            return
        self._saved_at = monotonic()
        self._resources.save_job(self.job)
        self._poller.note_change(self.job.queue, ended=False)
        if self.evidence and self.job.done and not self.evidence.rest_seconds:
            self.evidence.update(self.job.done)
            if self._trial and (why := self._trial.reason_to_stop()):
                self.stop(why)

    def _await_trial(self, trial: Trial) -> None:
        evidence = cast(Evidence, self.evidence)
        self._resources.save_job(self.job)
        while trial.is_open and not self._stopping.is_set():
            evidence.update(self.job.done)
            if why := trial.review():
                self.stop(why)
            elif trial.room(self.job.done) > 0:
                break
            elif trial.is_open:
                if (waiting_for := trial.waiting_for()) != self.job.waiting_for:
                    self.job = replace(self.job, waiting_for=waiting_for)
                    self._resources.save_job(self.job)
                self._stopping.wait(evidence.rest_seconds)
        self.job = replace(self.job, waiting_for=None)
        if evidence.seen.finished == self.job.done:
            self.forget_proven()
