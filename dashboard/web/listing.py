"""Queues filtered and sorted, for the overview and for its JSON twin."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from dashboard.model.finding import SEVERITY_RANK, LiveFinding
from dashboard.model.incident import LiveIncident
from dashboard.model.queue import Queue
from dashboard.model.snapshot import Snapshot, Trend
from dashboard.web.context import fleet
from dashboard.web.panels import cached

_NO_TREND = Trend()


class Row(Struct, frozen=True, gc=False):
    queue: Queue
    snapshot: Snapshot

    @property
    def trend(self) -> Trend:
        return (
            _NO_TREND if self.snapshot.stale else self.snapshot.trends.get(self.queue.id, _NO_TREND)
        )

    @property
    def findings(self) -> tuple[LiveFinding, ...]:
        return self.snapshot.findings_by_queue.get(self.queue.id, ())

    @property
    def alarm(self) -> LiveIncident | None:
        return self.snapshot.alarms.get(self.queue.id)

    @property
    def oldest_at(self) -> float | None:
        moments = self.queue.figures.oldest_waiting_at, self.queue.figures.oldest_pending_at
        return min(filter(None, moments), default=None)


def row_of(queue_id: str) -> Row:
    queue = fleet().queue(queue_id)
    return Row(queue, fleet().snapshot(queue.broker))


def _most(value: float | None) -> float:
    """Sorts the largest first, and the unknown last."""
    return 1 if value is None else -value


def _worst(row: Row) -> Any:
    """Within a severity, by name: rows that swapped at every poll could not be read or clicked."""
    return -SEVERITY_RANK[alarm.severity] if (alarm := row.alarm) else 0


SORTS: dict[str, Callable[[Row], Any]] = {
    "worst": _worst,
    "name": lambda row: 0,
    "kind": lambda row: (row.queue.kind, row.queue.role or ""),
    "waiting": lambda row: _most(row.queue.figures.ready),
    "in_flight": lambda row: _most(row.queue.figures.in_flight),
    "oldest": lambda row: row.oldest_at or float("inf"),
    "rate": lambda row: _most(row.trend.in_rate),
    "consumers": lambda row: _most(row.queue.figures.consumers),
}


def list_queues(words: str, sort: str) -> list[Row]:
    """Each word must be in the queue's name, or be one of its labels."""

    def by_name() -> list[Row]:
        rows = [Row(queue, each) for each in fleet().snapshots for queue in each.queues.values()]
        return sorted(rows, key=lambda row: row.queue.name.casefold())

    rows = cached("rows", by_name)
    for word in words.casefold().split():
        rows = [row for row in rows if word in row.queue.name.casefold() or word in _labels(row)]
    rows = sorted(rows, key=SORTS.get(sort.lstrip("-"), _worst))
    return rows[::-1] if sort.startswith("-") else rows


def _labels(row: Row) -> tuple[str | None, ...]:
    queue = row.queue
    framework = queue.framework.name.casefold() if queue.framework else None
    codes = (each.code for each in (*row.findings, row.alarm) if each)
    tasks = queue.tasks
    marks = {"paused": tasks.paused, "failed": tasks.states.get("failed")} if tasks else {}
    marked = (name for name, is_so in marks.items() if is_so)
    return queue.kind, queue.role, queue.broker.casefold(), framework, *codes, *marked
