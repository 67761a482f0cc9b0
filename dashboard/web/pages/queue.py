"""One queue's page."""

from typing import Any

from flask import Blueprint, Response

from dashboard.web.context import allow, fleet, services, user
from dashboard.web.diagram import neighbourhood
from dashboard.web.listing import row_of
from dashboard.web.pages.incidents import attention
from dashboard.web.panels import live_page

pages = Blueprint("queue", __name__)


@pages.get("/q/<queue_id>")
@allow("viewer")
def page(queue_id: str) -> Response:
    row = row_of(queue_id)
    queue, snapshot = row.queue, row.snapshot

    def panel() -> dict[str, Any]:
        return {
            **attention({queue.id}),
            "row": row,
            "queue": queue,
            "snapshot": snapshot,
            "diagram": neighbourhood(snapshot, queue),
            "jobs": services().activity.jobs_since(fleet().at - 86_400, queue.id)[:5],
        }

    may_read = user().may_read(services().settings, queue)
    return live_page("queue.html", "panels/queue.html", panel, queue=queue, may_read=may_read)
