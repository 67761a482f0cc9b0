"""A queue together with what its broker's snapshot says of it, and the order of such rows."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from msgspec import Struct

from dashboard.model.finding import LiveFinding
from dashboard.model.incident import LiveIncident
from dashboard.model.queue import Queue
from dashboard.model.settings import Contact
from dashboard.model.snapshot import Snapshot, Trend
from dashboard.web.context import fleet, services

R = TypeVar("R")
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
    def contact(self) -> Contact:
        queue = self.queue
        return services().settings.contact_for(queue.broker, queue.scope, queue.name)

    @property
    def owner(self) -> str | None:
        return self.contact.owner

    @property
    def oldest_at(self) -> float | None:
        return self.queue.figures.oldest_at


def row_of(queue_id: str) -> Row:
    queue = fleet().queue(queue_id)
    return Row(queue, fleet().snapshot(queue.broker))


def in_order(rows: Sequence[R], sorts: dict[str, Callable[[R], Any]], sort: str) -> list[R]:
    """`-name` reverses `name`. A row whose key is None comes last, whichever way they go."""
    keys = map(sorts.get(sort.lstrip("-"), sorts["worst"]), rows)
    keyed = list(zip(keys, rows, strict=True))
    known = [each for each in keyed if each[0] is not None]
    known.sort(key=itemgetter(0), reverse=sort.startswith("-"))
    return [row for _, row in known] + [row for key, row in keyed if key is None]
