"""The endpoints. Each calls what its page calls."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from operator import call
from typing import Annotated, Any

import msgspec
from flask import Response, request
from msgspec import Meta

from dashboard.actions import PlanRequest
from dashboard.model import requests
from dashboard.model.jobs import Act, Job, Plan
from dashboard.model.routing import Route
from dashboard.services.reader import Messages, Shares
from dashboard.web.api import backlog, history, incidents, searches, views, workers
from dashboard.web.api.openapi import openapi_document
from dashboard.web.api.routing import api, endpoint
from dashboard.web.assets import CachedBody
from dashboard.web.context import fleet, services, show_past, user
from dashboard.web.downloads import attachment
from dashboard.web.listing import list_queues
from dashboard.web.panels import cached
from dashboard.web.queue_filter import alternatives
from dashboard.web.rows import Row, row_of
from dashboard.web.spreadsheets import groups_csv

# Importing a module of endpoints adds them to the blueprint.
__all__ = ["api", "backlog", "history", "incidents", "searches", "workers"]
Position = Annotated[int, Meta(ge=0, le=2**31)]
_MOST_ALTERNATIVES = 200


class When(requests.Request, frozen=True):
    at: history.Moment | None = None


class Listing(When, frozen=True):
    q: str = ""
    sort: str = "name"
    limit: requests.Count = 2**31
    cursor: Position = 0


class Paging(requests.Request, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Position = 0


class Span(requests.Request, frozen=True):
    seconds: Annotated[int, Meta(ge=10, le=7 * 86_400)] = 3600


@endpoint("GET", "/queues", "viewer", returns=views.Queues)
def queues(query: Listing) -> Response:
    """Every broker, and every queue unless `q`, `limit` or `cursor` narrow it; now, or `at`."""
    return _listing(query, views.Queues, views.queue_view)


@endpoint("GET", "/summary", "viewer", returns=views.Summary)
def summary(query: Listing) -> Response:
    """As `/queues`, but quicker: without each queue's groups, subscribers and findings."""
    return _listing(query, views.Summary, views.queue_summary)


def _listing(
    query: Listing, kind: type[views.Queues | views.Summary], view: Callable[[Row], object]
) -> Response:
    show_past(query.at)

    def encode() -> CachedBody:
        rows, end = list_queues(query.q, query.sort), query.cursor + query.limit
        hints = () if rows else alternatives(list_queues("", "name"), query.q)
        # The encoder makes each view when it comes to it, so that only one exists at a time.
        page: list[Any] = [partial(view, row) for row in rows[query.cursor : end]]
        listed = kind(
            brokers=list(map(views.broker_view, fleet().snapshots)),
            queues=page,
            next=str(end) if end < len(rows) else None,
            storage=services().upkeep.storage,
            settings=services().reloaded,
            alternatives=list(islice(hints, _MOST_ALTERNATIVES)),
        )
        return CachedBody(msgspec.json.encode(listed, enc_hook=call), "application/json", level=1)

    return cached((kind, query), encode).response()


@endpoint("GET", "/queues/<queue_id>", "viewer")
def queue(queue_id: str, query: When) -> views.QueueView:
    """One queue, now or `at` a past time."""
    show_past(query.at)
    return views.queue_view(row_of(queue_id))


@endpoint("POST", "/queues/<queue_id>/browse", "reader")
def browse(queue_id: str, body: requests.Browse) -> Messages:
    """A page of messages, decoded and masked. `next` continues it."""
    return services().reader.browse(user(), queue_id, body)


@endpoint("POST", "/queues/<queue_id>/groups", "reader")
def group(queue_id: str, body: requests.Grouping) -> Shares:
    """Counts of messages by the values of some fields. `next` continues the count."""
    return services().reader.group(user(), queue_id, body)


@endpoint("POST", "/queues/<queue_id>/groups/csv", "reader", returns="text/csv")
def groups_as_csv(queue_id: str, body: requests.Grouping) -> Response:
    """The same counts, to the end, for a spreadsheet."""
    shares = services().reader.export_groups(user(), queue_id, body)
    return groups_csv(body.by, shares, fleet().queue(queue_id).name)


@endpoint("POST", "/queues/<queue_id>/export", "reader", returns="application/jsonl")
def export(queue_id: str, body: requests.Export) -> Response:
    """The selected messages as JSON Lines. Unmasked, it needs an operator."""
    lines = services().reader.export(user(), queue_id, body)
    return attachment(lines, f"{fleet().queue(queue_id).name}.jsonl")


@endpoint("POST", "/queues/<queue_id>/download", "operator", returns="application/octet-stream")
def download(queue_id: str, body: requests.Browse) -> Response:
    """The whole, unmasked body of the one message in `ids`."""
    return attachment(services().reader.download(user(), queue_id, body), "message.bin")


@endpoint("POST", "/plans", "operator")
def make_plan(body: PlanRequest) -> Plan:
    """Preview a change. Nothing changes until the plan is run."""
    return services().plans.make(user(), body)


@endpoint("POST", "/plans/<plan_id>/run", "operator")
def run_plan(plan_id: str, body: requests.Run) -> Job:
    """Start a plan's job, once each risk is accepted. Running it again gives the same job."""
    return services().plans.run(user(), plan_id, body)


@endpoint("GET", "/jobs/<job_id>", "viewer")
def job(job_id: str) -> Job:
    """A job's progress, outcome and follow-up."""
    return services().jobs.get(user(), job_id)


@endpoint("POST", "/jobs/<job_id>/stop", "operator")
def stop_job(job_id: str) -> Job:
    """Stop a job after the batch in hand."""
    return services().jobs.stop(user(), job_id)


@endpoint("POST", "/jobs/<job_id>/continue", "operator")
def continue_job(job_id: str) -> Job:
    """Send the rest without waiting for the trial."""
    return services().jobs.skip_trial(user(), job_id)


@endpoint("GET", "/activity", "viewer")
def activity(query: Paging) -> list[Job | Act]:
    """The audit record, newest first."""
    return services().jobs.latest(user(), query.limit, query.cursor)


@endpoint("GET", "/routes", "viewer")
def routes() -> dict[str, tuple[Route, ...]]:
    """Bindings and dead-letter paths, by broker."""
    return {snapshot.name: snapshot.routes for snapshot in fleet().snapshots}


@endpoint("POST", "/alerts/test", "operator")
def test_alerts() -> dict[str, str | None]:
    """Send a test notification. Gives, for each receiver, null or why it failed."""
    return services().test_alerts(user())


@endpoint("GET", "/openapi.json", "viewer")
def openapi() -> dict[str, Any]:
    """This document."""
    return openapi_document(request.script_root)
