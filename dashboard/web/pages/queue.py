"""One queue's page."""

import time
from typing import Any

from flask import Blueprint, Response

from dashboard.web.context import allow, desk, user
from dashboard.web.diagram import neighbourhood
from dashboard.web.listing import Row
from dashboard.web.panels import live_page

pages = Blueprint("queue", __name__)


@pages.get("/q/<queue_id>")
@allow("viewer")
def page(queue_id: str) -> Response:
    queue, snapshot = desk().monitor.find(queue_id)

    def panel() -> dict[str, Any]:
        return {
            "row": Row(queue, snapshot),
            "queue": queue,
            "snapshot": snapshot,
            "diagram": neighbourhood(snapshot, queue),
            "jobs": desk().activity.jobs_since(time.time() - 86_400, queue.id)[:5],
        }

    may_read = desk().access.may_read(user(), queue)
    return live_page("queue.html", "panels/queue.html", panel, queue=queue, may_read=may_read)
