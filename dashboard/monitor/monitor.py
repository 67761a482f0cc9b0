"""All the brokers' latest snapshots. Reading from here costs a broker nothing."""

import time
import uuid
from collections.abc import Sequence

from dashboard.brokers.base import Broker
from dashboard.model.errors import NotFound
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Finding, FindingEvent, Series, Snapshot
from dashboard.monitor.poller import Poller
from dashboard.store.database import Database
from dashboard.store.history import HistoryStore


class Monitor:
    def __init__(self, brokers: Sequence[Broker], settings: Settings, database: Database) -> None:
        self.pollers = {broker.name: Poller(broker, settings, database) for broker in brokers}
        self.started_at = time.time()
        self._store = HistoryStore(database)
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

    @property
    def version(self) -> str:
        """Changes whenever any snapshot does."""
        return f"{self._run}-{sum(poller.version for poller in self.pollers.values())}"

    def snapshots(self) -> list[Snapshot]:
        return [poller.snapshot for poller in self.pollers.values()]

    def poller(self, broker: str) -> Poller:
        if broker not in self.pollers:
            raise NotFound("no-such-broker", "There is no broker of that name.")
        return self.pollers[broker]

    def find(self, queue_id: str) -> tuple[Queue, Snapshot]:
        for snapshot in self.snapshots():
            if queue := snapshot.queues.get(queue_id):
                return queue, snapshot
        raise NotFound("no-such-queue", "No broker has that queue. It may have been deleted.")

    def finding(self, finding_id: str) -> Finding:
        for snapshot in self.snapshots():
            if found := next((each for each in snapshot.findings if each.id == finding_id), None):
                return found
        raise NotFound("no-such-finding", "That finding has cleared.")

    def series(self, queue: Queue, seconds: float) -> Series:
        return self.pollers[queue.broker].history.series(queue.id, seconds, time.time())

    def events(self, since: float, queue_id: str | None = None) -> list[FindingEvent]:
        return self._store.events(since, queue_id)
