"""Prometheus metrics. An unknown or stale figure has no sample.

The text is written here, since prometheus_client takes longer over it than a whole poll does.
"""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from flask import Blueprint, Response

from dashboard.model.fleet import Fleet
from dashboard.model.incident import Incident
from dashboard.model.queue import Queue
from dashboard.model.snapshot import Snapshot
from dashboard.model.tasks import WorkerState
from dashboard.web.assets import CachedBody
from dashboard.web.context import allow, fleet, services
from dashboard.web.panels import cached

pages = Blueprint("metrics", __name__)

_QUEUE = ("broker", "scope", "queue")
METRICS = {
    "queue_ready": ("Messages waiting; for a stream, its worst group's lag.", _QUEUE),
    "queue_in_flight": ("Messages delivered and not acknowledged.", _QUEUE),
    "queue_consumers": ("Consumers or subscribers.", _QUEUE),
    "queue_oldest_seconds": ("Age of the oldest waiting or pending message.", _QUEUE),
    "queue_tasks": ("A job framework's tasks in each state.", (*_QUEUE, "state")),
    "queue_workers": ("A job framework's workers in each state.", (*_QUEUE, "state")),
    "group_lag": ("Entries that a group has yet to read.", (*_QUEUE, "group")),
    "group_pending": ("Entries that a group has read and not acknowledged.", (*_QUEUE, "group")),
    "finding": ("1 while a finding stands and is not silenced.", (*_QUEUE, "code", "severity")),
    "incident": (
        "1 while an incident is open and is not silenced.",
        (*_QUEUE, "group", "cause", "severity", "owner"),
    ),
    "broker_up": ("1 if the last poll succeeded.", ("broker",)),
    "poll_seconds": ("How long the last poll took.", ("broker",)),
    "storage_up": ("1 while the data folder works, and 0 while nothing is being stored.", ()),
}
Lines = dict[str, list[str]]  # by the name of a metric: each sample's labels and value


@pages.get("/metrics")
@allow("viewer")
def metrics() -> Response:
    response = cached("metrics", lambda: CachedBody(_render(fleet()), "text/plain", 1)).response()
    response.content_type = "text/plain; version=0.0.4; charset=utf-8"
    return response


def _render(shown: Fleet) -> bytes:
    lines: Lines = {name: [] for name in METRICS}
    lines["storage_up"].append(f" {float(services().upkeep.storage.state == 'ok')}")
    for snapshot in shown.snapshots:
        _add_broker(lines, snapshot, shown.at)
    text = []
    for name, (meaning, _) in METRICS.items():
        metric = f"queuedeck_{name}"
        header = f"# HELP {metric} {meaning}\n# TYPE {metric} gauge"
        text.append(f"\n{metric}".join([header, *lines[name]]) + "\n")
    return "".join(text).encode()


def _add_broker(lines: Lines, snapshot: Snapshot, now: float) -> None:
    """Labels are in the order of their names. A `place` is the two that name a queue."""
    broker, fresh = f'broker="{_escaped(snapshot.name)}"', not snapshot.stale
    if snapshot.state not in ("starting", "internal-error"):  # neither says if the broker is up
        lines["broker_up"].append(f"{{{broker}}} {float(fresh)}")
    if fresh and snapshot.poll_ms is not None:
        lines["poll_seconds"].append(f"{{{broker}}} {snapshot.poll_ms / 1000}")
    places: dict[str | None, str] = {None: _place("", "")}
    used = set()
    for queue in snapshot.queues.values() if fresh else ():
        place = _place(queue.scope, queue.name)
        if place in used:  # a channel, or another framework's queue, of the same name
            place = _place(queue.scope, f"{queue.key or queue.name} ({queue.kind})")
        used.add(place)
        places[queue.id] = place
        _add_queue(lines, broker, place, queue, now)
    lines["finding"] += dict.fromkeys(
        f'{{{broker},code="{each.code}",{places[queue_id]},severity="{each.severity}"}} 1.0'
        for queue_id, findings in snapshot.findings_by_queue.items()
        for each in findings
        if not each.silence and queue_id in places
    )
    # Also while the figures are stale: an alert that resolved then would say that all is well.
    lines["incident"] += dict.fromkeys(
        _incident(broker, each.record, places)
        for each in snapshot.incidents
        if each.needs_attention
    )


def _add_queue(lines: Lines, broker: str, place: str, queue: Queue, now: float) -> None:
    figures, own = queue.figures, f"{broker},{place}"
    if figures.ready is not None and figures.ready_exact:
        lines["queue_ready"].append(f"{{{own}}} {figures.ready}.0")
    if figures.in_flight is not None:
        lines["queue_in_flight"].append(f"{{{own}}} {figures.in_flight}.0")
    if figures.consumers is not None:
        lines["queue_consumers"].append(f"{{{own}}} {figures.consumers}.0")
    if figures.oldest_waiting_exact and (oldest := figures.oldest_at):
        lines["queue_oldest_seconds"].append(f"{{{own}}} {max(0, now - oldest):.1f}")
    for group in queue.groups:
        labels = f'{{{broker},group="{_escaped(group.name)}",{place}}}'
        if group.lag is not None and group.lag_exact:
            lines["group_lag"].append(f"{labels} {group.lag}.0")
        lines["group_pending"].append(f"{labels} {group.pending}.0")
    if tasks := queue.tasks:
        lines["queue_tasks"] += _by_state(own, tasks.states.items())
        if tasks.workers is not None:
            states = Counter(each.state for each in tasks.workers)
            counts = ((each, states[each]) for each in get_args(WorkerState))
            lines["queue_workers"] += _by_state(own, counts)


def _by_state(labels: str, counts: Iterable[tuple[str, int | None]]) -> list[str]:
    return [f'{{{labels},state="{state}"}} {n}.0' for state, n in counts if n is not None]


def _incident(broker: str, record: Incident, places: dict[str | None, str]) -> str:
    place = places.get(record.queue) or _place(*(record.place or ("", "", ""))[1:])
    group, owner = _escaped(record.group or ""), _escaped(record.queue_owner or "")
    labels = f'{broker},cause="{record.cause}",group="{group}",owner="{owner}",{place}'
    return f'{{{labels},severity="{record.severity}"}} 1.0'


def _place(scope: str, queue: str) -> str:
    return f'queue="{_escaped(queue)}",scope="{_escaped(scope)}"'


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
