"""One job's evidence: a broker's observations, kept up to date, and what they amount to."""

import logging

from msgspec.structs import replace

from dashboard.brokers.base import Observer
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem
from dashboard.model.evidence import Observation
from dashboard.model.jobs import FollowUpState
from dashboard.model.wording import listed

log = logging.getLogger(__name__)
_REST_FACTOR = 4  # observing takes at most a fifth of the time, however much there is to follow
_QUIET_SHARE = 0.05  # and the longer nothing happens, the less often the broker is asked
_LONGEST_REST_SECONDS = 2
_OUTAGE_SECONDS = 5  # after which too much may have been missed
_NEWS_WINDOWS = 4  # how much longer to wait for evidence that is on its way


class Evidence:
    def __init__(self, observer: Observer, finished_as: str = "acknowledged") -> None:
        self._finished_as = finished_as
        self.observer = observer
        self.seen = Observation()
        self.sent = 0
        self.is_cut_off = False  # nothing more will be observed
        self._why_cut_off: str | None = None
        self._failing_since: float | None = None
        self._progress = [0] * 5
        self._changed_at = self._due_at = monotonic()

    def cut_off(self, why: str) -> None:
        """Any thread may call this. What was proven stands, and the rest can no longer be told."""
        self._why_cut_off = self._why_cut_off or why

    @property
    def rest_seconds(self) -> float:
        """Until the next observation is due."""
        return max(0, self._due_at - monotonic())

    def assume_waiting(self, sent: int) -> None:
        """Count what was sent since the last observation, without the cost of another."""
        self.seen = replace(self.seen, waiting=self.seen.waiting + sent - self.sent)
        self.sent, self._changed_at = sent, monotonic()

    def update(self, sent: int) -> None:
        started, self.sent = monotonic(), sent
        try:
            seen = self.seen if self._why_cut_off else self.observer.observe()
            self._failing_since = None
        except Problem as problem:
            self._failing_since = self._failing_since or started
            if started - self._failing_since > _OUTAGE_SECONDS:
                self.cut_off(problem.detail)
            seen = replace(self.seen, checking=0, doubt=problem.detail)
        except Exception:
            log.exception("Observing a job's messages failed")
            self.cut_off("An error in Queuedeck ended the check.")
        # Tested after observing, as what cut us off may have spoilt that very observation.
        if self._why_cut_off:
            seen = replace(self.seen, waiting=0, held=0, checking=0, doubt=self._why_cut_off)
            self.is_cut_off = True
        self.seen = seen = seen.within(sent)
        now = monotonic()
        reached, left = sent - seen.waiting, sent - seen.waiting - seen.held
        # Only new highs count, or an estimate that wavers would pass for progress for ever.
        progress = list(
            map(max, self._progress, (sent, reached, left, seen.settled, seen.backlog_moves))
        )
        if progress != self._progress:
            self._progress, self._changed_at = progress, now
        rest = max(_REST_FACTOR * (now - started), (now - self._changed_at) * _QUIET_SHARE)
        self._due_at = now + max(self.observer.interval, min(_LONGEST_REST_SECONDS, rest))

    def is_quiet_for(self, seconds: float) -> bool:
        """Whether nothing has happened to the messages, or to the backlog ahead, for this long."""
        seen = self.seen
        is_news_due = seen.checking and not (seen.waiting or seen.held)
        quiet = monotonic() - self._changed_at - self.observer.lag
        return self.is_cut_off or quiet >= (
            _NEWS_WINDOWS * seconds + 10 if is_news_due else seconds
        )

    @property
    def unknown(self) -> int:
        return self.sent - self.seen.settled - self.seen.pending

    @property
    def is_complete(self) -> bool:
        """Whether as much is known of every message as can ever be."""
        unproven = self.seen.taken if self.observer.sees_acknowledgements else 0
        return self.seen.settled - unproven == self.sent

    def verdict(self, *, final: bool) -> FollowUpState:
        if self.seen.failed:
            return "bounced"
        if self.seen.expired:
            return "expired"
        if not final:
            return "watching"
        if not self.is_complete:
            return "unconfirmed"
        return "taken" if self.seen.taken else "worked"

    def account(self, consumer: str | None = None) -> str:
        """`3 acknowledged, 2 failed again and went to dead`, or nothing if nothing is known."""
        seen = self.seen
        where = f" and went to {listed(list(seen.went_to))}" if seen.went_to else ""
        if seen.destroyed:
            where += ", or were dropped" if where else ", with no dead-letter queue to go to"
        parts = (
            (
                seen.finished,
                f"{consumer} has acknowledged" if consumer else None,
                self._finished_as,
            ),
            (seen.failed, None, f"failed again{where}"),
            (seen.expired, None, f"expired{where}"),
            (seen.taken, None, "taken"),
            (seen.held, None, f"held by {consumer or 'a consumer'}"),
            (seen.waiting, None, "still waiting"),
            (seen.checking, None, "being checked"),
            (self.unknown, "cannot tell what became of", ""),
        )
        return ", ".join(
            f"{before} {count:,}" if before else f"{count:,} {after}"
            for count, before, after in parts
            if count
        )
