"""One clock for Queuedeck and its brokers, which moves in steps."""

import mmap
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from dashboard.model.clock import Clock

# Between steps it creeps: timers inside a broker still fire, and a busy machine changes little.
_SLOWDOWN = 20
_SKIPPED, _EPOCH, _PACE = range(3)  # the fields that clock.c reads; times are in nanoseconds


class SteppedClock(Clock):
    def __init__(self, folder):
        library, file = folder / "clock.so", folder / "clock"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        file.write_bytes(bytes(24))
        with file.open("r+b") as opened:
            self._shared = memoryview(mmap.mmap(opened.fileno(), 0)).cast("q")
        real = time.monotonic_ns()
        self._shared[_PACE] = _SLOWDOWN
        self._shared[_SKIPPED] = real - real // _SLOWDOWN
        self._shared[_EPOCH] = time.time_ns() - real
        self._environment = {"LD_PRELOAD": str(library), "STEPPED_CLOCK": str(file)}

    def monotonic(self):
        return (time.monotonic_ns() // _SLOWDOWN + self._shared[_SKIPPED]) / 1e9

    def now(self):
        return self.monotonic() + self._shared[_EPOCH] / 1e9

    def step_to(self, moment):
        self._shared[_SKIPPED] += max(0, round((moment - self.now()) * 1e9))

    @contextmanager
    def running(self):
        """At about the usual pace, for what waits on timers: a broker that is starting."""
        stopped = threading.Event()

        def tick():
            while not stopped.wait(0.02):
                self.step_to(self.now() + 0.02)

        ticker = threading.Thread(target=tick)
        ticker.start()
        try:
            yield
        finally:
            stopped.set()
            ticker.join()

    @contextmanager
    def serving(self, server):
        """Runs a broker on this clock."""
        with ExitStack() as stack:
            with mock.patch.dict("os.environ", self._environment), self.running():
                stack.enter_context(server)
            yield server
