"""One queue's page."""

from typing import Any

from flask import Blueprint, Response

from dashboard.model.errors import NotFound
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.diagrams.diagram import neighbourhood
from dashboard.web.pages.deleted import deleted_page
from dashboard.web.pages.incidents import attention
from dashboard.web.panels import live_page
from dashboard.web.past import at_any_time
from dashboard.web.rows import row_of
from dashboard.web.workers import workers_of, worst_first

pages = Blueprint("queue", __name__)


@pages.get("/q/<queue_id>")
@allow("viewer")
@at_any_time
def page(queue_id: str) -> Response:
    try:
        row = row_of(queue_id)
    except NotFound as missing:
        return deleted_page(queue_id, missing)
    queue, snapshot = row.queue, row.snapshot

    def panel() -> dict[str, Any]:
        services().monitor.note_viewed(queue)
        jobs = services().activity.jobs_since(fleet().at - 86_400, queue.id)
        return {
            **attention({queue.id}),
            "row": row,
            "queue": queue,
            "snapshot": snapshot,
            "workers": sorted(workers_of(queue, snapshot), key=lambda w: (worst_first(w), w.name)),
            "diagram": neighbourhood(snapshot, queue),
            "jobs": [job for job in jobs if job.started_at <= fleet().at][:5],
        }

    is_browsable = queue.tasks and queue.tasks.browsable and user().has("reader")
    may_read = is_browsable or user().may_read(services().settings, queue)
    return live_page(
        "queue.html",
        "panels/queue.html",
        panel,
        queue=queue,
        owner=row.owner,
        runbook=row.contact.runbook,
        may_read=may_read,
    )
