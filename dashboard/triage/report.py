"""An incident report in Markdown, for a chat or a post-mortem. It holds no payload."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

from msgspec import Struct

from dashboard.model.finding import FindingEvent
from dashboard.model.fleet import Fleet
from dashboard.model.incident import Incident, IncidentEvent
from dashboard.model.jobs import Act, Job
from dashboard.model.past import Gap, Peak
from dashboard.model.queue import Queue
from dashboard.model.times import in_utc
from dashboard.model.wording import duration

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&@#!]")
# An incident's own timeline has these, with more to say.
_ACTS_ON_INCIDENTS = ("take", "note")


class Report(Struct, frozen=True):
    title: str
    since: float
    until: float
    fleet: Fleet  # as it is now
    incidents: Sequence[Incident]  # oldest first
    timelines: Mapping[str, Sequence[IncidentEvent]]  # by incident
    changes: Sequence[FindingEvent]
    records: Sequence[Job | Act]
    peaks: Sequence[tuple[Queue, Peak]]  # of the queues that the incidents and jobs are about
    gaps: Mapping[str, Sequence[Gap]]  # by broker


def as_markdown(report: Report) -> str:
    jobs = [each for each in report.records if isinstance(each, Job)]
    sections = (
        f"# {_cell(report.title)}",
        f"From {in_utc(report.since)} to {in_utc(report.until)}.",
        _table(
            "Incidents",
            ("Opened", "Where", "Cause", "Severity", "Messages", "What", "Ending", "On it"),
            (_incident_row(each, report.fleet.at) for each in report.incidents),
        ),
        _table("Timeline", ("When", "Where", "Who", "What"), _timeline(report)),
        _table(
            "Jobs",
            ("Started", "By", "What", "State", "Done", "Outcome"),
            map(_job_row, jobs),
        ),
        _table(
            "Figures",
            (
                "Queue",
                "Broker",
                "Most waiting",
                "When",
                "Most in flight",
                "Waiting now",
                "In flight now",
            ),
            _figures(report),
        ),
        _table(
            "Not watched",
            ("Broker", "From", "To", "Why"),
            (
                (name, in_utc(g.since), in_utc(g.until), g.reason)
                for name, gaps in report.gaps.items()
                for g in gaps
            ),
        ),
        _table(
            "Brokers now",
            ("Broker", "State", "Version", "Trouble"),
            ((s.name, s.state, s.facts.version, s.error or "") for s in report.fleet.snapshots),
        ),
    )
    return "\n\n".join(sections) + "\n"


def _incident_row(incident: Incident, now: float) -> Sequence[object]:
    lasted = duration((incident.ended_at or now) - incident.opened_at)
    ending = f"Open for {lasted}. {incident.recovering or incident.next_step}"
    if incident.ending:
        ending = f"{incident.ending} after {lasted}. {incident.outcome}"
    return (
        in_utc(incident.opened_at),
        f"{incident.subject} ({incident.broker})" if incident.queue else incident.subject,
        incident.cause,
        f"{incident.severity} (silenced)" if incident.silence else incident.severity,
        incident.count,
        " ".join((incident.summary, *incident.evidence)),
        ending,
        incident.owner or "",
    )


def _job_row(job: Job) -> Sequence[object]:
    reasons = [f"{count:,} skipped: {why}" for why, count in job.skipped_because.items()]
    outcome = " ".join([job.detail, *reasons, job.follow_up.text if job.follow_up else ""])
    done = f"{job.done:,} of {job.total:,}"
    return in_utc(job.started_at), job.user, job.summary, job.state, done, outcome


def _timeline(report: Report) -> Iterator[Sequence[object]]:
    """An incident's whole story is told, also where it reaches outside the range."""
    rows: list[tuple[float, str, str, str]] = []
    for incident in report.incidents:
        for event in report.timelines[incident.id]:
            text = f"{event.heading(incident)} {event.text}"
            rows.append((event.at, incident.subject, event.by or "", text))
    told = {finding.id for incident in report.incidents for finding in incident.findings}
    rows += [
        (e.at, e.finding.subject, "", f"{e.finding.code} {e.change}: {e.finding.subject}")
        for e in report.changes
        if e.change == "cleared" or e.finding.id not in told
    ]
    on_incidents = {job_id for incident in report.incidents for job_id in incident.jobs}
    rows += [
        (
            each.started_at,
            each.address.name if isinstance(each, Job) else "",
            each.user,
            each.summary,
        )
        for each in report.records
        if each.id not in on_incidents and each.action not in _ACTS_ON_INCIDENTS
    ]
    rows.sort(key=itemgetter(0))
    return ((in_utc(at), *rest) for at, *rest in rows)


def _figures(report: Report) -> Iterator[Sequence[object]]:
    for queue, peak in report.peaks:
        snapshot = report.fleet.snapshot(queue.broker)
        now = None if snapshot.stale else snapshot.queues.get(queue.id)
        when = in_utc(peak.waiting_at) if peak.waiting and peak.waiting_at else ""
        counts = (now.figures.ready, now.figures.in_flight) if now else (None, None)
        yield queue.name, queue.broker, peak.waiting, when, peak.in_flight, *counts


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    listed = list(rows)
    if not listed:
        return f"## {title}\n\nNone."
    lines = [heads, ["---"] * len(heads), *(list(map(_cell, row)) for row in listed)]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    text = "–" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
