"""Silencing and dismissing findings, and the page that explains them."""

from flask import Blueprint, Response, render_template

from dashboard.model import requests
from dashboard.model.parsing import converted
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.manual import findings_manual
from dashboard.web.pages.selection import submitted

pages = Blueprint("findings", __name__, url_prefix="/findings")
_CHANGED = {"HX-Trigger": "changed"}


@pages.get("")
@allow("viewer")
def manual() -> str:
    return render_template("manual.html", text=findings_manual())


@pages.get("/<finding_id>/silence")
@allow("operator")
def silence_form(finding_id: str) -> str:
    return render_template("dialog/silence.html", finding=fleet().finding(finding_id))


@pages.post("/<finding_id>/silence")
@allow("operator")
def silence(finding_id: str) -> Response:
    services().silence(
        user(), finding_id, converted(submitted().filled("seconds", "note"), requests.Silencing)
    )
    return Response(status=204, headers=_CHANGED)


@pages.post("/<finding_id>/dismiss")
@allow("operator")
def dismiss(finding_id: str) -> Response:
    services().dismiss(user(), finding_id)
    return Response(status=204, headers=_CHANGED)
