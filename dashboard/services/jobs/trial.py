"""Trying a few messages before the rest, and stopping a requeue whose messages fail again."""

from dashboard.brokers.base import ConsumerSign
from dashboard.model.clock import monotonic
from dashboard.model.wording import duration, listed
from dashboard.services.jobs.evidence import Evidence

TRIAL_SIZE = 5
# Redis does not show a consumer that is blocked on an empty queue, but one takes at once.
_HIDDEN_CONSUMER_SECONDS = 0.5


def trial_note(sign: ConsumerSign, target: str) -> str:
    """What a preview says of the trial."""
    if sign == "seen":
        return (
            "Five go first, and the rest once a consumer has dealt with those. "
            "The job stops if any fails again."
        )
    note = f"There is no sign of a consumer on {target}, so there is nothing to try"
    unless = "If one takes the first five after all, they are the trial."
    return f"{note}, and all are sent." + (f" {unless}" if sign == "possible" else "")


class Trial:
    """Decides from the evidence whether a requeue waits, goes on, or stops."""

    def __init__(self, evidence: Evidence, sign: ConsumerSign, window: float) -> None:
        self.is_open = sign != "none"  # while it is, only the first few may be sent
        self.has_consumer = self._is_attended = sign == "seen"
        self._evidence, self._window = evidence, window
        self._waiting_since: float | None = None

    def room(self, sent: int) -> int:
        """How many more to send before waiting. Those sent where nobody reads do not count."""
        return TRIAL_SIZE - sent + self._unattended

    @property
    def _unattended(self) -> int:
        return self._evidence.seen.unattended if self._is_attended else 0

    def reason_to_stop(self) -> str | None:
        seen = self._evidence.seen
        where = f" to {listed(list(seen.went_to))}" if seen.went_to else ""
        if seen.failed:
            return f"Stopped because they bounced{where}. Fix the consumer, then plan again."
        if seen.expired and self.has_consumer:  # with no consumer, expiry may be a delay's purpose
            return "Stopped because they expire before they are read."
        are_most = not seen.pending and seen.suspected > seen.finished + seen.taken
        if are_most or seen.suspected >= TRIAL_SIZE:
            return "Stopped because they may be failing."
        return None

    def review(self) -> str | None:
        """Called while the job waits. Closes a trial that has passed, or gives a reason to stop."""
        evidence, seen, now = self._evidence, self._evidence.seen, monotonic()
        self._waiting_since = self._waiting_since or now
        self.has_consumer |= seen.waiting < evidence.sent or seen.backlog_moves > 0
        if why := self.reason_to_stop():
            return why
        if self.room(evidence.sent) > 0:
            return None
        tried, pending = evidence.sent - self._unattended, seen.pending - self._unattended
        if not self.has_consumer:
            self.is_open &= now - self._waiting_since < _HIDDEN_CONSUMER_SECONDS
        elif not pending and 2 * (seen.finished + seen.taken) > tried:
            self.is_open = False
        elif evidence.is_quiet_for(self._window):
            quiet = "" if evidence.is_cut_off else f" in {duration(self._window)}"
            return f"Stopped because the trial proved nothing{quiet}. The rest were not touched."
        return None

    def waiting_for(self) -> str | None:
        evidence, seen = self._evidence, self._evidence.seen
        if not self.has_consumer:
            return None
        first = f"the first {evidence.sent}"
        if seen.waiting:
            what = f"for a consumer to reach {first}"
        elif seen.held:
            what = f"for a consumer to finish {first}"
        elif evidence.observer.sees_acknowledgements:
            what = f"for evidence of what became of {first}"
        else:
            what = f"to see whether {first} come back"
        doubt = f" {seen.doubt}" if seen.doubt and evidence.unknown else ""
        return f"Waiting {what}: {evidence.account()}.{doubt}"
