"""An incident report in Markdown, for a chat or a post-mortem. It holds no payload."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from dashboard.model.finding import FindingEvent
from dashboard.model.jobs import Job
from dashboard.model.snapshot import Snapshot
from dashboard.model.wording import duration

_MAX_ROWS = 50
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&@#!]")


def incident_report(
    snapshots: Sequence[Snapshot], events: Sequence[FindingEvent], jobs: Sequence[Job], now: float
) -> str:
    findings = [f for snapshot in snapshots for f in snapshot.findings if f.severity != "info"]
    involved = {each.queue for each in findings} | {each.finding.queue for each in events}
    involved |= {job.queue for job in jobs}
    figures = [
        (
            queue.name,
            snapshot.name,
            queue.figures.ready,
            queue.figures.in_flight,
            queue.figures.consumers,
            "stale" if snapshot.stale else "",
        )
        for snapshot in snapshots
        for queue in snapshot.queues.values()
        if queue.id in involved
    ]
    timeline = [(e.at, f"{e.finding.code} {e.change}: {e.finding.subject}") for e in events]
    timeline += [(job.started_at, f"{job.user}: {job.summary}") for job in jobs]
    sections = (
        f"# Incident report, {_time(now)}",
        _table(
            "Findings",
            ("Severity", "Where", "Since", "What", "Next step"),
            (
                (
                    f"{f.severity} (silenced)" if f.silence else f.severity,
                    f.subject,
                    f"{_time(f.since)} ({duration(now - f.since)})",
                    " ".join((f.summary, *f.evidence)),
                    f.next_step,
                )
                for f in findings
            ),
        ),
        _table("Figures", ("Queue", "Broker", "Waiting", "In flight", "Consumers", ""), figures),
        _table(
            "Brokers",
            ("Broker", "State", "Version", "Trouble"),
            ((each.name, each.state, each.facts.version, each.error or "") for each in snapshots),
        ),
        _table(
            "Timeline",
            ("When", "What"),
            ((_time(at), t) for at, t in sorted(timeline)[-_MAX_ROWS:]),
        ),
        _table(
            "Jobs",
            ("Started", "By", "What", "State", "Done", "Outcome"),
            (
                (
                    _time(job.started_at),
                    job.user,
                    job.summary,
                    job.state,
                    f"{job.done:,} of {job.total:,}",
                    f"{job.detail} {job.follow_up.text if job.follow_up else ''}".strip(),
                )
                for job in jobs
            ),
        ),
    )
    return "\n\n".join(sections) + "\n"


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    listed = list(rows)
    if not listed:
        return f"## {title}\n\nNone."
    lines = [heads, ["---"] * len(heads), *(list(map(_cell, row)) for row in listed[:_MAX_ROWS])]
    more = f"\n\nAnd {len(listed) - _MAX_ROWS:,} more." if len(listed) > _MAX_ROWS else ""
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def _cell(value: object) -> str:
    text = "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
