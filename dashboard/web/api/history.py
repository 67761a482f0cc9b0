"""One queue's figures over a range of time."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from dashboard.model.errors import BadRequest
from dashboard.model.past import KEPT, STEP, Gap, NoHistory
from dashboard.model.requests import Request
from dashboard.model.snapshot import Series
from dashboard.model.times import in_utc
from dashboard.monitor.past.series import series
from dashboard.web.api.routing import endpoint
from dashboard.web.context import fleet, services

_MOST_MARKS = 200
Moment = Annotated[float, Meta(ge=0, le=1e11, description="Seconds since the epoch.")]


class Range(Request, frozen=True):
    seconds: Annotated[int, Meta(ge=10, le=KEPT)] = 3600
    since: Moment | None = None
    until: Moment | None = None
    group: str | None = None


class Mark(Struct):
    at: float
    kind: str  # job, or a finding's severity, or cleared
    text: str


class HistoryView(Struct):
    series: Series
    marks: list[Mark]
    gaps: list[Gap]


@endpoint("GET", "/queues/<queue_id>/history", "viewer")
def history(queue_id: str, query: Range) -> HistoryView:
    """Its peak figures, or a `group`'s, with null for a gap, and marks for findings and jobs.

    The range ends at `until`, or now. It begins at `since`, or `seconds` before its end.
    """
    monitor, now = services().monitor, fleet().at
    queue = monitor.known_queue(queue_id)
    since, until = _bounds(query, now)
    return HistoryView(
        series(monitor.history(queue), queue_id, since, until, now, query.group),
        _marks(queue_id, since, query.until or math.inf),
        monitor.gaps(queue.broker, since, until),
    )


def _bounds(query: Range, now: float) -> tuple[float, float]:
    until = now if query.until is None else min(query.until, now)
    since = until - query.seconds if query.since is None else query.since
    if query.until is not None and since > query.until:
        raise BadRequest("bad-request", "`since` must not be later than `until`.")
    if since > now + STEP:
        raise NoHistory("in-the-future", f"{in_utc(since)} is in the future.")
    if until < now - KEPT:
        detail = f"{in_utc(until)} is outside the history. Seven days are kept."
        raise NoHistory("outside-history", detail)
    return min(max(since, now - KEPT), until), until


def _marks(queue_id: str, since: float, until: float) -> list[Mark]:
    events = services().monitor.finding_events.since(since, queue_id, _MOST_MARKS, until)
    marks = [
        Mark(
            e.at,
            e.finding.severity if e.change == "opened" else "cleared",
            f"{e.finding.code} {e.change}",
        )
        for e in events
    ]
    jobs = services().activity.jobs_since(since, queue_id, until)
    return marks + [Mark(job.started_at, "job", f"{job.user}: {job.summary}") for job in jobs]
