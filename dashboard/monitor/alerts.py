"""Notifications when findings open and clear.

Each receiver has a thread that compares what is open with what has been sent to that receiver. So
a burst is one message, a restart repeats nothing, and a failed delivery is tried again.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from urllib.parse import unquote

import msgspec

from dashboard.model.errors import StartupError
from dashboard.model.finding import SEVERITY_RANK, LiveFinding, Severity
from dashboard.model.names import stable_id
from dashboard.model.settings import Settings
from dashboard.monitor.monitor import Monitor
from dashboard.store.database import Database
from dashboard.store.memory import StoredMemory

log = logging.getLogger(__name__)
_LISTED = 20
_MAX_PAUSE = 60


class Notice(msgspec.Struct, frozen=True):
    id: str
    code: str
    severity: Severity
    broker: str
    subject: str
    summary: str
    next_step: str
    since: float
    url: str


class Notification(msgspec.Struct, frozen=True):
    title: str
    text: str
    opened: Sequence[Notice] = ()
    cleared: Sequence[Notice] = ()


Send = Callable[[Notification], str | None]  # returns why it failed


class Alerts:
    def __init__(self, settings: Settings, monitor: Monitor, database: Database) -> None:
        sends = [(url, _webhook(url)) for url in settings.alerts.webhooks]
        sends += [(url, _apprise(url)) for url in settings.alerts.apprise]
        memory = StoredMemory(database, owner="")  # these belong to no broker
        self._address = settings.address
        self.receivers = [
            Receiver(number, url, send, settings, monitor, memory)
            for number, (url, send) in enumerate(sends, 1)
        ]

    def start(self) -> None:
        for receiver in self.receivers:
            receiver.start()

    def stop(self) -> None:
        for receiver in self.receivers:
            receiver.stopping.set()
        for receiver in filter(Receiver.is_alive, self.receivers):
            receiver.join(2)

    def send_test(self) -> dict[str, str | None]:
        """Why it failed, or None, for each receiver."""
        test = Notification("Queuedeck: test", f"This is a test from {self._address}/")
        return {receiver.label: receiver.deliver(test) for receiver in self.receivers}


class Receiver(threading.Thread):
    def __init__(
        self,
        number: int,
        url: str,
        send: Send,
        settings: Settings,
        monitor: Monitor,
        memory: StoredMemory,
    ) -> None:
        super().__init__(name=f"alerts {number}", daemon=True)
        self.label = f"Receiver {number} ({url.partition(':')[0]})"  # a URL is often a secret
        self.trouble: str | None = None
        self.stopping = threading.Event()
        self._send, self._settings, self._monitor = send, settings, monitor
        self._memory, self._address = memory, settings.address
        self._topic = f"told/{stable_id(url)}"
        self._sent = memory.load_structs(self._topic, Notice)  # announced, and not yet cleared
        self._unsent: dict[str, Notice] = {}

    def run(self) -> None:
        pause = 0.0
        while not self.stopping.wait(pause or min(self._settings.interval, 2)):
            try:
                if any(self._changes()) and not self.stopping.wait(self._settings.alerts.gather):
                    self._notify(*self._changes())
                    pause = min(2 * pause or 1, _MAX_PAUSE) if self.trouble else 0
            except Exception:
                log.exception("Queuedeck itself failed while notifying %s", self.label)

    def deliver(self, notification: Notification) -> str | None:
        self.trouble = self._send(notification)
        if self.trouble:
            log.warning("%s: %s", self.label, self.trouble)
        return self.trouble

    def _changes(self) -> tuple[list[Notice], list[Notice]]:
        """What has opened and what has cleared, since the last delivery that succeeded."""
        least = SEVERITY_RANK[self._settings.alerts.severity]
        snapshots = {each.name: each for each in self._monitor.fleet().snapshots}
        still_open: set[str] = set()
        for snapshot in snapshots.values():
            still_open |= snapshot.unconfirmed
            for finding in snapshot.findings:
                if finding.severity != "info":
                    still_open.add(finding.id)
                    wanted = SEVERITY_RANK[finding.severity] >= least and not finding.silence
                    if wanted and finding.id not in self._sent:
                        self._unsent[finding.id] = self._notice(finding)
        cleared = [
            notice
            for notice in (*self._sent.values(), *self._unsent.values())
            if notice.id not in still_open
            and (notice.broker not in snapshots or snapshots[notice.broker].state != "starting")
        ]
        return list(self._unsent.values()), cleared

    def _notify(self, opened: list[Notice], cleared: list[Notice]) -> None:
        if not (opened or cleared) or self.deliver(_compose(opened, cleared)):
            return
        changes: dict[str, Notice | None] = {each.id: each for each in opened}
        changes |= dict.fromkeys(each.id for each in cleared)
        self._sent = {i: each for i, each in (self._sent | changes).items() if each}
        self._unsent = {}
        self._memory.save_structs(self._topic, changes)

    def _notice(self, finding: LiveFinding) -> Notice:
        link = f"{self._address}/q/{finding.queue}" if finding.queue else f"{self._address}/"
        shared = {
            name: getattr(finding, name) for name in Notice.__struct_fields__ if name != "url"
        }
        return Notice(**shared, url=link)


def _compose(opened: list[Notice], cleared: list[Notice]) -> Notification:
    lines = [f"{n.severity.upper()} {n.subject}: {n.summary} {n.url}" for n in opened]
    lines += [f"Cleared: {n.code} on {n.subject} {n.url}" for n in cleared]
    counts = [
        f"{len(each):,} {word}" for each, word in ((opened, "opened"), (cleared, "cleared")) if each
    ]
    title = f"Queuedeck: {', '.join(counts)}"
    if len(lines) == 1:
        (only,) = opened or cleared
        title = f"Queuedeck: {only.code} {'on' if opened else 'cleared on'} {only.subject}"
    more = [f"And {len(lines) - _LISTED:,} more."] if len(lines) > _LISTED else []
    # Chat services read <…> in plain text as a mention or a link.
    plain = str.maketrans("<>", "‹›")
    text = "\n".join(lines[:_LISTED] + more)
    return Notification(title.translate(plain), text.translate(plain), opened, cleared)


def _webhook(url: str) -> Send:
    import urllib3

    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host:
        raise StartupError("One of alerts.webhooks is not a valid http:// or https:// URL.")
    login = parts.auth and unquote(parts.auth)
    headers = urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
    headers["Content-Type"] = "application/json"

    def send(notification: Notification) -> str | None:
        try:
            with urllib3.PoolManager(timeout=10, retries=False) as http:
                body = msgspec.json.encode(notification)
                status = http.request(
                    "POST", url, body=body, headers=headers, redirect=False
                ).status
        except urllib3.exceptions.HTTPError as error:
            return f"could not be reached ({type(error).__name__})"
        return None if status < 300 else f"answered with status {status}"

    return send


def _apprise(url: str) -> Send:
    try:
        import apprise
    except ImportError:
        raise StartupError("alerts.apprise needs the extra: install queuedeck[apprise].") from None
    logging.getLogger("apprise").disabled = True  # its messages can hold the URL's secrets
    services = apprise.Apprise()
    if not services.add(url):
        raise StartupError("One of alerts.apprise is not a URL that Apprise knows.")

    def send(notification: Notification) -> str | None:
        kind = apprise.NotifyType.FAILURE if notification.opened else apprise.NotifyType.SUCCESS
        sent = services.notify(
            notification.text, notification.title, kind, body_format=apprise.NotifyFormat.TEXT
        )
        return None if sent else "did not accept the notification"

    return send
