"""One clock for Queuedeck and its brokers, which moves in steps."""

import mmap
import pkgutil
import re
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

import dashboard
from dashboard.model.clock import Clock

# Between steps it creeps: timers inside a broker still fire, and a busy machine changes little.
_SLOWDOWN = 20
_SKIPPED, _EPOCH, _PACE = range(3)  # the fields that clock.c reads; times are in nanoseconds
_TIMED = re.compile(r"\.(watch|evidence|jobs)\.|brokers\.(timeline|failure_count)$")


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

    @contextmanager
    def timing_queuedeck(self):
        """Its timers for watching and following up go by this clock. Network timeouts do not."""
        with ExitStack() as stack:
            for _, name, _ in pkgutil.walk_packages(dashboard.__path__, "dashboard."):
                if _TIMED.search(name) and hasattr(module := import_module(name), "monotonic"):
                    stack.enter_context(mock.patch.object(module, "monotonic", self.monotonic))
            yield

    def waiting_on(self, event):
        """A stand-in for `event.wait`, whose timeout is by this clock."""

        def wait(timeout):
            end = self.now() + timeout
            while self.now() < end and not threading.Event.wait(event, 0.005):
                pass
            return event.is_set()

        return wait
