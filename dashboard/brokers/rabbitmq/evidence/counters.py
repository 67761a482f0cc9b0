"""A queue's figures from the management API. They count everyone's messages, and come late."""

import re

from msgspec import Struct
from msgspec.structs import astuple, replace

from dashboard.brokers.rabbitmq.management import UNNAMEABLE, Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused

LAG_SECONDS = 5.5  # RabbitMQ gathers its statistics, and a quorum queue's totals, every five
_EARLIER_SECONDS = 10
_GATHERING_SECONDS = 0.3
_COUNTERS = ("name", "message_stats")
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

    def has_same_deliveries(self, other: "Counts") -> bool:
        """Publishes are gathered on one timer, and all the other counts together on another."""
        return replace(self, published=other.published) == other

    @property
    def handed_out(self) -> int:
        return self.delivered + self.auto_acked

    @property
    def unacked(self) -> int:
        """Deliveries that are held, or that were rejected or handed back."""
        return self.delivered - self.acked

    @property
    def undelivered(self) -> int:
        """Messages that wait, or that expired or were purged."""
        return self.published + self.redelivered - self.handed_out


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
        self.as_of = -float("inf")  # every delivery and acknowledgement before this is counted
        self.usual_rejections = 0.0  # a second, before we began
        self.held_before = 0  # about how many consumers held at the last gathering
        self.ready_before = 0  # and about how many were waiting
        self.most_ready_before = 0  # the same, however far apart its counters were gathered
        self._was_busy = False
        self._prefetch: int | None = None  # of all its consumers together, if each has a limit
        self._start, self._read_at = Counts(), monotonic()
        if self.exist:
            samples = {"msg_rates_age": str(_EARLIER_SECONDS), "msg_rates_incr": "5"}
            self._begin(self._read(*_TOTALS, "consumer_details", **samples))

    def most_held_before(self, totals: Totals) -> int:
        """Deliveries from before we began. Their acknowledgements could hide failures of ours."""
        if self._was_busy or totals.messages:
            most = self._start.unacked - self._start.redelivered
            return max(self.held_before, min(most, self._prefetch or most))
        return self.held_before

    def _begin(self, row: Row) -> None:
        self._start, self._was_busy = _counts(row), bool(row.get("messages"))
        earlier = _earlier(row)
        rises = [self._start - each for each in earlier]
        held = row.get("messages_unacknowledged") or 0
        rejected = rises[-1].unacked - rises[-1].redelivered - held
        self.usual_rejections = rejected / _EARLIER_SECONDS if rejected > 2 else 0
        risen = max(rise.unacked for rise in rises) if rises[-1].acked else 0
        self.ready_before = max(0, min(self._start.undelivered, row.get("messages_ready") or 0))
        unseen = (row.get("messages_ready") or 0) + rises[-1].published
        self.most_ready_before = min(self._start.undelivered, unseen)
        if earlier[-1].undelivered < 0:  # not a gap between gatherings, but dead letters that came
            self.most_ready_before = max(0, self.most_ready_before)
        limits = [each.get("prefetch_count") for each in row.get("consumer_details") or ()]
        self._prefetch = sum(limits) if limits and all(limits) else None
        saturated = self._prefetch if row.get("messages_ready") else 0
        most = self._start.unacked - self._start.redelivered
        self.held_before = max(0, min(most, max(held, risen, saturated or 0)))

    def update(self) -> None:
        asked_at, since = monotonic(), _counts(self._read()) - self._start
        self.as_of = max(self.as_of, asked_at - LAG_SECONDS)
        if not since.has_same_deliveries(self.since):
            self.as_of = max(self.as_of, self._read_at - _GATHERING_SECONDS)
        self.since, self._read_at = since, asked_at
        self._was_busy |= since.unacked < 0 or since.undelivered < -1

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

    def _read(self, *more: str, **options: str) -> Row:
        path = ("queues", self._vhost, self._name)
        row: Row | None = self._management.get(*path, columns=(*_COUNTERS, *more), **options)
        if row is None:
            raise Refused("gone", f"{self._name} no longer exists.")
        return row


def _counts(row: Row) -> Counts:
    return Counts.of(row.get("message_stats") or {})


def _earlier(row: Row) -> list[Counts]:
    """The counts at the last few gatherings, latest first."""
    samples: dict[int, Row] = {}
    for name, details in (row.get("message_stats") or {}).items():
        for age, each in enumerate(details.get("samples", ()) if isinstance(details, dict) else ()):
            samples.setdefault(age, {})[name.removesuffix("_details")] = each["sample"]
    return [*map(Counts.of, samples.values())] or [_counts(row)]
