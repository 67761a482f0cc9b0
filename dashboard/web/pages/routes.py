"""The page that draws where messages go."""

from typing import Any

from flask import Blueprint, Response, request

from dashboard.web.context import allow, fleet
from dashboard.web.diagram import clusters
from dashboard.web.panels import live_page

pages = Blueprint("routes", __name__)
_PAGE = 12


@pages.get("/routes")
@allow("viewer")
def page() -> Response:
    def panel() -> dict[str, Any]:
        words = request.args.get("q", "").casefold().split()
        found = [each for snapshot in fleet().snapshots for each in clusters(snapshot, words)]
        found.sort(key=lambda cluster: cluster.rank)
        last_page = max(1, -(-len(found) // _PAGE))
        number = min(max(1, request.args.get("page", 1, int)), last_page)
        shown = found[(number - 1) * _PAGE : number * _PAGE]
        return {
            "diagrams": [each.draw() for each in shown],
            "number": number,
            "last_page": last_page,
        }

    return live_page("routes.html", "panels/routes.html", panel)
