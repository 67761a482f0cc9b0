"""Keeps all of Queuedeck in step with the clock: its polls, its timers and its other threads."""

import pkgutil
import re
import threading
import time
from contextlib import ExitStack
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import dashboard
from dashboard.model.settings import Settings
from dashboard.monitor import alerts
from dashboard.services.jobs import runner
from tests.diagnoses.worker import STEP
from tests.support.deck import Deck

# These time what they observe. Elsewhere `monotonic` is for network timeouts, which stay real.
_OBSERVERS = re.compile(r"\.(watch|evidence|jobs)\.|brokers\.(timeline|failure_count)$")
_PATIENCE = 1  # real seconds; a job may be waiting for a broker, which needs the next step


class SteppedDeck(Deck):
    """On default settings. It polls when it is told to."""

    def __init__(self, folder, url, clock, **settings):
        self._clock, self.incidents = clock, []
        self._wakes_at = {}  # by thread, for those that sleep by the clock
        self._patches = ExitStack()
        self._use_clock()
        super().__init__(folder, [url], clock=clock, interval=Settings().interval, **settings)
        self._poller = self.services.monitor.poller("main")
        self._poller.stop()
        self._poller.join()

    def poll(self):
        self.catch_up()
        snapshot = self._poller.poll()
        assert not snapshot.stale, snapshot.error
        self.incidents = self.ok("GET", f"/incidents?since={self._clock.now() - 3 * STEP}")

    def catch_up(self):
        """Waits until the threads that notify and run jobs have done what was due by now."""
        now, deadline = self._clock.now(), time.monotonic() + _PATIENCE
        for thread in threading.enumerate():
            is_ours = isinstance(thread, alerts.Receiver | runner.Runner)
            while is_ours and thread.is_alive() and self._wakes_at.get(thread, 0) <= now:
                if isinstance(thread, runner.Runner) and time.monotonic() > deadline:
                    break
                time.sleep(0.001)

    def close(self):
        with self._patches, self._clock.running():
            super().close()

    def _use_clock(self):
        def patch(module, name, value):
            self._patches.enter_context(mock.patch.object(module, name, value))

        def event():
            made = threading.Event()
            made.wait = lambda seconds: self._sleep(seconds, made)
            return made

        for _, name, _ in pkgutil.walk_packages(dashboard.__path__, "dashboard."):
            if _OBSERVERS.search(name) and hasattr(module := import_module(name), "monotonic"):
                patch(module, "monotonic", self._clock.monotonic)
        for module in (alerts, runner):
            patch(module, "threading", SimpleNamespace(**vars(threading) | {"Event": event}))
        patch(runner, "time", SimpleNamespace(sleep=lambda s: self._sleep(s, threading.Event())))

    def _sleep(self, seconds, event):
        thread = threading.current_thread()
        if thread is threading.main_thread():  # it would be waiting for its own next step
            return threading.Event.wait(event, seconds)
        end = self._wakes_at[thread] = self._clock.now() + seconds
        while self._clock.now() < end and not threading.Event.wait(event, 0.002):
            pass
        return event.is_set()
