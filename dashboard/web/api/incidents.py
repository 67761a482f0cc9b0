"""The endpoints for incidents, findings and the report."""

import math
from typing import Annotated

from flask import Response
from msgspec import Meta

from dashboard.model import requests
from dashboard.model.finding import Finding
from dashboard.model.incident import Incident, IncidentEvent
from dashboard.triage.rules import worst_first
from dashboard.web.api.routing import endpoint
from dashboard.web.context import fleet, services, user


class IncidentRange(requests.Range, frozen=True):
    queue: requests.Text | None = None
    limit: Annotated[int, Meta(ge=0, le=100_000)] = 1000  # of those that have ended


class ReportRange(requests.Range, frozen=True):
    seconds: Annotated[int, Meta(ge=10, le=7 * 86_400)] = 3600
    incident: requests.Text | None = None


@endpoint("GET", "/incidents", "viewer")
def incidents(query: IncidentRange) -> list[Incident]:
    """Those that were open at any time in the range: open ones first, then the latest to end."""
    since, until = query.bounds(fleet().at, math.inf)
    return services().incidents.between(fleet(), since, until, query.queue, query.limit)


@endpoint("GET", "/incidents/<incident_id>", "viewer")
def incident(incident_id: str) -> Incident:
    """One incident, open or ended."""
    return services().incidents.get(incident_id)


@endpoint("GET", "/incidents/<incident_id>/timeline", "viewer")
def timeline(incident_id: str) -> list[IncidentEvent]:
    """What happened in it, oldest first."""
    return services().incidents.timeline(services().incidents.get(incident_id).id)


@endpoint("POST", "/incidents/<incident_id>/take", "operator")
def take_incident(incident_id: str, body: requests.Taking) -> Incident:
    """Say that you are on it, or with `release` that nobody is."""
    return services().incidents.take(user(), incident_id, body)


@endpoint("POST", "/incidents/<incident_id>/notes", "operator")
def note_incident(incident_id: str, body: requests.Noting) -> Incident:
    """Add a note for the others."""
    return services().incidents.note(user(), incident_id, body)


@endpoint("POST", "/incidents/<incident_id>/silence", "operator")
def silence_incident(incident_id: str, body: requests.Silencing) -> Incident:
    """Silence it for some seconds, unless it ends or gets far worse; 0 ends a silence."""
    return services().incidents.silence(user(), incident_id, body)


@endpoint("POST", "/incidents/<incident_id>/dismiss", "operator")
def dismiss_incident(incident_id: str) -> Incident:
    """End one that is `dismissible`: a loss, or one whose symptoms have gone."""
    return services().incidents.dismiss(user(), incident_id)


@endpoint("GET", "/findings", "viewer")
def findings() -> list[Finding]:
    """Every finding, worst first."""
    return [each.worded for each in sorted(fleet().findings, key=worst_first)]


@endpoint("POST", "/findings/<finding_id>/silence", "operator")
def silence(finding_id: str, body: requests.Silencing) -> Finding:
    """Silence a finding for some seconds, and its incident if it is the cause; 0 ends a silence."""
    return services().incidents.silence_finding(user(), finding_id, body)


@endpoint("POST", "/findings/<finding_id>/dismiss", "operator")
def dismiss(finding_id: str) -> Finding:
    """Dismiss a `lost` finding, until more is lost."""
    return services().incidents.dismiss_finding(user(), finding_id)


@endpoint("GET", "/report", "viewer", returns="text/markdown")
def report(query: ReportRange) -> Response:
    """A report on one `incident`, on a range, or on the last `seconds`."""
    reports = services().reports
    if query.incident:
        text = reports.on_incident(fleet(), query.incident)
    else:
        text = reports.on_range(fleet(), *query.bounds(fleet().at, query.seconds))
    return Response(text, mimetype="text/markdown")
