"""The only place that reads the time."""

import time

# For timeouts and for timing real work, which a test's clock could not hurry.
monotonic = time.monotonic


class Clock:
    """Passed to all that needs the time of day, so that a test can skip ahead."""

    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()
