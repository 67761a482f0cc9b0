"""A queue's figures from the management API. They count everyone's messages, and come late."""

import re
import time

from msgspec import Struct
from msgspec.structs import astuple

from dashboard.brokers.rabbitmq.management import UNNAMEABLE, Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.model.errors import Refused

LAG_SECONDS = 5.5  # RabbitMQ gathers its statistics, and a quorum queue's totals, every five
_GATHERING_SECONDS = 0.3
_COUNTERS = ("name", "message_stats", "messages_unacknowledged")
_TOTALS = ("name", "messages", "messages_ready", "messages_unacknowledged")


class Counts(Struct, frozen=True):
    published: int = 0  # dead letters that arrive are not among them
    delivered: int = 0  # for acknowledgement
    auto_acked: int = 0
    redelivered: int = 0
    acked: int = 0

    @classmethod
    def of(cls, stats: Row) -> "Counts":
        def total(*names: str) -> int:
            return sum(stats.get(name, 0) for name in names)

        return cls(
            total("publish"),
            total("deliver", "get"),
            total("deliver_no_ack", "get_no_ack"),
            total("redeliver"),
            total("ack"),
        )

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*(a - b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def unacked(self) -> int:
        """Deliveries that are held, or that were rejected or handed back."""
        return self.delivered - self.acked

    @property
    def undelivered(self) -> int:
        """Messages that wait, or that expired or were purged."""
        return self.published + self.redelivered - self.delivered - self.auto_acked


class Totals(Struct, frozen=True):
    ready: int
    held: int
    messages: int  # with those that wait for a retry or to be dead-lettered


class Counters:
    def __init__(self, management: Management, vhost: str, name: str) -> None:
        self._management, self._vhost, self._name = management, vhost, name
        self.exist = management.about().has_statistics and not {name, vhost} & UNNAMEABLE
        # Starting from the last gathering errs on the side of too many of each.
        self.since = Counts()
        self.as_of = -float("inf")  # all that happened before this has been counted
        self.earlier_holds = 0  # how far `since.unacked` may be too low
        self._start, self._read_at = Counts(), time.monotonic()
        if self.exist:
            row = self._read(msg_rates_age="10", msg_rates_incr="5")
            self._start, self.earlier_holds = _counts(row), _held_at_gathering(row)

    def update(self) -> None:
        asked_at, since = time.monotonic(), _counts(self._read()) - self._start
        gathered_at = self._read_at - _GATHERING_SECONDS if since != self.since else -float("inf")
        self.as_of = max(self.as_of, gathered_at, asked_at - LAG_SECONDS)
        self.since, self._read_at = since, asked_at

    def totals(self) -> Totals | None:
        """Fresh for a classic queue. Only a listing has them."""
        name = amqp_name(self._name)
        only = {"page": "1", "name": f"^{re.escape(name)}$", "use_regex": "true"}
        page = self._management.get("queues", self._vhost, **only, **TOTALS_ONLY, columns=_TOTALS)
        rows = page["items"] if isinstance(page, dict) else []
        match [row for row in rows if row and row["name"] == name]:
            case [{"messages_ready": ready, "messages_unacknowledged": held, "messages": messages}]:
                return Totals(ready, held, max(messages, ready + held))
        return None

    def _read(self, **options: str) -> Row:
        path = ("queues", self._vhost, self._name)
        row: Row | None = self._management.get(*path, columns=_COUNTERS, **options)
        if row is None:
            raise Refused("gone", f"{self._name} no longer exists.")
        return row


def _counts(row: Row) -> Counts:
    return Counts.of(row.get("message_stats") or {})


def _held_at_gathering(row: Row) -> int:
    """At most so many of the unacknowledged deliveries that were last counted were no failures."""
    stats = row.get("message_stats") or {}
    names = ("deliver", "get", "ack")
    series = [stats.get(f"{name}_details", {}).get("samples", ()) for name in names]
    earlier = [
        Counts.of({name: each["sample"] for name, each in zip(names, samples, strict=True)})
        for samples in zip(*series, strict=False)
    ]
    rises = [Counts.of(stats) - each for each in earlier] or [Counts()]
    is_working = row.get("messages_unacknowledged") or any(rise.acked for rise in rises)
    return max(0, *(rise.unacked for rise in rises)) if is_working else 0
