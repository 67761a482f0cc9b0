"""The Lab's pages. They exist only under `queuedeck demo`."""

from functools import partial
from typing import Any

from flask import Blueprint, Response, abort, render_template, request
from markupsafe import Markup

from dashboard.demo import comparison
from dashboard.demo.clients import BROKER_ERRORS
from dashboard.demo.running import Running
from dashboard.demo.scenario import Lane
from dashboard.demo.stage import DRILL_BROKER, NO_RABBITMQ, Stage
from dashboard.model.snapshot import Code
from dashboard.services.services import Services
from dashboard.web.context import allow, fleet, htmx
from dashboard.web.listing import Row
from dashboard.web.panels import worst

_CHANGED = {"HX-Trigger": "changed"}


def lab_pages(stage: Stage, services: Services) -> Blueprint:
    lab = Blueprint("lab", __name__, url_prefix="/lab")

    def has_cleared(since: float, code: Code) -> bool:
        events = (
            (e.change, e.finding.code, e.finding.broker) for e in services.monitor.events(since)
        )
        return ("cleared", code, DRILL_BROKER) in events

    @lab.get("")
    @allow("viewer")
    def index() -> Response:
        return _live("lab/index.html", "lab/drill.html", stage=stage, missing=NO_RABBITMQ)

    @lab.post("/drill")
    @allow("operator")
    def drill() -> Response:
        if request.form.get("give_up"):
            stage.drills.give_up()
        else:
            stage.drills.start(
                partial(has_cleared, services.clock.now()), request.form.get("incident")
            )
        return Response(status=204, headers=_CHANGED)

    @lab.get("/compare")
    @allow("viewer")
    def compare() -> Response:
        return _live("lab/compare.html", "lab/outcomes.html", stage=stage, test=comparison)

    @lab.post("/compare")
    @allow("operator")
    def run_comparison() -> Response:
        stage.compare()
        return Response(status=204, headers=_CHANGED)

    @lab.get("/<name>")
    @allow("viewer")
    def scenario(name: str) -> Response:
        running = stage.running.get(name) or abort(404)
        lanes = [_lane(running, lane) for lane in running.scenario.lanes]
        data = {"name": name, "running": running, "scenario": running.scenario, "lanes": lanes}
        return _live("lab/scenario.html", "lab/picture.html", stage=stage, **data)

    @lab.post("/<name>")
    @allow("operator")
    def control(name: str) -> Response:
        form = request.form
        running = stage.running.get(name) or abort(404)
        running.control(form["action"], form.get("subject", ""), form.get("value", ""))
        return Response(status=204, headers=_CHANGED)

    return lab


def _lane(running: Running, lane: Lane) -> dict[str, Any]:
    broker = "rabbitmq" if running.scenario.needs_rabbitmq else "redis"
    snapshot = fleet().snapshot(broker)
    queue = next((each for each in snapshot.queues.values() if each.name == lane.queue), None)
    row = Row(queue, snapshot) if queue else None
    try:
        waiting = running.scenario.waiting(lane)
    except BROKER_ERRORS:  # it is being reset
        waiting = []
    return {
        "lane": lane,
        "row": row,
        "waiting": waiting,
        "workers": [each for each in running.workers.values() if each.lane == lane],
        "findings": [
            each
            for each in (row.findings if row else ())
            if each.needs_attention and (each.group or "") == lane.group
        ],
    }


def _live(page: str, panel: str, **data: Any) -> Response:
    """These follow the demo's own clients, which move between snapshots, so are not cached."""
    html = render_template(panel, **data)
    html = html if htmx else render_template(page, panel=Markup(html), **data)
    return Response(html, headers={"X-Version": "lab", "X-Worst": worst()})
