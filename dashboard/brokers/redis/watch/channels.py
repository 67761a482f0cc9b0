"""Watching Pub/Sub channels. They belong to the whole server, and are shown under one database."""

from collections import Counter
from collections.abc import Callable

from dashboard.brokers.base import MAX_QUEUES
from dashboard.brokers.redis.listening import own_patterns
from dashboard.brokers.redis.node import Command, Node, failed
from dashboard.brokers.redis.read.tail import Subscriptions
from dashboard.brokers.redis.watch.base import BOOKKEEPING
from dashboard.model.details import ChannelDetails
from dashboard.model.names import queue_id, to_bytes, to_text
from dashboard.model.queue import Figures, Queue
from dashboard.model.settings import Settings

_LINGER_SECONDS = 600  # a channel stays listed this long after its last subscriber left


class ChannelWatch:
    def __init__(self, broker: str, scope: str, settings: Settings, tails: Subscriptions) -> None:
        self.patterns: int | None = None
        self.gap: str | None = None
        self._broker, self._scope = broker, scope
        self._watches = settings.brokers[broker].watches
        self._tails = tails
        self._declared = {
            to_bytes(rule.match) for rule in settings.declared_on(broker) if rule.kind == "channel"
        }
        self._last_seen: dict[bytes, float] = {}
        self._sharded: Counter[bytes] = Counter()  # subscribers, less ourselves
        self._plain: Counter[bytes] = Counter()
        self._last_sharded: set[bytes] = set()  # those ever seen with a shard subscriber
        self._has_shards = True  # until the server refuses the question, as 6.2 does

    def announce(self, channel: bytes, now: float) -> None:
        self._last_seen = self._last_seen | {channel: now}  # a copy, as a poll may be reading it

    def is_sharded(self, channel: bytes) -> bool:
        return channel in self._last_sharded

    def publish_commands(self, channel: bytes) -> list[str]:
        """A sharded channel and a plain one of the same name are separate, and shown as one."""
        if not self.is_sharded(channel):
            return ["PUBLISH"]
        return ["SPUBLISH", "PUBLISH"] if self._plain[channel] else ["SPUBLISH"]

    def read(
        self, nodes: list[Node], replicas: list[Node], now: float, hides: Callable[[bytes], bool]
    ) -> dict[str, Queue]:
        """`replicas`: those of a cluster, to which clients may subscribe too.

        `hides`: whether a channel is a framework's own.
        """
        plain, sharded = Counter[bytes](), Counter[bytes]()
        self.patterns, self.gap = 0, None
        asked: list[Command] = [
            ("PUBSUB", each) for each in ("CHANNELS", "NUMPAT", "SHARDCHANNELS")
        ]
        for node in (*nodes, *replicas):
            replies = node.ask(asked[: 2 + self._has_shards]) if node in nodes else None
            if not (replies := replies or node.ask_if_up(asked[: 2 + self._has_shards])):
                continue
            listed, patterns, *shards = replies
            if failed(listed) or failed(patterns):
                self.patterns, self.gap = None, "Without PUBSUB, channels are unknown."
                return self._describe(dict.fromkeys(self._declared))
            self.patterns += max(0, patterns - own_patterns(node))
            plain.update(self._count(node, "NUMSUB", listed))
            self._has_shards = bool(shards) and not failed(shards[0])
            sharded.update(self._count(node, "SHARDNUMSUB", shards[0] if self._has_shards else []))
        seen = self._last_seen | dict.fromkeys(plain | sharded, now)
        shown = (item for item in seen.items() if not hides(item[0]))
        newest = sorted(shown, key=lambda item: -item[1])[: len(plain) + len(sharded) + 200]
        self._last_seen = {name: at for name, at in newest if now - at < _LINGER_SECONDS}
        self._last_sharded = (self._last_sharded | sharded.keys()) & self._last_seen.keys()
        self._plain = plain - Counter(self._tails.own("SUBSCRIBE"))
        self._sharded = sharded - Counter(self._tails.own("SSUBSCRIBE"))
        names = (*self._declared, *self._last_seen)
        return self._describe({name: self._plain[name] + self._sharded[name] for name in names})

    def probe_again(self) -> None:
        self._has_shards = True

    def _count(self, node: Node, command: str, listed: list[bytes]) -> dict[bytes, int]:
        wanted = [c for c in listed if not BOOKKEEPING.search(c) and self._watches(to_text(c))]
        replies = node.ask([("PUBSUB", command, *wanted[:MAX_QUEUES])]) if wanted else None
        if not replies or failed(counts := replies[0]):
            return {}
        return dict(zip(counts[::2], counts[1::2], strict=True))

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
