"""Watching Pub/Sub channels. They belong to the whole server, and are shown under one database."""

from collections import Counter
from collections.abc import Callable

from dashboard.brokers.base import MAX_QUEUES
from dashboard.brokers.redis.node import Node, failed
from dashboard.brokers.redis.watch.base import BOOKKEEPING
from dashboard.model.details import ChannelDetails
from dashboard.model.names import queue_id, to_bytes, to_text
from dashboard.model.queue import Figures, Queue
from dashboard.model.settings import Settings

_LINGER_SECONDS = 600  # a channel stays listed this long after its last subscriber left


class ChannelWatch:
    def __init__(
        self, broker: str, scope: str, settings: Settings, is_tailed: Callable[[bytes], bool]
    ) -> None:
        self.patterns: int | None = None
        self.gap: str | None = None
        self._broker, self._scope = broker, scope
        self._watches = settings.brokers[broker].watches
        self._is_tailed = is_tailed
        self._declared = {
            to_bytes(rule.match) for rule in settings.declared_on(broker) if rule.kind == "channel"
        }
        self._last_seen: dict[bytes, float] = {}

    def announce(self, channel: bytes, now: float) -> None:
        self._last_seen = self._last_seen | {channel: now}  # a copy, as a poll may be reading it

    def read(self, nodes: list[Node], now: float) -> dict[str, Queue]:
        subscribers: Counter[bytes] = Counter()
        self.patterns, self.gap = 0, None
        for node in nodes:
            listed, patterns = node.ask([("PUBSUB", "CHANNELS"), ("PUBSUB", "NUMPAT")])
            if failed(listed) or failed(patterns):
                self.patterns, self.gap = None, "Without PUBSUB, channels are unknown."
                return self._describe(dict.fromkeys(self._declared))
            self.patterns += patterns
            wanted = [c for c in listed if not BOOKKEEPING.search(c) and self._watches(to_text(c))]
            if wanted:
                (counts,) = node.ask([("PUBSUB", "NUMSUB", *wanted[:MAX_QUEUES])])
                if not failed(counts):
                    subscribers.update(dict(zip(counts[::2], counts[1::2], strict=True)))
        seen = self._last_seen | dict.fromkeys(subscribers, now)
        newest = sorted(seen.items(), key=lambda item: -item[1])[: len(subscribers) + 200]
        self._last_seen = {name: at for name, at in newest if now - at < _LINGER_SECONDS}
        names = (*self._declared, *self._last_seen)
        return self._describe({n: max(0, subscribers[n] - self._is_tailed(n)) for n in names})

    def _describe(self, subscribers: dict[bytes, int | None]) -> dict[str, Queue]:
        queues = (
            Queue(
                id=queue_id(self._broker, self._scope, "channel", to_text(channel)),
                broker=self._broker,
                scope=self._scope,
                name=to_text(channel),
                kind="channel",
                can=frozenset({"publish"}),
                read_by="tail",
                declared=channel in self._declared,
                error=self.gap,
                figures=Figures(consumers=count),
                details=ChannelDetails(self.patterns),
            )
            for channel, count in subscribers.items()
        )
        return {queue.id: queue for queue in queues}
