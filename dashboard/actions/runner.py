"""One job's thread: it paces the operation, guards against bounces, and keeps the record."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import cast

from msgspec.structs import replace

from dashboard.actions.access import Access
from dashboard.actions.bounces import TRIAL_SIZE, BounceGuard
from dashboard.actions.follow_up import follow_up
from dashboard.brokers.base import Operation, Step
from dashboard.messages.view import show
from dashboard.model.errors import OutcomeUnknown, Problem, Refused, Unavailable
from dashboard.model.jobs import FollowUp, Job, JobState
from dashboard.model.message import Message
from dashboard.model.orders import Kept, KeptState
from dashboard.model.wording import counted
from dashboard.store.trash import Trash

log = logging.getLogger(__name__)
_CHECK_SECONDS = 0.2
_MAX_FOUND = 200


class Runner(threading.Thread):
    """Also the `Control` that its operation is given."""

    def __init__(
        self,
        job: Job,
        operation: Operation,
        rate: float | None,
        trash_id: str,
        turn: threading.Lock,
        access: Access,
        trash: Trash,
    ) -> None:
        super().__init__(name=f"job {job.id[:6]}", daemon=True)
        self.job, self.trash_id = job, trash_id
        self.ended = threading.Event()
        self._operation, self._rate, self._turn = operation, rate, turn
        self._access, self._trash = access, trash
        self._poller = access.monitor.poller(job.address.broker)
        self._stopping, self._closing = threading.Event(), threading.Event()
        self._why_stopped = ""
        self._bounced = False
        self._bounces = BounceGuard(operation)
        self._may_go_at = self._checked_at = 0.0
        self._last_kept = 0

    def stop(self, why: str, *, for_good: bool = False) -> None:
        self._why_stopped = self._why_stopped or why
        self._stopping.set()
        if for_good:
            self._closing.set()

    def skip_trial(self) -> None:
        self._bounces.on_trial = False

    def run(self) -> None:
        try:
            state, detail = self._carry_out()
        except Exception as error:
            log.exception("Job %s failed", self.job.id)
            detail = f"Outcome unknown: an error in Queuedeck ({type(error).__name__})."
            state = "interrupted"
        job, operation = self.job, self._operation
        self.job = replace(job, state=state, detail=detail, ended_at=time.time())
        watching = bool(
            operation.uptake and job.done and not self._bounced and state != "interrupted"
        )
        if watching or self._bounced:
            text = (
                "Checking whether it worked." if watching else "The consumer is still failing them."
            )
            self.job = replace(
                self.job, follow_up=FollowUp(state="watching" if watching else "bounced", text=text)
            )
        self._access.activity.save(self.job, durable=True)
        for changed in (job.queue, *(target.id for target in operation.targets)):
            self._poller.note_change(changed, ended=True)
        self.ended.set()
        if watching:
            for news in follow_up(
                self.job, operation, self._bounces, self._access.settings, self._closing
            ):
                if news != self.job.follow_up:
                    self.job = replace(self.job, follow_up=news)
                    self._access.activity.save(self.job)
        del self._operation  # and with it the selection

    def _carry_out(self) -> tuple[JobState, str]:
        while not self._turn.acquire(timeout=0.1):
            self.job = replace(self.job, detail="Waiting for another job on this queue.")
            if self._stopping.is_set():
                return "stopped", self._why_stopped
        self.job = replace(self.job, detail="")
        try:
            if self.job.total:
                with closing(cast(Generator[Step], self._operation.run(self))) as steps:
                    for step in steps:
                        self._count(step)
                        self._guard()
        except (OutcomeUnknown, Unavailable) as problem:
            cut_off = isinstance(problem, OutcomeUnknown) or self.job.handled
            return ("interrupted" if cut_off else "failed"), f"{problem.detail} {self._tally()}"
        except Problem as problem:
            return "failed", f"{problem.detail} {self._tally()}"
        finally:
            self._turn.release()
        if self._bounced or (self._stopping.is_set() and self.job.handled < self.job.total):
            return "stopped", f"{self._why_stopped} {self._tally()}"
        if self.job.detail and self.job.done == self.job.total:
            return "done", self.job.detail
        return "done", f"{self.job.detail} {self._tally()}".strip()

    def _tally(self) -> str:
        job = self.job
        rest = (
            (job.skipped, "skipped"),
            (job.lost, "lost before this job"),
            (job.failed, "failed"),
        )
        parts = [f"{job.done:,} of {job.total:,} done", *(f"{n:,} {what}" for n, what in rest if n)]
        return ", ".join(parts) + "."

    def _count(self, step: Step) -> None:
        job, masks = self.job, self._access.masks(self.job.address)
        self.job = replace(
            job,
            done=job.done + step.done,
            skipped=job.skipped + sum(step.skipped.values()),
            skipped_because=dict(Counter(job.skipped_because) + Counter(step.skipped)),
            lost=job.lost + step.lost,
            failed=job.failed + step.failed,
            detail=step.detail or job.detail,
            found=job.found
            + [show(each, masks) for each in step.found[: _MAX_FOUND - len(job.found)]],
        )

    def _guard(self) -> None:
        job, guard, back = self.job, self._bounces, 0
        if guard.on_trial and job.done and (job.done >= TRIAL_SIZE or job.handled >= job.total):
            self._access.activity.save(job)
            back = guard.try_out(job.done, self._stopping)
        elif time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._access.activity.save(job)
            self._poller.note_change(job.queue, ended=False)
            back = 0 if guard.on_trial else guard.bounced(job.done)
        if back and not self._bounced:
            self._bounced = True
            self.stop(
                f"Stopped because they bounced: {counted(back, 'message')} came back to "
                f"{job.address.name}. Fix the consumer, then plan again."
            )

    def allowance(self, most: int) -> int:
        if self._bounces.on_trial:
            most = min(most, max(1, TRIAL_SIZE - self.job.done))
        if self._rate:
            most = min(most, max(1, int(self._rate / 10)))
            self._stopping.wait(max(0, self._may_go_at - time.monotonic()))
            self._may_go_at = max(self._may_go_at, time.monotonic() - 0.05) + most / self._rate
        return 0 if self._stopping.is_set() else most

    def keep(self, messages: Sequence[Message]) -> list[int]:
        # A plan's estimate may be short. A copy that is held only for a moment is always allowed.
        cap = self._access.settings.trash_mb * 1e6
        if (
            self._operation.trash_bytes
            and self._trash.used_bytes + sum(m.size for m in messages) > cap
        ):
            raise Refused("trash-full", "The trash is full, so the rest were left where they are.")
        try:
            return self._trash.keep(self.trash_id, messages)
        except sqlite3.Error as error:
            raise Refused("trash-failed", f"The trash could not store them: {error}.") from None

    def mark_kept(self, keys: Sequence[int], state: KeptState) -> None:
        self._trash.mark(keys, state)

    def forget_kept(self, keys: Sequence[int]) -> None:
        self._trash.forget(keys)

    def take_kept(self, most: int) -> list[Kept]:
        kept = self._trash.read(self.trash_id, self._last_kept, most)
        alone = [each.key for each in kept if each.state is KeptState.REMOVED]
        self._trash.mark(alone, KeptState.UNSURE)
        self._last_kept = kept[-1].key if kept else self._last_kept
        return kept
