"""The list of incidents, one incident's page, and the dialogs that act on one."""

from collections.abc import Iterable, Set
from typing import Any

from flask import Blueprint, Response, render_template, request, url_for

from dashboard.model import requests
from dashboard.model.finding import LiveFinding
from dashboard.model.fleet import Fleet
from dashboard.model.incident import LiveIncident
from dashboard.model.parsing import converted
from dashboard.model.times import as_moment
from dashboard.triage.rules import worst_first
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.pages.selection import submitted
from dashboard.web.panels import live_page, one_page

pages = Blueprint("incidents", __name__, url_prefix="/incidents")
_CHANGED = {"HX-Trigger": "changed"}
_PAGE = 50
_MOST_LISTED = 1000
_JUST_ENDED_SECONDS = 3600
_CHART_MARGIN_SECONDS = 120


def attention(queue_ids: Set[str | None] | None = None) -> dict[str, Any]:
    """What the top of the overview, or of a queue's page, shows of these queues, or of all."""
    shown, now = fleet(), fleet().at
    incidents = [each for each in shown.incidents if _is_among(each.record.queue, queue_ids)]
    by_cause: dict[str, list[LiveIncident]] = {}
    for each in (each for each in incidents if each.needs_attention):
        by_cause.setdefault(_kind_of(each), []).append(each)
    told = {finding.id for each in incidents for finding in each.standing}
    others = [f for f in _findings_of(shown, queue_ids) if f.id not in told and not f.is_fading]
    ended = services().incidents.ended_within(now - _JUST_ENDED_SECONDS, now, queue_ids, _PAGE)
    return {
        "attention": by_cause,
        "silenced": [each for each in incidents if not each.needs_attention],
        "suspected": sorted(others, key=worst_first),
        "ended": ended,
        "is_fine": all(each.ending != "vanished" for each in ended),
        "stale_brokers": {each.name for each in shown.snapshots if each.stale},
    }


def _findings_of(shown: Fleet, queue_ids: Set[str | None] | None) -> Iterable[LiveFinding]:
    if queue_ids is None:
        return shown.findings
    by_queue = (snapshot.findings_by_queue for snapshot in shown.snapshots)
    return (
        f for each in by_queue for i in sorted(each.keys() & queue_ids, key=str) for f in each[i]
    )


def _kind_of(incident: LiveIncident) -> str:
    """Cards of one kind stand together, and are folded away past the first few."""
    return "recovering" if incident.record.recovering else f"{incident.severity} {incident.code}"


def _is_among(queue_id: str | None, queue_ids: Set[str | None] | None) -> bool:
    return queue_ids is None or queue_id in queue_ids


@pages.get("")
@allow("viewer")
def index() -> Response:
    given = {name: request.args[name] for name in ("since", "until") if request.args.get(name)}
    zone = request.args.get("zone") or "UTC"
    times = {name: as_moment(typed, zone, fleet().at) for name, typed in given.items()}
    asked = converted(times, requests.Range)
    if "zone" in request.args:  # what was typed may depend on the day, so is no address to pass on
        address = url_for("incidents.index", since=times.get("since"), until=times.get("until"))
        return Response(status=303, headers={"Location": address})
    seconds = min(max(60, request.args.get("span", 7 * 86_400, int)), 90 * 86_400)

    def panel() -> dict[str, Any]:
        since, until = asked.bounds(fleet().at, seconds)
        found = services().incidents.between(fleet(), since, until, limit=_MOST_LISTED)
        incidents, pager = one_page(found, _PAGE)
        is_cut = sum(each.ending is not None for each in found) == _MOST_LISTED
        return {"incidents": incidents, "is_cut": is_cut, **pager}

    since, _ = asked.bounds(fleet().at, seconds)
    extra = {"since": int(since), "until": asked.until, "span": None if given else seconds}
    return live_page("incidents.html", "panels/incidents.html", panel, **extra)


@pages.get("/<incident_id>")
@allow("viewer")
def page(incident_id: str) -> Response:
    incident = services().incidents.get(incident_id)

    def panel() -> dict[str, Any]:
        jobs = filter(None, map(services().activity.job, incident.jobs))
        end = incident.ended_at or fleet().at
        margin = max(_CHART_MARGIN_SECONDS, (end - incident.opened_at) / 5)
        began = max(incident.since, incident.opened_at - 5 * margin)
        return {
            "incident": incident,
            "live": next((i for i in fleet().incidents if i.record.id == incident.id), None),
            "is_stale": not incident.ending and fleet().snapshot(incident.broker).stale,
            "chart_since": int(began - margin),
            "chart_until": int(end + margin) if end + margin < fleet().at else None,
            "timeline": services().incidents.timeline(incident.id),
            "jobs": {each.id: each for each in jobs},
        }

    return live_page(
        "incident.html", "panels/incident.html", panel, is_personal=True, incident=incident
    )


@pages.post("/<incident_id>/take")
@allow("operator")
def take(incident_id: str) -> Response:
    asked = converted(submitted().filled("release"), requests.Taking)
    services().incidents.take(user(), incident_id, asked)
    return Response(status=204, headers=_CHANGED)


@pages.get("/<incident_id>/note")
@allow("operator")
def note_form(incident_id: str) -> str:
    return render_template("dialog/note.html", incident=services().incidents.get(incident_id))


@pages.post("/<incident_id>/note")
@allow("operator")
def note(incident_id: str) -> Response:
    asked = converted(submitted().filled("text"), requests.Noting)
    services().incidents.note(user(), incident_id, asked)
    return Response(status=204, headers=_CHANGED)


@pages.get("/<incident_id>/silence")
@allow("operator")
def silence_form(incident_id: str) -> str:
    return render_template("dialog/silence.html", incident=services().incidents.get(incident_id))


@pages.post("/<incident_id>/silence")
@allow("operator")
def silence(incident_id: str) -> Response:
    asked = converted(submitted().filled("seconds", "note"), requests.Silencing)
    services().incidents.silence(user(), incident_id, asked)
    return Response(status=204, headers=_CHANGED)


@pages.post("/<incident_id>/dismiss")
@allow("operator")
def dismiss(incident_id: str) -> Response:
    services().incidents.dismiss(user(), incident_id)
    return Response(status=204, headers=_CHANGED)
