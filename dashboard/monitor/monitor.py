"""All the brokers' latest snapshots. Reading from here costs a broker nothing."""

import uuid
from collections.abc import Sequence

from dashboard.brokers.base import Broker
from dashboard.model.clock import Clock
from dashboard.model.errors import NotFound
from dashboard.model.finding import FindingEvent
from dashboard.model.fleet import Fleet
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings
from dashboard.monitor.history import History
from dashboard.monitor.incidents import end_unwatched
from dashboard.monitor.poller import Poller
from dashboard.store.database import Database
from dashboard.store.finding_events import FindingEventStore
from dashboard.store.incidents import IncidentStore


class Monitor:
    def __init__(
        self, brokers: Sequence[Broker], settings: Settings, database: Database, clock: Clock
    ) -> None:
        self.pollers = {each.name: Poller(each, settings, database, clock) for each in brokers}
        self.started_at = clock.now()
        self._clock = clock
        self.incident_store = IncidentStore(database)
        self.finding_events = FindingEventStore(database)
        end_unwatched(self.incident_store, self.pollers.keys(), self.started_at)
        self._run = uuid.uuid4().hex[:6]

    def start(self) -> None:
        for poller in self.pollers.values():
            poller.start()

    def stop(self) -> None:
        for poller in self.pollers.values():
            poller.stop()
        for poller in self.pollers.values():
            poller.finish()

    def is_alive(self) -> bool:
        return all(poller.is_alive() for poller in self.pollers.values())

    def fleet(self) -> Fleet:
        """Every broker as it is now."""
        pollers = self.pollers.values()
        version = f"{self._run}-{sum(poller.version for poller in pollers)}"
        return Fleet(self._clock.now(), version, tuple(poller.snapshot for poller in pollers))

    def poller(self, broker: str) -> Poller:
        if broker not in self.pollers:
            raise NotFound("no-such-broker", "There is no broker of that name.")
        return self.pollers[broker]

    def history(self, queue: Queue) -> History:
        return self.pollers[queue.broker].history

    def events(self, since: float, queue_id: str | None = None) -> list[FindingEvent]:
        return self.finding_events.since(since, queue_id)
