"""One thread for each broker, which swaps in a new snapshot after every poll."""

import logging
import threading
import time

from msgspec.structs import replace

from dashboard.brokers.base import Broker
from dashboard.model.clock import Clock, monotonic
from dashboard.model.errors import Unavailable
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Finding, Silence, Snapshot
from dashboard.monitor.assessor import Assessor
from dashboard.monitor.casebook import Casebook
from dashboard.monitor.history import History
from dashboard.store.database import Database
from dashboard.store.history import HistoryStore
from dashboard.store.memory import StoredMemory

log = logging.getLogger(__name__)
_LEAST_PAUSE = 0.2


class Poller(threading.Thread):
    def __init__(
        self, broker: Broker, settings: Settings, database: Database, clock: Clock
    ) -> None:
        super().__init__(name=f"poll {broker.name}", daemon=True)
        self.broker = broker
        self.snapshot = Snapshot(name=broker.name, kind=broker.kind, state="starting")
        self.version = 0
        self._settings, self._clock = settings, clock
        self._store = HistoryStore(database)
        self.history = History(broker.name, self._store, settings.interval)
        memory = StoredMemory(database, broker.name)
        self._casebook = Casebook(memory)
        self._assessor = Assessor(broker.name, settings, memory, self._casebook)
        self._lock = threading.Lock()  # between a poll's conclusions and a person's
        self._woken = threading.Event()
        self._stopping = False

    def run(self) -> None:
        while not self._stopping:
            started = monotonic()
            self._woken.clear()
            try:
                self.poll()
                self.history.save(self._clock.now())
            except Exception as error:
                log.exception("Polling %s failed", self.broker.name)
                self._go_stale(
                    Unavailable("unreachable", f"The poll failed ({type(error).__name__}).")
                )
            took = monotonic() - started
            if self._woken.wait(max(self._settings.interval - took, min(took, 1) / 4)):
                time.sleep(0 if self._stopping else min(_LEAST_PAUSE, self._settings.interval))

    def poll(self) -> Snapshot:
        started = monotonic()
        try:
            reading = self.broker.poll()
        except Unavailable as error:
            return self._go_stale(error)
        now, facts, assessor = self._clock.now(), reading.facts, self._assessor
        self.history.record(reading.queues, now)
        with self._lock:
            assessor.assess(reading, now)
            snapshot = Snapshot(
                name=self.broker.name,
                kind=self.broker.kind,
                state="degraded" if facts.gaps else "ok",
                error=" ".join(facts.gaps) or None,
                polled_at=now,
                judged=now - (assessor.watched_since or now) >= self._settings.stale_after,
                facts=facts,
                queues=reading.queues,
                routes=reading.routes,
                trends=assessor.trends,
            )
            return self._publish(snapshot, now, started)

    def note_change(self, queue_id: str, *, ended: bool) -> None:
        """A job is changing this queue."""
        self._assessor.note_own_change(queue_id, self._clock.now())
        if ended:
            self.broker.refresh(queue_id)
            self._woken.set()

    def has_drained(self, queue_id: str) -> bool:
        return self._assessor.has_drained(queue_id)

    def silence(self, finding: Finding, silence: Silence | None) -> None:
        with self._lock:
            self._casebook.silence(finding, silence)
            self._publish(self.snapshot, self._clock.now())

    def dismiss(self, finding: Finding) -> None:
        with self._lock:
            self._casebook.dismiss(finding, self._clock.now())
            self._publish(self.snapshot, self._clock.now())

    def stop(self) -> None:
        self._stopping = True
        self._woken.set()

    def finish(self) -> None:
        """A poll that hangs is not waited for."""
        if self.is_alive():
            self.join(2)
        self.history.save(self._clock.now() + 60)
        if not self.is_alive():
            self.broker.close()

    def _go_stale(self, error: Unavailable) -> Snapshot:
        now = self._clock.now()
        self.history.note_gap()
        with self._lock:
            self._assessor.lose_sight(error.detail, now)
            stale = replace(
                self.snapshot, state=error.state, error=error.detail, stale=True, judged=False
            )
            return self._publish(stale, now)

    def _publish(self, snapshot: Snapshot, now: float, started: float | None = None) -> Snapshot:
        findings, by_queue = self._casebook.findings(now)
        events = self._casebook.take_events()
        self._store.add_events(events)
        self.snapshot = replace(
            snapshot,
            findings=findings,
            findings_by_queue=by_queue,
            undecided=self._casebook.undecided(),
            poll_ms=round((monotonic() - started) * 1000, 1) if started else snapshot.poll_ms,
        )
        self.version += 1
        return self.snapshot
