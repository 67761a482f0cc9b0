"""`queuedeck check`: the findings once, for a terminal, cron or a deploy gate."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec

from dashboard.app import open_monitor
from dashboard.model.clock import Clock, monotonic
from dashboard.model.settings import Settings
from dashboard.model.snapshot import Snapshot
from dashboard.model.wording import counted
from dashboard.monitor.poller import Poller
from dashboard.store.database import Database
from dashboard.triage.rules import NEED_WATCHING, worst_first

EXIT_CODES = {"ok": 0, "warning": 1, "critical": 2, "unreadable": 3}
_FIRST_READING_SECONDS = 120


def check(settings: Settings, watch: float, as_json: bool) -> tuple[str, int]:
    """What to print, and the exit status."""
    with closing(Database()) as database:
        monitor = open_monitor(settings, database, Clock())
        with ThreadPoolExecutor(len(settings.brokers)) as pool:
            snapshots = list(
                pool.map(lambda p: _watch(p, settings, watch), monitor.pollers.values())
            )
        monitor.stop()
        findings = [each.worded for each in sorted(monitor.fleet().findings, key=worst_first)]
    severities = {finding.severity for finding in findings}
    status = next((each for each in ("critical", "warning") if each in severities), "ok")
    if any(map(_is_unreadable, snapshots)):
        status = "unreadable"
    needed = max([settings.stale_after, *(rule.stale_after or 0 for rule in settings.queues)])
    unjudged = NEED_WATCHING if watch < needed else ()
    if as_json:
        brokers = [
            {
                "name": each.name,
                "state": each.state,
                "error": each.error,
                "queues": len(each.queues),
            }
            for each in snapshots
        ]
        result = {"status": status, "brokers": brokers, "findings": findings}
        return msgspec.json.encode(result | {"needs_watch": unjudged}).decode(), EXIT_CODES[status]
    rows = [(each.severity.upper(), each.code, each.subject, each.summary) for each in findings]
    lines = [*map(_broker_line, snapshots), "", *(_table(rows) or ["No findings."])]
    if unjudged:
        lines += ["", f"These need --watch {needed:g} for a full verdict: {', '.join(unjudged)}."]
    return "\n".join(lines), EXIT_CODES[status]


def _watch(poller: Poller, settings: Settings, watch: float) -> Snapshot:
    deadline = monotonic() + _FIRST_READING_SECONDS
    snapshot = poller.poll()
    while not snapshot.stale and not _is_fully_read(snapshot) and monotonic() < deadline:
        snapshot = poller.poll()
    # A poll or two more, since a finding needs its whole window after the first sight of it.
    end = monotonic() + watch + (min(settings.interval, watch) if watch else 0)
    while (left := end - monotonic()) > 0 and snapshot.polled_at:
        if snapshot.state == "internal-error":
            break  # a later poll that succeeded would hide it
        time.sleep(min(left, settings.interval, max(0.2, settings.stale_after / 12)))
        snapshot = poller.poll()
    return snapshot


def _is_fully_read(snapshot: Snapshot) -> bool:
    return snapshot.facts.discovered == 1 and all(
        q.figures.ready_exact for q in snapshot.queues.values()
    )


def _is_unreadable(snapshot: Snapshot) -> bool:
    unseen = snapshot.state == "degraded" and all(q.error for q in snapshot.queues.values())
    return snapshot.stale or unseen or snapshot.facts.discovered < 1


def _broker_line(snapshot: Snapshot) -> str:
    queues = "" if snapshot.stale else f", {counted(len(snapshot.queues), 'queue')}"
    return f"{snapshot.name}: {snapshot.state}{queues}. {snapshot.error or ''}".strip()


def _table(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
