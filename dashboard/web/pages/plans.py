"""The dialog: choices, then the plan, then its job."""

from typing import Any

import msgspec
from flask import Blueprint, render_template, request

from dashboard.messages.decode import decode
from dashboard.messages.view import as_text
from dashboard.model import requests
from dashboard.model.errors import BadRequest
from dashboard.model.jobs import Job, Plan
from dashboard.model.orders import Address
from dashboard.model.queue import Queue
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.pages.forms import filled, on_browsers_clock, reset_values, scalar, selected
from dashboard.web.parsing import converted, decoded

pages = Blueprint("plans", __name__)
_SUGGESTIONS = 500


@pages.post("/q/<queue_id>/<any(claim, requeue, discard, rotate, 'move-group'):action>")
@allow("operator")
def choices(queue_id: str, action: str) -> str:
    queue = fleet().queue(queue_id)
    snapshot = fleet().snapshot(queue.broker)
    services().access.require_change(user(), queue.broker)
    selection = selected(ticked=True)
    if selection.pop("state") == "waiting" and queue.groups and action != "move-group":
        raise BadRequest("not-pending", "Choose a group's pending messages first.")
    if one := request.form.get("one"):
        selection = {name: selection[name] for name in selection.keys() & {"group"}} | {
            "ids": [one]
        }
    if "start" in selection:
        raise BadRequest("has-start", "Tick the rows to act on, or clear “From” to act on all.")
    asked = {"action": action, "queue": queue_id, **selection}
    if action == "rotate":
        return _plan(_make(asked))
    peers = (q for q in snapshot.queues.values() if (q.kind, q.scope) == (queue.kind, queue.scope))
    return render_template(
        "dialog/choices.html",
        queue=queue,
        asked=asked,
        group=next((each for each in queue.groups if each.name == asked.get("group")), None),
        targets=sorted(q.key or q.name for q in peers if "publish" in q.can)[:_SUGGESTIONS],
        editing=request.form.get("text") if one else None,
    )


@pages.post("/plans")
@allow("operator")
def preview() -> str:
    """`request` is the fixed part of the plan's request; the other fields are the choices."""
    asked = decoded(request.form["request"], dict[str, Any])
    asked |= filled("to_consumer", "push", "source_push", "rate", "limit", "permanent", "trial")
    if "body" in request.form:
        asked["body"] = request.form["body"]
    if "position" in request.form:
        asked["position"] = on_browsers_clock(request.form["position"])
    if idle := filled("min_idle"):
        asked["min_idle_ms"] = int(converted(idle["min_idle"], requests.Seconds) * 1000)
    if reset := request.form.get("reset", "").strip():
        asked["reset"] = reset_values(reset)
    if request.form.get("where_to") == "origin":
        asked["to"] = "origin"
    elif request.form.get("where_to") == "named":
        source = fleet().queue(str(asked.get("queue")))
        name = request.form.get("to_name", "").strip()
        asked["to"] = msgspec.to_builtins(Address.of(source)) | {"name": name}
    return _plan(_make(asked))


@pages.get("/publish")
@allow("operator")
def compose() -> str:
    queue_id = request.args.get("queue")
    queue: Queue | None = fleet().queue(queue_id) if queue_id else None
    services().access.require_change(user(), queue.broker if queue else None)
    writable = [
        each for each in fleet().snapshots if services().access.may_change(user(), each.name)
    ]
    places = [
        (each.name, scope, kind)
        for each in writable
        for scope in each.facts.scopes
        for kind in each.facts.kinds
    ]
    return render_template("dialog/publish.html", queue=queue, places=places[:_SUGGESTIONS])


@pages.post("/publish")
@allow("operator")
def publish() -> str:
    """One message without risks is sent in the same click."""
    form = request.form
    asked: dict[str, Any] = {
        "action": "publish",
        **filled("count", "priority", "push", "entry_id", "routing_key"),
    }
    if "queue" in form:
        asked["queue"], kind = form["queue"], fleet().queue(form["queue"]).kind
    else:
        broker, scope, kind = decoded(form["place"], tuple[str, str, str])
        asked["queue"] = {
            "broker": broker,
            "scope": scope,
            "kind": kind,
            "name": form["name"].strip(),
        }
    if (file := request.files.get("file")) and file.filename:
        asked["lines"] = _file_text(file.read())
    else:
        asked |= _content(form.get("body", "").replace("\r\n", "\n"), as_fields=kind == "stream")
    if headers := form.get("headers", "").strip():
        asked["headers"] = _headers(headers)
    if ttl := filled("ttl"):
        asked["delay_ms"] = int(converted(ttl["ttl"], requests.Seconds) * 1000)
    plan = _make(asked)
    may_create = "queue" not in form and kind in ("stream", "list")  # so a typo is seen first
    if plan.count > 1 or plan.risks or "lines" in asked or may_create:
        return _plan(plan)
    return _job(services().plans.run(user(), plan.id, requests.Run()))


@pages.post("/plans/<plan_id>/run")
@allow("operator")
def run(plan_id: str) -> str:
    fields = {"accept": request.form.getlist("accept"), **filled("confirm")}
    return _job(services().plans.run(user(), plan_id, converted(fields, requests.Run)))


@pages.get("/jobs/<job_id>")
@allow("viewer")
def job(job_id: str) -> str:
    return _job(services().jobs.get(user(), job_id))


@pages.post("/jobs/<job_id>/stop")
@allow("operator")
def stop(job_id: str) -> str:
    return _job(services().jobs.stop(user(), job_id))


@pages.post("/jobs/<job_id>/continue")
@allow("operator")
def skip_trial(job_id: str) -> str:
    return _job(services().jobs.skip_trial(user(), job_id))


def _make(asked: dict[str, Any]) -> Plan:
    return services().plans.make(user(), converted(asked, requests.PlanRequest))


def _plan(plan: Plan) -> str:
    return render_template("dialog/plan.html", plan=plan)


def _job(running: Job) -> str:
    return render_template("dialog/job.html", job=running)


def _content(typed: str, as_fields: bool) -> dict[str, Any]:
    value = decode(typed.encode()).value if as_fields else None
    if isinstance(value, dict) and value:
        return {"fields": {name: as_text(each) for name, each in value.items()}}
    return {"body": typed}


def _file_text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise BadRequest("not-utf-8", "The file is not UTF-8. Save it as UTF-8.") from None


def _headers(typed: str) -> dict[str, Any]:
    headers = {}
    for line in filter(str.strip, typed.splitlines()):
        name, found, text = map(str.strip, line.partition(":"))
        if not (name and found):
            raise BadRequest("bad-pair", "Write each header as name: value.")
        headers[name] = scalar(text)
    return headers
