"""A queue's figures from the management API. They count everyone's messages, and come late."""

import re
from operator import add, sub

from msgspec import Struct
from msgspec.structs import astuple, replace

from dashboard.brokers.rabbitmq.management import UNNAMEABLE, Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused

LAG_SECONDS = 5.5  # RabbitMQ gathers its statistics, and a quorum queue's totals, every five
_HISTORY_SECONDS = 10  # before the job, from which the queue's usual behaviour is learnt
_GATHERING_SECONDS = 0.3  # for what RabbitMQ has gathered to show in the API
_COUNTERS = ("name", "message_stats")
_TOTALS = ("name", "messages", "messages_ready", "messages_unacknowledged")


class Counts(Struct, frozen=True, gc=False):
    published: int = 0  # dead letters that arrive are not among them
    delivered: int = 0  # to be acknowledged, and including redeliveries
    auto_acked: int = 0  # delivered to a consumer that does not acknowledge
    redelivered: int = 0
    acked: int = 0

    @classmethod
    def of(cls, stats: Row) -> "Counts":
        get = stats.get
        delivered = get("deliver", 0) + get("get", 0)
        auto_acked = get("deliver_no_ack", 0) + get("get_no_ack", 0)
        return cls(get("publish", 0), delivered, auto_acked, get("redeliver", 0), get("ack", 0))

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*map(sub, astuple(self), astuple(other)))

    def has_same_deliveries(self, other: "Counts") -> bool:
        """Publishes are gathered on one timer, and all the other counts together on another."""
        return replace(self, published=other.published) == other

    @property
    def all_deliveries(self) -> int:
        return self.delivered + self.auto_acked

    @property
    def first_deliveries(self) -> int:
        return self.all_deliveries - self.redelivered

    @property
    def unacked(self) -> int:
        """Deliveries that are held, or that were rejected or handed back."""
        return self.delivered - self.acked

    @property
    def held_or_rejected(self) -> int:
        """The same, less those that were handed back and have been delivered again."""
        return self.unacked - self.redelivered

    @property
    def undelivered(self) -> int:
        """Messages that wait, or that expired or were purged."""
        return self.published - self.first_deliveries


class Totals(Struct, frozen=True):
    ready: int
    held: int
    messages: int  # with those that wait for a retry or to be dead-lettered


class Baseline(Struct, frozen=True, kw_only=True):
    """The queue at the last gathering before the job, from which everything is counted.

    Its lengths are gathered at other moments than its counts, so they can only be estimated.
    """

    counts: Counts
    likely_ready: int
    most_ready: int  # however far apart its publishes and deliveries were gathered
    likely_held: int
    most_held: int  # more than this would not fit the consumers' prefetch, or the counts
    rejection_rate: float  # a second

    @classmethod
    def of(cls, row: Row) -> "Baseline":
        counts, history = _counts(row), _history(row)
        rises = [counts - each for each in history]
        ready, held = row.get("messages_ready") or 0, row.get("messages_unacknowledged") or 0
        most_ready = min(counts.undelivered, ready + rises[-1].published)
        if history[-1].undelivered < 0:  # a lasting deficit comes from dead letters that arrived
            most_ready = max(0, most_ready)
        limits = [each.get("prefetch_count") for each in row.get("consumer_details") or ()]
        prefetch = sum(limits) if all(limits) else 0
        lately_unacked = max(rise.unacked for rise in rises) if rises[-1].acked else 0
        # Messages wait only when every consumer holds all that its prefetch allows.
        likely_held = max(held, lately_unacked, prefetch if ready else 0)
        rejected = rises[-1].held_or_rejected - held
        return cls(
            counts=counts,
            likely_ready=max(0, min(counts.undelivered, ready)),
            most_ready=most_ready,
            likely_held=max(0, min(counts.held_or_rejected, likely_held)),
            most_held=min(counts.held_or_rejected, prefetch or counts.held_or_rejected),
            rejection_rate=rejected / _HISTORY_SECONDS if rejected > 2 else 0,
        )


class Counters:
    def __init__(self, management: Management, vhost: str, name: str) -> None:
        self._management, self._vhost, self._name = management, vhost, name
        self.exist = management.about().has_statistics and not {name, vhost} & UNNAMEABLE
        self._read_at = monotonic()
        samples = {"msg_rates_age": str(_HISTORY_SECONDS), "msg_rates_incr": "5"}
        row = self._read(*_TOTALS, "consumer_details", **samples) if self.exist else {}
        self.baseline = Baseline.of(row)
        self.since = Counts()  # the rise of each counter since the baseline
        self.as_of = self._read_at - LAG_SECONDS  # every earlier delivery and ack is in `since`
        self._was_busy = bool(row.get("messages"))

    def most_held_before(self, totals: Totals) -> int:
        """Deliveries from before the baseline, whose acknowledgements could pass for ours."""
        most_held = self.baseline.most_held if self._was_busy or totals.messages else 0
        return max(self.baseline.likely_held, most_held)

    def update(self) -> None:
        asked_at, since = monotonic(), _counts(self._read()) - self.baseline.counts
        self.as_of = max(self.as_of, asked_at - LAG_SECONDS)
        if not since.has_same_deliveries(self.since):  # so they were gathered since the last look
            self.as_of = max(self.as_of, self._read_at - _GATHERING_SECONDS)
        self.since, self._read_at = since, asked_at
        # If more has left than has come since, the queue was not empty at the baseline.
        self._was_busy |= since.unacked < 0 or since.undelivered < -1

    def totals(self) -> Totals | None:
        """Asks for a listing, as only that gives a classic queue's lengths as they are now."""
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


def _history(row: Row) -> list[Counts]:
    """The counts at the last few gatherings, latest first."""
    samples: dict[int, Row] = {}
    for name, details in (row.get("message_stats") or {}).items():
        for age, each in enumerate(details.get("samples", ()) if isinstance(details, dict) else ()):
            samples.setdefault(age, {})[name.removesuffix("_details")] = each["sample"]
    return [*map(Counts.of, samples.values())] or [_counts(row)]
