"""The page that explains each finding."""

from flask import Blueprint, render_template

from dashboard.web.context import allow
from dashboard.web.manual import findings_manual

pages = Blueprint("findings", __name__, url_prefix="/findings")


@pages.get("")
@allow("viewer")
def manual() -> str:
    return render_template("manual.html", text=findings_manual())
