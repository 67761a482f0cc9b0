"""Which queues cannot be reached, because their node is down or they have no quorum.

A listing of totals does not show that by itself. RabbitMQ 4 leaves such queues out of it, and 3.10
goes on giving a quorum queue's last counts, as `running`.
"""

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.watch.consumers import QueueKey
from dashboard.brokers.rabbitmq.watch.topology import display_name
from dashboard.model.clock import monotonic
from dashboard.model.details import AmqpDetails
from dashboard.model.queue import Figures, Queue
from dashboard.model.reading import Outage
from dashboard.model.wording import listed

PLACE_COLUMNS = ("name", "vhost", "type", "state", "node", "leader", "members", "online")
_SETTLING_SECONDS = 5  # an election, or a new queue's start, is over by then
_REBINDING_SECONDS = 10  # a classic queue's bindings are listed again by then, once it is back
_RECOUNT_SECONDS = 8  # a new leader reports 0 until it counts, which it does every five


class Absence(Struct, frozen=True):
    reason: str  # a sentence about the queue
    nodes: tuple[str, ...] = ()  # that it is waiting for
    is_replicated: bool = False


def by_key(rows: list[Row]) -> dict[QueueKey, Row]:
    return {(display_name(row["vhost"]), display_name(row["name"])): row for row in rows}


def absence_of(row: Row) -> Absence | None:
    state, node = row.get("state"), row.get("node")
    is_replicated = row.get("type") in ("quorum", "stream")
    members, online = row.get("members"), row.get("online")
    if is_replicated and isinstance(members, list) and isinstance(online, list):
        away = sorted(set(members) - set(online))
        if away and 2 * len(away) >= len(members):
            return Absence(f"It has no quorum without {listed(away)}.", tuple(away), True)
    if state not in ("down", "crashed", "stopped", "minority"):
        return None
    if is_replicated:
        return Absence("It has no leader at the moment.", is_replicated=True)
    if state == "down" and node:
        return Absence(f"Its node, {node}, is down.", (node,))
    return Absence(f"RabbitMQ reports it as {state} on {node or 'its node'}.")


def out_of_reach(described: Queue, reason: str) -> Queue:
    refusal = refusals.down(described.name, reason)
    return replace(
        described,
        can=frozenset(),
        cannot={**described.cannot, **dict.fromkeys(described.can, refusal)},
        figures=Figures(),
        details=AmqpDetails(described.policy),
        error=reason,
        is_down=True,
    )


class Availability:
    def __init__(self, management: Management, vhost: str | None) -> None:
        self.absent: dict[QueueKey, Absence] = {}  # replaced, as any thread reads it
        self._management, self._vhost = management, vhost
        self._since: dict[QueueKey, float] | None = None  # None before the first poll
        self._leaders: dict[QueueKey, object] = {}
        self._recounted_by: dict[QueueKey, float] = {}
        self._rebound_by = -math.inf

    def update(
        self, totals: Mapping[QueueKey, Row], known: Mapping[QueueKey, Row]
    ) -> dict[QueueKey, Absence]:
        """Returns the absences that have begun, changed or ended. `known`: the statistics' rows."""
        now = monotonic()
        absent = {key: why for key, row in totals.items() if (why := absence_of(row))}
        # A temporary queue goes with its node, and comes and goes too often to ask after.
        unlisted = [
            key
            for key in known.keys() - totals.keys()
            if known[key].get("durable") and not known[key].get("exclusive")
        ]
        if unlisted:
            listing = self._management.listing
            places = by_key(listing("queues", self._vhost, PLACE_COLUMNS, disable_stats="true"))
            uncounted = Absence("RabbitMQ has no counts for it at the moment.", is_replicated=True)
            absent |= {k: absence_of(places[k]) or uncounted for k in unlisted if k in places}
        self._note_leaders(totals, absent, now)
        if not all(each.is_replicated for each in absent.values()):
            self._rebound_by = now + _REBINDING_SECONDS
        since, first = self._since or {}, -math.inf if self._since is None else now
        self._since = {key: since.get(key, first) for key in absent}
        before, self.absent = self.absent, absent
        return dict(before.items() ^ absent.items())

    def may_be_false_zero(self, key: QueueKey, totals: Row) -> bool:
        return key in self._recounted_by and not totals.get("messages")

    def outage(self, down: tuple[str, ...], watched: Mapping[QueueKey, str]) -> Outage | None:
        """`down`: the nodes that the broker says are. `watched`: the names of absent queues."""
        settled_at, since = monotonic() - _SETTLING_SECONDS, self._since or {}
        lasting = {key: self.absent[key] for key in watched if down or since[key] <= settled_at}
        if not (down or lasting):
            return None
        return Outage(
            nodes=down or tuple(sorted({n for each in lasting.values() for n in each.nodes})),
            queues={watched[key]: each.reason for key, each in lasting.items()},
            has_classic_queues=monotonic() < self._rebound_by,
        )

    def _note_leaders(
        self, totals: Mapping[QueueKey, Row], absent: Mapping[QueueKey, Absence], now: float
    ) -> None:
        leaders = {k: row.get("leader") for k, row in totals.items() if row.get("type") == "quorum"}
        self._recounted_by = {key: at for key, at in self._recounted_by.items() if at > now}
        for key, leader in leaders.items():
            if key in absent or key in self.absent or self._leaders.get(key, leader) != leader:
                self._recounted_by[key] = now + _RECOUNT_SECONDS
        self._leaders = leaders
