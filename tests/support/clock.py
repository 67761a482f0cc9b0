import time

from dashboard.model.clock import Clock


class SkippingClock(Clock):
    """Runs at the usual pace, from any moment, and can jump ahead."""

    def __init__(self, start=None):
        self._ahead = 0 if start is None else start - time.time()

    def now(self):
        return time.time() + self._ahead

    def skip(self, seconds):
        self._ahead += seconds
