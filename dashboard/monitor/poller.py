"""One thread for each broker, which swaps in a new snapshot after every poll."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from dashboard.brokers.base import Broker
from dashboard.model.clock import Clock, monotonic
from dashboard.model.errors import Refused, Unavailable
from dashboard.model.finding import Finding, Silence, Symptom
from dashboard.model.jobs import Job
from dashboard.model.reading import BrokerState
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Snapshot, Trend
from dashboard.monitor.evaluator import Evaluator
from dashboard.monitor.findings import FindingTracker
from dashboard.monitor.history import History
from dashboard.monitor.incidents import IncidentTracker
from dashboard.monitor.past.snapshots import last_snapshot
from dashboard.store.database import Database
from dashboard.store.finding_events import FindingEventStore
from dashboard.store.history import HistoryStore
from dashboard.store.incidents import IncidentStore
from dashboard.store.memory import StoredMemory
from dashboard.triage.rules.broker import InternalError, Unreachable

log = logging.getLogger(__name__)
_LEAST_PAUSE = 0.2


class Poller(threading.Thread):
    def __init__(
        self, broker: Broker, settings: Settings, database: Database, clock: Clock
    ) -> None:
        super().__init__(name=f"poll {broker.name}", daemon=True)
        self.broker = broker
        self.snapshot = Snapshot(name=broker.name, kind=broker.kind, state="starting")
        self.version = self.polls = 0
        self._settings, self._database, self._clock = settings, database, clock
        self.history = self._open_history()
        memory = StoredMemory(database, broker.name)
        self._findings = FindingTracker(memory)
        self._events = FindingEventStore(database)
        self._incidents = IncidentTracker(
            broker.name, settings, self._findings, IncidentStore(database)
        )
        self._evaluator = Evaluator(
            broker.name, settings, memory, self._findings, self._incidents.hindsight
        )
        self._lock = threading.Lock()  # findings are changed by polls and by web requests
        self._woken = threading.Event()
        self.is_stopping = self._is_finished = False
        self._deferred: frozenset[str] = frozenset()
        self._successor: Poller | None = None
        self._earlier: Snapshot | None = None  # the last run's, until this one has its own

    def run(self) -> None:
        self._recall_backlogs()
        while not self.is_stopping:
            started = monotonic()
            self._woken.clear()
            self.poll()
            if not self._is_finished:
                self._save_history()
            self.polls += 1
            took = monotonic() - started
            # Even a poll that overran is followed by a rest, as is one that a job hurries.
            if self._woken.wait(max(self._settings.interval - took, min(took, 1) / 4)):
                time.sleep(0 if self.is_stopping else min(_LEAST_PAUSE, self._settings.interval))

    def poll(self) -> Snapshot:
        try:
            if self.history.store.is_outdated:
                with self._lock:
                    self.history = self._open_history()
                    self._incidents.reconcile(self._clock.now())
            return self._read_and_judge()
        except Refused as error:
            state = error.state if isinstance(error, Unavailable) else "unreachable"
            return self._go_stale(state, Unreachable(error.detail))
        except Exception as error:
            log.exception("Queuedeck itself failed while polling %s", self.broker.name)
            # Only its type is shown, because its text could hold a password or a payload.
            return self._go_stale("internal-error", InternalError(type(error).__name__))

    def _read_and_judge(self) -> Snapshot:
        started = monotonic()
        reading = self.broker.poll()
        now, facts, evaluator = self._clock.now(), reading.facts, self._evaluator
        lacks = (*facts.gaps, *(["Part of its cluster is down."] if reading.hazards.outage else []))
        with self._lock:
            if self._is_finished:  # it was given up on, and another may have its broker now
                return self.snapshot
            evaluator.evaluate(reading, now)
            self._incidents.update(reading, now)
            for queue_id in (*evaluator.wanted, *self._incidents.wanted):
                self.broker.refresh(queue_id)
            self._deferred = reading.deferred
            snapshot = Snapshot(
                name=self.broker.name,
                kind=self.broker.kind,
                state="degraded" if lacks else "ok",
                error=" ".join(lacks) or None,
                polled_at=now,
                judged=now - (evaluator.watched_since or now) >= self._settings.stale_after,
                facts=facts,
                queues=reading.queues,
                routes=reading.routes,
                trends=evaluator.trends,
            )
            self.history.record(snapshot, now)
            return self._publish(snapshot, now, started)

    def note_change(self, queue_id: str, *, ended: bool) -> None:
        """A job is changing this queue. Once it has ended, the next poll comes at once."""
        if self._successor:
            self._successor.note_change(queue_id, ended=ended)
        self._evaluator.note_own_change(queue_id, self._clock.now())
        if ended:
            self.broker.refresh(queue_id)
            self._woken.set()

    def note_viewed(self, queue_id: str) -> None:
        """Someone is looking at this queue's details, so they should not be deferred for long."""
        if queue_id in self._deferred:
            self.broker.refresh(queue_id)

    def has_drained(self, queue_id: str) -> bool:
        return self._evaluator.has_drained(queue_id)

    def silence(self, finding: Finding, silence: Silence | None) -> None:
        with self._lock:
            self._findings.silence(finding.queue, [finding.id], silence)
            self._publish(self.snapshot, self._clock.now())

    def note_job(self, job: Job) -> None:
        if not self._incidents.has_open(job.queue):
            return  # without waiting for the lock, which a poll holds while it judges
        with self._lock:
            self._incidents.note_job(job, self._clock.now())
            self._evaluator.judge_soon(job.queue)

    @contextmanager
    def changing_incidents(self) -> Iterator[tuple[IncidentTracker, float]]:
        """Lends the incidents between two polls, with the time. Pages see the change at once."""
        with self._lock:
            if self._is_finished:
                raise Refused("settings-changed", "The settings are being reloaded. Try again.")
            now = self._clock.now()
            yield self._incidents, now
            self._publish(self.snapshot, now)

    def reconfigure(self, settings: Settings) -> None:
        """Windows and incidents go on. The next poll comes at once."""
        self.broker.reconfigure(settings)
        with self._lock:
            self._settings = settings
            self._evaluator.reconfigure(settings, self._clock.now())
            self._incidents.reconfigure(settings)
            self._publish(self.snapshot, self._clock.now())
        self._woken.set()

    def succeed(self, earlier: "Poller") -> None:
        """Shows what that one last saw until the first poll, and takes its jobs' news."""
        self.snapshot = replace(earlier.snapshot, state="starting", stale=True, judged=False)
        earlier._successor = self

    def stop(self) -> None:
        self.is_stopping = True
        self._woken.set()

    def finish(self) -> None:
        """Save the step in progress. Whatever a poll that hangs may yet bring is dropped."""
        if self.is_alive():
            self.join(2)
        with self._lock:
            self._is_finished = True
            self._save_history(is_last=True)
            self._incidents.save(math.inf, self._clock.now())

    def _open_history(self) -> History:
        return History(HistoryStore(self._database, self.broker.name), self._settings.interval)

    def _save_history(self, *, is_last: bool = False) -> None:
        try:
            self.history.save(is_last)
        except Exception:
            log.exception("The history of %s could not be saved", self.broker.name)

    def _go_stale(self, state: BrokerState, failure: Symptom) -> Snapshot:
        now = self._clock.now()
        last = self._last_snapshot()
        with self._lock:
            if self._is_finished:
                return self.snapshot
            self._evaluator.note_failed_poll(failure, now)
            self._incidents.update(None, now)
            error = failure.describe().summary
            self.history.note_failure(state, error, now)
            stale = replace(last, state=state, error=error, stale=True, judged=False)
            return self._publish(stale, now)

    def _recall_backlogs(self) -> None:
        """So that a broker which lost its data while we were not running is still found out."""
        last, now, interval = self._last_snapshot(), self._clock.now(), self._settings.interval
        if not (read_at := last.polled_at):
            return
        # For how long consumers may have gone on working after that reading.
        gaps = self.history.spans.gaps(read_at, now)
        has_died = bool(gaps) and gaps[0].reason == "unreachable"
        unseen = 2 * interval if has_died else now - read_at + interval
        if unseen <= self._settings.stale_after:
            backlogs = []
            for queue in last.queues.values():
                pace = last.trends.get(queue.id, Trend()).out_rate or 0
                backlogs.append((queue, (queue.figures.ready or 0) - math.ceil(2 * pace * unseen)))
            self.broker.recall(backlogs)

    def _last_snapshot(self) -> Snapshot:
        """If the first poll of this run has failed, that is an earlier run's."""
        if self.snapshot.state != "starting":
            return self.snapshot
        self._earlier = self._earlier or self._read_earlier_snapshot()
        return self._earlier

    def _read_earlier_snapshot(self) -> Snapshot:
        try:
            last = last_snapshot(self.history.store, self.snapshot)
        except Exception:
            log.exception("The last figures of %s could not be read", self.broker.name)
            return self.snapshot
        watches = self._settings.brokers[self.broker.name].watches
        return replace(
            last, queues={i: q for i, q in last.queues.items() if watches(q.key or q.name)}
        )

    def _publish(self, snapshot: Snapshot, now: float, started: float | None = None) -> Snapshot:
        self._events.add(self._findings.take_events())
        self.snapshot = replace(
            snapshot,
            findings_by_queue=dict(self._findings.by_queue),
            incidents=self._incidents.current(now),
            unconfirmed=self._findings.unconfirmed(),
            poll_ms=round((monotonic() - started) * 1000, 1) if started else snapshot.poll_ms,
        )
        self.version += 1
        self._earlier = None
        return self.snapshot
