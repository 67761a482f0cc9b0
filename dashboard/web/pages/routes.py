"""The page that draws where messages go."""

from typing import Any

from flask import Blueprint, Response, request

from dashboard.web.context import allow, fleet
from dashboard.web.diagram import clusters
from dashboard.web.panels import live_page, one_page

pages = Blueprint("routes", __name__)
_PAGE = 12


@pages.get("/routes")
@allow("viewer")
def page() -> Response:
    def panel() -> dict[str, Any]:
        words = request.args.get("q", "").casefold().split()
        found = [each for snapshot in fleet().snapshots for each in clusters(snapshot, words)]
        found.sort(key=lambda cluster: cluster.rank)
        shown, pager = one_page(found, _PAGE)
        return {"diagrams": [each.draw() for each in shown], **pager}

    return live_page("routes.html", "panels/routes.html", panel)
