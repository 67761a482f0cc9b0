"""Whether a replay's messages are coming back.

Some brokers show only that the source has grown, which new failures make it do too. Those give
themselves away by outnumbering what was sent, and their rate is then allowed for.
"""

import threading
import time

from dashboard.brokers.base import Operation

TRIAL_SIZE = 5
_QUIET_SECONDS = 1.5
_LONGEST_TRIAL_SECONDS = 12
_TOLERATED_SHARE = 0.05  # of arrivals that may be anybody's


class BounceGuard:
    def __init__(self, operation: Operation) -> None:
        self.on_trial = operation.bounced is not None
        self._count = operation.bounced or (lambda: None)
        self._is_vague = operation.bounces_are_arrivals
        self._excused, self._usual_rate, self._trial_ended = 0, 0.0, 0.0

    def try_out(self, sent: int, stopping: threading.Event) -> int:
        """Wait after the first few. Returns how many bounced, or 0 to go on."""
        self.on_trial = False
        started = changed = time.monotonic()
        back = 0
        while (seen := self._count()) is not None and not stopping.wait(0.05):
            now = time.monotonic()
            back, changed = seen, now if seen > back else changed
            if back and not self._is_vague:
                return back
            if back > sent + 2 or now - started > _LONGEST_TRIAL_SECONDS:
                break
            if now - changed >= _QUIET_SECONDS:
                if back >= min(sent, 3):
                    return min(back, sent)
                break
        self._trial_ended = time.monotonic()
        self._excused, self._usual_rate = back, back / max(0.05, self._trial_ended - started)
        return 0

    def bounced(self, sent: int) -> int:
        """After the trial: how many, if they are too many to pass over; otherwise 0."""
        back, least = self._count() or 0, min(sent, TRIAL_SIZE)
        if self._is_vague:
            usual = 2 * self._usual_rate * (time.monotonic() - self._trial_ended + 1)
            back, least = (
                int(back - self._excused - usual),
                max(least, int(sent * _TOLERATED_SHARE)),
            )
        return min(back, sent) if back >= max(1, least) else 0
