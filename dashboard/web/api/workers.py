"""The fleet's workers and consumers."""

from typing import Annotated

import msgspec
from flask import Response
from msgspec import Meta, Struct

from dashboard.model import requests
from dashboard.model.tasks import WorkerState
from dashboard.web.api.routing import endpoint
from dashboard.web.assets import CachedBody
from dashboard.web.panels import cached
from dashboard.web.workers import WorkerRow, list_workers, masked_tasks


class WorkerListing(requests.Request, frozen=True):
    q: str = ""
    queue: str | None = None
    state: WorkerState | None = None
    sort: str = "name"
    limit: requests.Count = 2**31
    cursor: Annotated[int, Meta(ge=0, le=2**31)] = 0


class HeldTaskView(Struct, gc=False):
    id: str | None
    task: str | None
    started_at: float | None
    queue: str


class WorkerView(Struct, kw_only=True, gc=False):
    broker: str
    name: str
    host: str | None
    framework: str | None
    group: str | None
    queues: list[str]
    state: WorkerState
    stale: bool
    last_seen_at: float | None
    holds: int | None
    held_since: float | None
    tasks: list[HeldTaskView]


@endpoint("GET", "/workers", "viewer", returns=list[WorkerView])
def workers(query: WorkerListing) -> Response:
    """Frameworks' workers and the consumers of streams and RabbitMQ, with what each holds."""

    def encode() -> CachedBody:
        listed = list_workers(query.q, query.sort, query.queue)
        rows = [row for row in listed if query.state in (None, row.state)]
        page = list(map(_view, rows[query.cursor : query.cursor + query.limit]))
        return CachedBody(msgspec.json.encode(page), "application/json", level=1)

    return cached(query, encode).response()


def _view(row: WorkerRow) -> WorkerView:
    framework = row.queues[0].framework
    return WorkerView(
        broker=row.broker,
        name=row.name,
        host=row.host,
        framework=framework.name if framework else None,
        group=row.group,
        queues=[queue.id for queue in row.queues],
        state=row.state,
        stale=row.stale,
        last_seen_at=row.last_seen_at,
        holds=row.holds,
        held_since=row.held_since,
        tasks=[
            HeldTaskView(each.task.id, each.task.task, each.task.started_at, each.queue.id)
            for each in masked_tasks(row)
        ],
    )
