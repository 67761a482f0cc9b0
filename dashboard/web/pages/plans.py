"""The dialog: choices, then the plan, then its job."""

from typing import Any

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from dashboard.actions import ACTIONS, PlanRequest
from dashboard.actions.base import Action
from dashboard.actions.form import Submitted
from dashboard.model import requests
from dashboard.model.errors import BadRequest, Problem, Question
from dashboard.model.jobs import Job
from dashboard.model.parsing import converted, decoded
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.diagrams.diagram import before_and_after
from dashboard.web.pages.selection import selected, submitted

pages = Blueprint("plans", __name__)


@pages.post("/q/<queue_id>/<action>")
@allow("operator")
def choices(queue_id: str, action: str) -> str:
    """Any action, on the messages that a queue's page has selected."""
    known = ACTIONS.get(action) or abort(404)
    fields, selection = known.__struct_fields__, selected(ticked=True)
    queue = fleet().queue(queue_id)
    if selection.get("state") == "waiting" and queue.groups and "ids" in fields:
        if not (queue.is_failure_stream and "state" in fields):
            raise BadRequest("not-pending", "Choose a group's pending messages first.")
        selection.pop("group", None)
    state = selection.get("state", "waiting")
    if state == "pending":  # a plan knows those by their `group`
        del selection["state"]
    elif state != "waiting" and "ids" in fields and (action == "requeue" or "state" not in fields):
        raise BadRequest("not-waiting", f"Only waiting tasks allow {action}.")
    if one := request.form.get("one"):
        selection = {name: selection[name] for name in selection.keys() & {"group", "state"}}
        selection["ids"] = [one]
    if "start" in selection:
        raise BadRequest("has-start", "Tick the rows to act on, or clear “From” to act on all.")
    return _form(known, {"queue": queue_id} | {n: v for n, v in selection.items() if n in fields})


@pages.get("/publish")
@allow("operator")
def compose() -> str:
    queue_id = request.args.get("queue")
    return _form(ACTIONS["publish"], {"queue": queue_id} if queue_id else {})


@pages.post("/jobs/<job_id>/restore")
@allow("operator")
def restore(job_id: str) -> str:
    return _form(ACTIONS["restore"], {"job": job_id})


@pages.post("/plans")
@allow("operator")
def preview() -> ResponseReturnValue:
    """`request` is the fixed part of the plan's request; the other fields are the form's inputs."""
    asked = decoded(request.form["request"], dict[str, Any])
    action = ACTIONS.get(str(asked.get("action"))) or abort(400)
    try:
        return _preview(action, asked, submitted())
    except Problem as problem:
        if form := action.form_after(problem):
            return render_template("dialog/form.html", form=form, asked=asked)
        if not isinstance(problem, Question):
            raise
        # It goes into the form, so that what was typed and the chosen file stay.
        headers = {"HX-Retarget": "#question", "HX-Reswap": "innerHTML"}
        return render_template("dialog/question.html", question=problem), headers


def _form(action: type[Action], fixed: dict[str, Any]) -> str:
    context, asked = services().resources.context(fleet()), fixed | {"action": action.name()}
    queue = context.queue_allowing(action.name(), asked["queue"]) if "queue" in asked else None
    user().require_change(services().settings, queue.broker if queue else None)
    if form := action.form(asked, submitted(), context):
        return render_template("dialog/form.html", form=form, asked=asked)
    return _preview(action, asked, Submitted({}))


def _preview(action: type[Action], asked: dict[str, Any], form: Submitted) -> str:
    fields = action.read_form(asked, form, services().resources.context(fleet()))
    wanted: Action = converted(fields, PlanRequest)
    plan = services().plans.make(user(), wanted)
    if wanted.needs_confirming(plan):
        paths = plan.paths
        drawings = before_and_after(fleet().snapshot(paths.broker), paths) if paths else {}
        return render_template("dialog/plan.html", plan=plan, drawings=drawings)
    return _job(services().plans.run(user(), plan.id, requests.Run()))


@pages.post("/plans/<plan_id>/run")
@allow("operator")
def run(plan_id: str) -> str:
    fields = {"accept": request.form.getlist("accept"), **submitted().filled("confirm")}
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


def _job(running: Job) -> str:
    return render_template("dialog/job.html", job=running)
