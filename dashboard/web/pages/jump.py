"""The box on every page, which leads to a queue, a worker, an incident or a search."""

from collections.abc import Iterator
from heapq import nsmallest
from typing import Literal

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from msgspec import Struct

from dashboard.model.incident import Incident
from dashboard.web.context import allow, fleet, htmx, services, user
from dashboard.web.formatting import label, place
from dashboard.web.listing import list_queues
from dashboard.web.panels import cached
from dashboard.web.workers import kind_of, list_workers

pages = Blueprint("jump", __name__)
_SHOWN = {"Queue": 6, "Incident": 3, "Worker": 3}
_ENDED_SECONDS, _ENDED = 7 * 86_400, 200
_MAX_WORDS = 20


class Destination(Struct, frozen=True, gc=False):
    kind: Literal["Queue", "Incident", "Worker", "Messages"]
    name: str
    detail: str
    endpoint: str
    values: dict[str, str]
    text: str = ""  # all that it is found by, in one case

    @property
    def url(self) -> str:
        return url_for(self.endpoint, **self.values)  # type: ignore[arg-type]


@pages.get("/jump")
@allow("viewer")
def destinations() -> ResponseReturnValue:
    """For htmx, the choices. Enter goes to the first, even before they have been shown."""
    typed = request.args.get("to", "").strip()
    choices = _choices(typed) if typed else []
    if htmx:
        return render_template("search/jump.html", choices=choices, typed=typed)
    return redirect(choices[0].url if choices else url_for("overview.page", q=typed or None))


def _choices(typed: str) -> list[Destination]:
    """A name that begins as typed comes before the search of messages, and the rest after it."""
    folded = typed.casefold()
    found = cached("destinations", lambda: list(_all_destinations()))
    for word in folded.split()[:_MAX_WORDS]:
        found = [each for each in found if word in each.text]

    def closeness(each: Destination) -> int:
        name = each.name.casefold()
        return 0 if name == folded else 1 if name.startswith(folded) else 3

    ranked = [
        (closeness(each), each)
        for kind, most in _SHOWN.items()
        for each in nsmallest(most, (each for each in found if each.kind == kind), key=closeness)
    ]
    if user().has("reader"):
        search = Destination("Messages", typed, "in every queue", "search.page", {"search": typed})
        ranked.append((2, search))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]


def _all_destinations() -> Iterator[Destination]:
    for row in list_queues("", "name"):
        queue = row.queue
        detail = f"{label(queue)} · {place(queue.broker, queue.scope)}"
        values = {"queue_id": queue.id}
        yield Destination("Queue", queue.name, detail, "queue.page", values, queue.name.casefold())
    now = fleet().at
    ended = services().incidents.ended_within(now - _ENDED_SECONDS, now, None, _ENDED)
    yield from map(_to_incident, (*(each.record for each in fleet().incidents), *ended))
    for worker in list_workers("", "name"):
        detail = f"{kind_of(worker)} · {worker.queues[0].name} · {worker.state}"
        values, text = {"q": worker.name}, f"{worker.name} {worker.host or ''}".casefold()
        yield Destination("Worker", worker.name, detail, "workers.page", values, text)


def _to_incident(incident: Incident) -> Destination:
    detail = f"{incident.cause} · {incident.ending or incident.severity}"
    text = f"{incident.subject} {incident.cause}".casefold()
    values = {"incident_id": incident.id}
    return Destination("Incident", incident.subject, detail, "incidents.page", values, text)
