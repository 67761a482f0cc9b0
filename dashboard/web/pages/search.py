"""The search of every broker's messages."""

from collections import defaultdict
from typing import Any

from flask import Blueprint, render_template, request

from dashboard.messages.terms import format_search
from dashboard.model import requests
from dashboard.model.parsing import converted
from dashboard.model.queue import Queue
from dashboard.model.search import NOT_LOOKED_AT, Hit, SearchReport, Skipped
from dashboard.web.api.searches import start_search
from dashboard.web.context import allow, fleet, services, user
from dashboard.web.pages.selection import searched, submitted

pages = Blueprint("search", __name__, url_prefix="/search")
_HITS_AT_ONCE = 100


@pages.get("")
@allow("reader")
def page() -> str:
    """It starts its search by a POST, so that following a link never makes a look."""
    return render_template("search/page.html")


@pages.post("")
@allow("reader")
def start() -> str:
    fields = searched(request.form.get("search", "")) | submitted().filled("q", "look")
    return progress(start_search(converted(fields, requests.Search)).id)


@pages.get("/<search_id>")
@allow("reader")
def progress(search_id: str) -> str:
    """How far it has got, with the next of the hits that the page does not have."""
    before = max(0, request.args.get("shown", 0, int))
    report = services().searches.get(user(), search_id, slice(before, before + _HITS_AT_ONCE))
    reasons = _by_reason(report)
    return render_template(
        "search/progress.html",
        report=report,
        shown=before + len(report.hits),
        has_more=report.state == "running" or len(report.hits) == _HITS_AT_ONCE,
        listed=_named_queues(report),
        unlooked=reasons.pop(NOT_LOOKED_AT, []),
        reasons=reasons,
        typed=request.values.get("search", ""),
        as_text=_as_text(request.values.get("search", "")),
        selection_of=_selection_of,
    )


def _named_queues(report: SearchReport) -> dict[str, Queue]:
    """Those of its hits and of what it left out, if they are still there."""
    ids = {each.queue for each in report.hits} | {each.queue or "" for each in report.skipped}
    return {
        id_: each.queues[id_] for each in fleet().snapshots for id_ in ids if id_ in each.queues
    }


def _as_text(typed: str) -> str | None:
    """The search for just these characters, if they were read as naming a field."""
    return format_search({}, typed) if "where" in searched(typed) else None


def _by_reason(report: SearchReport) -> dict[str, list[Skipped]]:
    reasons = defaultdict(list)
    for each in sorted(report.skipped, key=lambda each: each.name):
        reasons[each.why].append(each)
    return reasons


def _selection_of(hit: Hit, queue: Queue) -> dict[str, Any]:
    """Where its queue's own page has it."""
    if hit.state == "pending":
        return {"state": "pending", "group": hit.groups[0].group}
    return {"state": hit.state if queue.tasks else "waiting"}
