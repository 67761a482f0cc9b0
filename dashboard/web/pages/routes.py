"""The page that draws where messages go."""

from typing import Any

from flask import Blueprint, Response, request

from dashboard.model.finding import SEVERITY_RANK
from dashboard.web.context import allow, fleet
from dashboard.web.diagrams.diagram import FULL, Cluster, clusters
from dashboard.web.panels import cached, live_page, one_page
from dashboard.web.rows import Row

pages = Blueprint("routes", __name__)
_TOPOLOGIES, _PARTS = 20, 2  # on a page
_FIRST = 60  # queues; their ids must fit in an address


@pages.get("/routes")
@allow("viewer")
def page() -> Response:
    """The queues in trouble when the page opens come first.

    Each refresh names those again in `first`, so that later trouble moves nothing under the reader.
    """
    troubled = cached("queues in trouble", _in_trouble)
    first = request.args.get("first", " ".join(troubled[:_FIRST]))

    def panel() -> dict[str, Any]:
        words = request.args.get("q", "").casefold().split()
        ranks = {queue_id: rank for rank, queue_id in enumerate(first.split())}
        found = [
            each for snapshot in fleet().snapshots for each in clusters(snapshot, words, ranks)
        ]
        whole = request.args.get("of")
        found = [each for each in found if not whole or whole in each.stops]
        in_trouble = set(troubled).intersection(stop for each in found for stop in each.wanted)
        shown = _parts(found) if whole else _topologies(found, ranks)
        return {**shown, "topologies": len(found), "in_trouble": len(in_trouble)}

    return live_page("routes.html", "panels/routes.html", panel, first=first)


def _topologies(found: list[Cluster], ranks: dict[str, int]) -> dict[str, Any]:
    def place(cluster: Cluster) -> tuple[bool, int, str]:
        leading = cluster.graph.stops[cluster.wanted[0]]
        is_exact = leading.name.casefold() == " ".join(cluster.words)
        return not is_exact, ranks.get(leading.id, len(ranks)), cluster.title.casefold()

    shown, pager = one_page(sorted(found, key=place), _TOPOLOGIES)
    return {"diagrams": [each.draw() for each in shown], **pager}


def _parts(found: list[Cluster]) -> dict[str, Any]:
    shown, pager = one_page([(each, part) for each in found for part in each.parts(FULL)], _PARTS)
    return {"diagrams": [each.draw(part) for each, part in shown], **pager}


def _in_trouble() -> list[str]:
    """The ids of the queues that need attention, worst first."""
    rows = (
        Row(queue, snapshot)
        for snapshot in fleet().snapshots
        for queue_id in snapshot.findings_by_queue
        if (queue := snapshot.queues.get(queue_id or ""))
    )
    alarms = [
        (-SEVERITY_RANK[a.severity], r.queue.name, r.queue.id) for r in rows if (a := r.alarm)
    ]
    return [queue_id for *_, queue_id in sorted(alarms)]
