"""All that a page or the API may call, put together."""

import logging
import sqlite3
import threading

from msgspec.structs import replace

from dashboard.model.clock import Clock
from dashboard.model.errors import Refused
from dashboard.model.fleet import Fleet
from dashboard.model.requests import Silencing
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Finding, Silence
from dashboard.model.user import User
from dashboard.model.wording import duration
from dashboard.monitor.alerts import Alerts
from dashboard.monitor.monitor import Monitor
from dashboard.services.access import Access
from dashboard.services.jobs.registry import Jobs
from dashboard.services.plans import Plans
from dashboard.services.reader import Reader
from dashboard.store.database import Database
from dashboard.triage.report import incident_report

log = logging.getLogger(__name__)
_TIDY_SECONDS = 300


class Services:
    def __init__(
        self, settings: Settings, monitor: Monitor, database: Database, clock: Clock
    ) -> None:
        self.settings, self.monitor, self.database = settings, monitor, database
        self.access = Access(settings, monitor, database, clock)
        self.activity = self.access.activity
        self.alerts = Alerts(settings, monitor, database)
        self.reader = Reader(self.access)
        self.jobs = Jobs(self.access)
        self.plans = Plans(self.access, self.jobs)
        self.clock = clock
        self._closed = threading.Event()

    def start(self) -> None:
        self.monitor.start()
        self.alerts.start()
        threading.Thread(target=self._tidy, name="tidy", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.access.scans.cancel_all()
        self.jobs.shut_down()
        self.alerts.stop()
        self.monitor.stop()

    def silence(self, user: User, finding_id: str, request: Silencing) -> Finding:
        self.access.require_change(user)
        finding = self.monitor.fleet().finding(finding_id)
        self.access.require_change(user, finding.broker)
        silence = Silence(until=self.clock.now() + request.seconds, note=request.note, by=user.name)
        self.monitor.poller(finding.broker).silence(finding, silence if request.seconds else None)
        what = f"{finding.code} on {finding.subject}"
        summary = f"Silenced {what} for {duration(request.seconds)}. {request.note}".strip()
        summary = summary if request.seconds else f"Ended the silence of {what}"
        self.access.record(user, "silence", summary, finding.queue)
        return replace(finding, silence=silence if request.seconds else None)

    def dismiss(self, user: User, finding_id: str) -> Finding:
        self.access.require_change(user)
        finding = self.monitor.fleet().finding(finding_id)
        self.access.require_change(user, finding.broker)
        if not finding.dismissible:
            raise Refused("not-dismissible", "This finding clears by itself. It can be silenced.")
        self.monitor.poller(finding.broker).dismiss(finding)
        self.access.record(
            user, "dismiss", f"Dismissed: {finding.subject}. {finding.summary}", finding.queue
        )
        return finding

    def test_alerts(self, user: User) -> dict[str, str | None]:
        user.require("operator")
        self.access.record(user, "alert-test", "Sent a test notification")
        return self.alerts.send_test()

    def report(self, fleet: Fleet, seconds: float) -> str:
        since = fleet.at - seconds
        events, jobs = self.monitor.events(since), self.activity.jobs_since(since)
        return incident_report(fleet.snapshots, events, jobs, fleet.at)

    def _tidy(self) -> None:
        while not self._closed.wait(_TIDY_SECONDS):
            self.plans.prune()
            try:
                self.access.trash.prune()
                self.activity.prune(self.clock.now())
            except sqlite3.Error as error:
                log.warning("Old records could not be removed: %s", error)
