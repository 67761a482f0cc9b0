"""The scripted consumer, which is the same on every kind of queue."""

import random
import threading
import time
from collections import Counter
from contextlib import closing

from tests.truth.ledger import BAD, WAITING, is_ours
from tests.truth.scenario import BACKLOG, TRIAL

SECONDS = {"slow": 0.3, "rejects-late": 2.0}
FINISHED_BEFORE_DYING = 2


class Consumer:
    """Its workers each have an inbox, which can `take`, `wait`, `finish`, `fail` and `close`."""

    def __init__(self, scenario, ledger, stopping):
        self.scenario, self.ledger, self.stopping = scenario, ledger, stopping
        self.may_start = threading.Event()
        self._lock = threading.Lock()
        self._attempts = Counter()
        self._turns = {}
        self._dead = False
        share = max(1, scenario.count // 3)
        self._bad = set(random.Random(scenario.seed).sample(range(scenario.count), share))

    def work(self, open_inbox, name):
        with closing(open_inbox(name)) as inbox:
            while not (self.stopping.is_set() or self._dead):
                if not self.may_start.wait(0.1):
                    continue
                began = time.monotonic()
                taken = inbox.take()
                planned = self._handle(inbox, *taken) if taken else 0
                if planned is not None:
                    stall = time.monotonic() - began - planned
                    self.ledger.longest_stall = max(self.ledger.longest_stall, stall)

    def _handle(self, inbox, number, receipt):
        """Returns the seconds that it was meant to take, or None if it was never to end."""
        outcome, seconds = self._decide(number)
        if outcome == "dies":
            self._dead = True
            return None
        if outcome == "hangs":
            while not self.stopping.is_set():
                inbox.wait(0.2)
            return None
        inbox.wait(seconds)
        self.ledger.write(number, outcome)
        (inbox.finish if outcome == "finished" else inbox.fail)(number, receipt)
        return seconds

    def _decide(self, number):
        scenario = self.scenario
        with self._lock:
            self._attempts[number] += 1
            attempt = self._attempts[number]
            turn = self._turns.setdefault(number, len(self._turns)) if is_ours(number) else None
        if number >= BAD:  # In a retry loop these pass at last, so that they do not pile up.
            passes = scenario.failures == "retry" and attempt > 2
            return "finished" if passes else "failed", 0.01
        if number >= WAITING:  # The backlog keeps moving for longer than a window.
            return "finished", 1.3 * scenario.window * scenario.workers / BACKLOG
        if turn is None:
            return "finished", 0.1 if scenario.consumer == "slow" else 0.01
        # A pause before each further attempt keeps a retry loop from spinning.
        return self._outcome(number, turn), SECONDS.get(scenario.consumer, 0.05 * (attempt > 1))

    def _outcome(self, number, turn):
        match self.scenario.consumer:
            case "rejects" | "rejects-late":
                return "failed"
            case "fails-share" if number in self._bad:
                return "failed"
            case "fails-after-trial" if turn >= TRIAL:
                return "failed"
            case "hangs":
                return "hangs"
            case "dies" if turn >= FINISHED_BEFORE_DYING:
                return "dies"
        return "finished"
