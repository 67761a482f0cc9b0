"""Who consumes each queue, and when they last acknowledged anything."""

import re
from collections import Counter, defaultdict

from dashboard.brokers.frameworks import FRAMEWORKS
from dashboard.brokers.rabbitmq.management import Row
from dashboard.brokers.rabbitmq.watch.topology import display_name
from dashboard.model.details import Consumer
from dashboard.model.queue import Framework

OWN_TAG = "queuedeck."
CONSUMER_COLUMNS = (
    *("queue", "consumer_tag", "prefetch_count", "ack_required", "channel_details"),
    *("exclusive", "activity_status"),
)
CHANNEL_COLUMNS = (
    *("name", "messages_unacknowledged", "global_prefetch_count"),
    *("message_stats.ack", "message_stats.deliver"),
)
_FRAMEWORK_TAGS = {
    re.compile(tag): Framework(name=each.framework, holds_scheduled=each.holds_scheduled)
    for each in FRAMEWORKS
    if (tag := each.consumer_tag)
}
_DIP_SECONDS = 10
QueueKey = tuple[str, str]  # virtual host and name


class AckProgress:
    """When a counter last moved, and since when something has been held without a break."""

    __slots__ = ("_counted_at", "_totals", "count", "held_since", "moved_at")

    def __init__(self) -> None:
        self.count: int | None = None
        self._counted_at = 0.0
        self._totals: tuple[int, int] | None = None
        self.moved_at: float | None = None
        self.held_since: float | None = None

    def note(self, count: int, holding: bool, now: float) -> None:
        if self.count is not None and count > self.count:
            self.moved_at = now
        # The counter may dip for a while. Only if it stays down has it been reset.
        dipped = (
            self.count is not None and count < self.count and now - self._counted_at < _DIP_SECONDS
        )
        if not dipped:
            self.count, self._counted_at = count, now
        self.held_since = (self.held_since or now) if holding else None

    def note_totals(self, ready: int, held: int, may_be_consumers: bool, now: float) -> None:
        """Where nothing counts acknowledgements. Any change may hide some, so restarts the hold.

        `may_be_consumers`: nothing else is known to be taking messages out.
        """
        before, self._totals = self._totals or (ready, held), (ready, held)
        if ready + held < sum(before) and may_be_consumers:
            self.moved_at = now
        since = self.held_since if before == self._totals else None
        self.held_since = (since or now) if held else None


class ConsumerWatch:
    def __init__(self) -> None:
        self.by_queue: dict[QueueKey, tuple[Consumer, ...]] = {}
        self.own: Counter[QueueKey] = Counter()
        self.frameworks: dict[QueueKey, Framework] = {}
        self.standing_by: dict[QueueKey, frozenset[str]] = {}
        self.exclusive: set[QueueKey] = set()
        self.replaced: list[QueueKey] = []  # those whose active consumers have all just gone
        self._active: dict[QueueKey, set[str]] = {}
        self._deliveries: dict[str, AckProgress] = {}
        self._channels: dict[str, AckProgress] = {}

    def update(self, consumers: list[Row], channels: list[Row], now: float) -> None:
        held = {row["name"]: row.get("messages_unacknowledged") for row in channels}
        self._channels = {name: self._channels.get(name) or AckProgress() for name in held}
        self._deliveries = {name: self._deliveries.get(name) or AckProgress() for name in held}
        for row in channels:
            name, stats = row["name"], row.get("message_stats") or {}
            self._channels[name].note(stats.get("ack", 0), bool(held[name]), now)
            # Deliveries that only add to what it holds are no sign that it lets any go.
            self._deliveries[name].note(stats.get("deliver", 0) - (held[name] or 0), False, now)
        limits = {row["name"]: row.get("global_prefetch_count") for row in channels}
        per_channel = Counter(_details(row).get("name") for row in consumers if row["ack_required"])
        by_queue = defaultdict(list)
        self.own, self.frameworks = Counter(), {}
        self.standing_by, self.exclusive = {}, set()
        for row in consumers:
            key = (display_name(row["queue"]["vhost"]), display_name(row["queue"]["name"]))
            details, tag = _details(row), row["consumer_tag"]
            if tag.startswith(OWN_TAG):
                self.own[key] += 1
                continue
            for pattern, framework in _FRAMEWORK_TAGS.items():
                if pattern.fullmatch(tag):
                    self.frameworks[key] = framework
            if row.get("exclusive"):
                self.exclusive.add(key)
            if row.get("activity_status") == "waiting":
                self.standing_by[key] = self.standing_by.get(key, frozenset()) | {display_name(tag)}
            channel = details.get("name", "")
            progress = self._channels.get(channel) or AckProgress()
            # A channel's figures are this consumer's only if it is the only one there.
            pending = held.get(channel) if per_channel[channel] == 1 else None
            by_queue[key].append(
                Consumer(
                    name=display_name(tag),
                    pending=pending if row["ack_required"] else 0,
                    held_since=progress.held_since if pending and row["ack_required"] else None,
                    acked_at=progress.moved_at,
                    received_at=(self._deliveries.get(channel) or progress).moved_at,
                    prefetch=_prefetch(row, limits.get(channel)),
                    host=details.get("peer_host"),
                    connection=details.get("connection_name"),
                    acked_total=progress.count if pending else None,
                )
            )
        self.by_queue = {key: tuple(each) for key, each in by_queue.items()}
        self._note_replaced()

    def _note_replaced(self) -> None:
        before = self._active
        self._active = {
            key: {each.name for each in own} - self.standing_by.get(key, frozenset())
            for key, own in self.by_queue.items()
        }
        self.replaced = [
            key
            for key, names in before.items()
            if names and names.isdisjoint(self._active.get(key, ()))
        ]


def may_share_limit(consumer: Row) -> bool:
    """One with no prefetch of its own may be limited by its channel's."""
    return bool(consumer["ack_required"] and consumer.get("prefetch_count") == 0)


def _prefetch(consumer: Row, of_channel: int | None) -> int | None:
    own: int | None = consumer.get("prefetch_count")
    return min(own or of_channel, of_channel) if of_channel and consumer["ack_required"] else own


def _details(consumer: Row) -> Row:
    """RabbitMQ gives an empty list in place of these while a channel has no statistics."""
    return consumer.get("channel_details") or {}
