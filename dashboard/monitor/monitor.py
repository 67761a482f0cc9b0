"""All the brokers' latest snapshots. Reading from here costs a broker nothing."""

import uuid
from collections.abc import Collection, Sequence
from itertools import chain

from dashboard.brokers import open_broker
from dashboard.brokers.base import Broker
from dashboard.model.clock import Clock
from dashboard.model.errors import NotFound
from dashboard.model.finding import FindingEvent
from dashboard.model.fleet import Fleet
from dashboard.model.past import Gap, Peak
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings
from dashboard.monitor.history import History
from dashboard.monitor.incidents import end_unwatched
from dashboard.monitor.past import fleets, series, snapshots
from dashboard.monitor.poller import Poller
from dashboard.store.database import Database
from dashboard.store.finding_events import FindingEventStore
from dashboard.store.history import forget_other_brokers
from dashboard.store.incidents import IncidentStore
from dashboard.store.memory import StoredMemory


class Monitor:
    def __init__(
        self, brokers: Sequence[Broker], settings: Settings, database: Database, clock: Clock
    ) -> None:
        # A reload replaces these two, since any thread reads them.
        self.pollers = {each.name: Poller(each, settings, database, clock) for each in brokers}
        self.settings = settings
        self.started_at = clock.now()
        self._database, self._clock = database, clock
        self.incident_store = IncidentStore(database)
        self.finding_events = FindingEventStore(database)
        end_unwatched(self.incident_store, self.pollers.keys(), self.started_at)
        forget_other_brokers(database, list(self.pollers))
        self._run = uuid.uuid4().hex[:6]

    def start(self) -> None:
        for poller in self.pollers.values():
            poller.start()

    def stop(self) -> None:
        _finish(self.pollers.values())
        for poller in self.pollers.values():
            if not poller.is_alive():  # a poll that hangs is abandoned
                poller.broker.close()

    def open_brokers(self, settings: Settings) -> dict[str, Broker]:
        """Those that these settings add, or reach in another way. This changes nothing yet."""
        return {
            name: open_broker(name, settings, StoredMemory(self._database, name), self._clock)
            for name in settings.brokers
            if not settings.shares_connection(self.settings, name)
        }

    def reconfigure(self, settings: Settings, opened: dict[str, Broker]) -> list[Poller]:
        """Returns the pollers that it has stopped. Their brokers stay open, for jobs to end on."""
        before = self.pollers
        stopped = [
            p for name, p in before.items() if name in opened or name not in settings.brokers
        ]
        _finish(stopped)
        # Before they leave the fleet, so that receivers can be told how those incidents ended.
        end_unwatched(self.incident_store, settings.brokers.keys(), self._clock.now())
        pollers = {}
        for name in settings.brokers:
            if name in opened:
                pollers[name] = poller = Poller(opened[name], settings, self._database, self._clock)
                if name in before:
                    poller.succeed(before[name])
                poller.start()
            else:
                pollers[name] = before[name]
                pollers[name].reconfigure(settings)
        self.settings, self.pollers, self._run = settings, pollers, uuid.uuid4().hex[:6]
        return stopped

    def is_alive(self) -> bool:
        return all(poller.is_alive() or poller.is_stopping for poller in self.pollers.values())

    def fleet(self) -> Fleet:
        """Every broker as it is now."""
        run, pollers = self._run, self.pollers.values()
        version = f"{run}-{sum(poller.version for poller in pollers)}"
        return Fleet(self._clock.now(), version, tuple(poller.snapshot for poller in pollers))

    def fleet_at(self, at: float) -> Fleet:
        """Every broker as it was. Raises `NoHistory` if nothing was recorded then."""
        return fleets.fleet_at(self.pollers.values(), self.incident_store, at, self._clock.now())

    def known_queue(self, queue_id: str) -> Queue:
        """A queue of now, or without its figures one that only the history still has."""
        pollers = self.pollers.values()
        live = (each.snapshot.queues.get(queue_id) for each in pollers)
        recorded = (snapshots.known_queue(each.history.store, queue_id) for each in pollers)
        if queue := next(filter(None, chain(live, recorded)), None):
            return queue
        raise NotFound("no-such-queue", "No broker has that queue, or had it in the last week.")

    def peaks(self, queue_ids: Collection[str], since: float, until: float) -> dict[str, Peak]:
        """By id, for those of the queues that have figures in the range."""
        now, found = self._clock.now(), {}
        for poller in self.pollers.values():
            found.update(series.peaks(poller.history, queue_ids, since, min(until, now), now))
        return found

    def nearest_seen(self, queue_id: str, at: float) -> tuple[float | None, float | None]:
        """The last time before `at` that has figures of this queue, and the first after it."""
        now = self._clock.now()
        found = (series.nearest_seen(p.history, queue_id, at, now) for p in self.pollers.values())
        return next(filter(any, found), (None, None))

    def gaps(self, broker: str, since: float, until: float) -> list[Gap]:
        return self.poller(broker).history.spans.gaps(since, until)

    def poller(self, broker: str) -> Poller:
        if poller := self.pollers.get(broker):
            return poller
        raise NotFound("no-such-broker", "There is no broker of that name.")

    def note_viewed(self, queue: Queue) -> None:
        if poller := self.pollers.get(queue.broker):
            poller.note_viewed(queue.id)

    def history(self, queue: Queue) -> History:
        return self.poller(queue.broker).history

    def events(self, since: float, queue_id: str | None = None) -> list[FindingEvent]:
        return self.finding_events.since(since, queue_id)


def _finish(pollers: Collection[Poller]) -> None:
    for poller in pollers:
        poller.stop()
    for poller in pollers:
        poller.finish()
