"""After a job: how long to go on observing, and what to tell people."""

from dashboard.actions import ACTIONS
from dashboard.model.clock import monotonic
from dashboard.model.jobs import FollowUp, Job
from dashboard.model.wording import duration
from dashboard.services.jobs.evidence import Evidence

_MAX_SECONDS = 3600
_LATE_NEWS_SECONDS = 3  # to wait once no message is left in the queue
_CONFIRM_SECONDS = 0.5  # a message that looks finished may yet turn up as a failure


class FollowUps:
    def __init__(self, job: Job, evidence: Evidence, window: float) -> None:
        self._job, self._evidence, self._window = job, evidence, window
        self._started = monotonic()
        self._complete_since: float | None = None

    def latest(self) -> FollowUp:
        evidence, seen, job = self._evidence, self._evidence.seen, self._job
        action = ACTIONS[job.action]
        final, consumer = self._is_over(), action.recipient(job)
        state = evidence.verdict(final=final)
        text = f"{job.done:,} {action.past_tense}; {evidence.account(consumer)}"
        remedy = action.remedy(job, seen.held_ids) if final and seen.held_ids else None
        if final and seen.pending:
            text += f" after {duration(monotonic() - self._started)}"
        if remedy and not (seen.finished or seen.failed):
            text += f": {consumer} probably reads only new entries"
        doubt = (
            f" {seen.doubt}"
            if seen.doubt and (evidence.unknown or seen.taken or (final and seen.waiting))
            else ""
        )
        return FollowUp(
            state=state,
            text=f"{text}.{doubt} {seen.aside or ''}".rstrip(),
            remedy=remedy,
            final=final,
            finished=seen.finished,
            failed=seen.failed,
            expired=seen.expired,
            taken=seen.taken,
            waiting=seen.waiting,
            held=seen.held,
            unknown=evidence.unknown + seen.checking,
            went_to=seen.went_to,
        )

    def _is_over(self) -> bool:
        evidence, seen, now = self._evidence, self._evidence.seen, monotonic()
        if evidence.is_complete:
            self._complete_since = self._complete_since or now
            return evidence.is_cut_off or now - self._complete_since >= _CONFIRM_SECONDS
        self._complete_since = None
        patience = self._window if seen.pending else min(self._window, _LATE_NEWS_SECONDS)
        return evidence.is_quiet_for(patience) or now - self._started > _MAX_SECONDS
