"""The overview: brokers, what needs attention, and every queue."""

from typing import Any

from flask import Blueprint, Response, request, url_for

from dashboard.monitor.history import RECENT_SECONDS
from dashboard.web.context import allow, fleet, services
from dashboard.web.listing import list_queues
from dashboard.web.pages.incidents import attention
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
    # A quarter of an hour would be mostly blank just after a start.
    span = min(RECENT_SECONDS, max(60, -(-(now - monitor.started_at) // 60) * 60))
    return {
        "snapshots": snapshots,
        **attention({None, *(row.queue.id for row in rows)} if words else None),
        "rows": page_rows,
        **pager,
        "span": span,
        "recent": lambda queue: monitor.history(queue).recent(queue.id, span, now),
        "root": url_for("queue.page", queue_id=""),
    }
