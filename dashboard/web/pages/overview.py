"""The overview: brokers, what needs attention, and every queue."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from flask import Blueprint, Response, request, url_for

from dashboard.model.finding import LiveFinding
from dashboard.monitor.history import RECENT_SECONDS
from dashboard.triage.rules import worst_first
from dashboard.web.context import allow, fleet, services
from dashboard.web.listing import list_queues
from dashboard.web.panels import live_page, one_page

pages = Blueprint("overview", __name__)
_PAGE = 100


@pages.get("/")
@allow("viewer")
def page() -> Response:
    return live_page("overview.html", "panels/overview.html", _overview)


def _overview() -> dict[str, Any]:
    monitor, now = services().monitor, fleet().at
    words, snapshots = request.args.get("q", ""), fleet().snapshots
    rows = list_queues(words, request.args.get("sort", "worst"))
    rows = rows if words else [row for row in rows if row.queue.role != "bookkeeping"]
    page_rows, pager = one_page(rows, _PAGE)
    findings = sorted(fleet().findings, key=worst_first)
    if words:
        shown = {None, *(row.queue.id for row in rows)}
        findings = [each for each in findings if each.queue in shown]
    # A quarter of an hour would be mostly blank just after a start.
    span = min(RECENT_SECONDS, max(60, -(-(now - monitor.started_at) // 60) * 60))
    return {
        "snapshots": snapshots,
        "attention": _by_code(_causes(each for each in findings if each.needs_attention)),
        "silenced": [each for each in findings if each.silence],
        "suspected": [each for each in findings if each.severity == "info" and not each.silence],
        "rows": page_rows,
        **pager,
        "span": span,
        "recent": lambda queue: monitor.history(queue).recent(queue.id, span, now),
        "root": url_for("queue.page", queue_id=""),
    }


def _causes(findings: Iterable[LiveFinding]) -> list[LiveFinding]:
    """A backlog that follows from a stuck consumer is the same incident, so is left to its page."""
    listed = list(findings)
    stuck = {(each.queue, each.group) for each in listed if each.code == "consumer-stuck"}
    idle = stuck | {(each.queue, each.group) for each in listed if each.code == "no-consumer"}
    explained = {"no-consumer": stuck, "falling-behind": idle}
    return [each for each in listed if (each.queue, each.group) not in explained.get(each.code, ())]


def _by_code(findings: list[LiveFinding]) -> list[list[LiveFinding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.code].append(finding)
    return list(groups.values())
