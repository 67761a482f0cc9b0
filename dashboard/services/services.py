"""All that a page or the API may call, put together."""

import logging
import sqlite3
import threading

from msgspec.structs import replace

from dashboard.model.errors import Refused
from dashboard.model.finding import Finding, Silence
from dashboard.model.fleet import Fleet
from dashboard.model.requests import Silencing
from dashboard.model.user import User
from dashboard.model.wording import duration
from dashboard.monitor.alerts import Alerts
from dashboard.services.jobs.registry import Jobs
from dashboard.services.plans import Plans
from dashboard.services.reader import Reader
from dashboard.services.resources import Resources
from dashboard.triage.report import incident_report

log = logging.getLogger(__name__)
_PRUNE_SECONDS = 300


class Services:
    def __init__(self, resources: Resources) -> None:
        self.resources, self.settings, self.clock = resources, resources.settings, resources.clock
        self.monitor, self.activity = resources.monitor, resources.activity
        self.alerts = Alerts(self.settings, self.monitor, resources.database)
        self.reader = Reader(resources)
        self.jobs = Jobs(resources)
        self.plans = Plans(resources, self.jobs)
        self._closed = threading.Event()

    def start(self) -> None:
        self.monitor.start()
        self.alerts.start()
        threading.Thread(target=self._prune, name="prune", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.jobs.shut_down()
        self.resources.scans.cancel_all()
        self.alerts.stop()
        self.monitor.stop()

    def silence(self, user: User, finding_id: str, request: Silencing) -> Finding:
        finding = self._changeable_finding(user, finding_id)
        silence = Silence(until=self.clock.now() + request.seconds, note=request.note, by=user.name)
        self.monitor.poller(finding.broker).silence(finding, silence if request.seconds else None)
        what = f"{finding.code} on {finding.subject}"
        summary = f"Silenced {what} for {duration(request.seconds)}. {request.note}".strip()
        summary = summary if request.seconds else f"Ended the silence of {what}"
        self.resources.record(user, "silence", summary, finding.queue)
        return replace(finding, silence=silence if request.seconds else None)

    def dismiss(self, user: User, finding_id: str) -> Finding:
        finding = self._changeable_finding(user, finding_id)
        if not finding.dismissible:
            raise Refused("not-dismissible", "This finding clears by itself. It can be silenced.")
        self.monitor.poller(finding.broker).dismiss(finding)
        self.resources.record(
            user, "dismiss", f"Dismissed: {finding.subject}. {finding.summary}", finding.queue
        )
        return finding

    def test_alerts(self, user: User) -> dict[str, str | None]:
        user.require("operator")
        self.resources.record(user, "alert-test", "Sent a test notification")
        return self.alerts.send_test()

    def report(self, fleet: Fleet, seconds: float) -> str:
        since = fleet.at - seconds
        events, jobs = self.monitor.events(since), self.activity.jobs_since(since)
        return incident_report(fleet.snapshots, events, jobs, fleet.at)

    def _changeable_finding(self, user: User, finding_id: str) -> Finding:
        user.require_change(self.settings)
        finding = self.monitor.fleet().finding(finding_id)
        user.require_change(self.settings, finding.broker)
        return finding

    def _prune(self) -> None:
        while not self._closed.wait(_PRUNE_SECONDS):
            self.plans.prune()
            try:
                self.resources.trash.prune()
                self.activity.prune(self.clock.now())
            except sqlite3.Error as error:
                log.warning("Old records could not be removed: %s", error)
