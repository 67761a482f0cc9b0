"""Messages that went in a restart: the transient ones, and those of queues that are not durable."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from dashboard.brokers.base import Memory
from dashboard.brokers.rabbitmq.management import Row
from dashboard.brokers.rabbitmq.watch.consumers import QueueKey
from dashboard.brokers.rabbitmq.watch.losses import LATE_SECONDS
from dashboard.model.clock import monotonic
from dashboard.model.queue import Queue
from dashboard.model.reading import Loss

_TOPIC, _KEY = "loss", "latest"
_UNSEEN_SECONDS = 600  # after a longer outage, anyone may have consumed them before the restart
_AWAITED_SECONDS = 7 * 86_400  # for a node that is down
_SHORTEST_POLL_SECONDS = 0.1


class _AtRisk(NamedTuple):
    """A queue that holds transient messages, as it was last seen."""

    node: str
    transient: int
    persistent: int
    out_rate: float  # by the statistics, in which a new consumer shows late
    uptime: float  # of its node
    seen_at: float
    fall_rate: float = 0  # by its length, when that last fell
    fell_at: float = -math.inf

    def with_length(self, length: int, at: float) -> "_AtRisk":
        if (fall := self.transient + self.persistent - length) <= 0:
            return self
        rate = fall / max(_SHORTEST_POLL_SECONDS, at - max(self.seen_at, self.fell_at))
        return self._replace(transient=self.transient - fall, fall_rate=rate, fell_at=at)

    def least_left_after(self, seconds: float) -> int:
        """Of its transient messages, if consumers went on at their pace for so long."""
        is_falling = self.seen_at - self.fell_at < 2 * LATE_SECONDS
        rate = max(self.out_rate, self.fall_rate if is_falling else 0)
        return int(self.transient - rate * (seconds + 2 * LATE_SECONDS))


def qualified(key: QueueKey) -> str:
    """A queue's name, for a sentence about the whole broker."""
    return key[1] if key[0] == "/" else f"{key[1]} ({key[0]})"


def transient_in(row: Row) -> int:
    """How many of a queue's messages would not outlast a restart, by its statistics."""
    count: int = row.get("messages", 0)
    return max(0, count - row.get("messages_persistent", count)) if row.get("durable") else count


class RestartWatch:
    """The loss is stored, because nothing in RabbitMQ shows afterwards that there was one."""

    def __init__(self, memory: Memory) -> None:
        stored = memory.load(_TOPIC).get(_KEY)
        self.loss = msgspec.json.decode(stored, type=Loss) if stored else None
        self._memory = memory
        self._at_risk: dict[QueueKey, _AtRisk] = {}
        self._updated_at = -math.inf

    def update(
        self,
        queues: Mapping[QueueKey, Queue],
        totals: Mapping[QueueKey, Row],
        statistics: Mapping[QueueKey, Row],
        uptimes: Mapping[str, float],
        now: float,
    ) -> None:
        """`uptimes`: seconds, by node. A node has none until it has reported since it started."""
        at = self._updated_at = monotonic()
        if not uptimes:
            return
        counts, waiting, running = {}, dict[QueueKey, _AtRisk](), dict[QueueKey, _AtRisk]()
        for key, before in self._at_risk.items():
            uptime, unseen = uptimes.get(before.node), at - before.seen_at
            length = totals.get(key, {}).get("messages", 0)
            # In a cluster, other nodes answer while this one is down or still starting.
            if uptime is None or (key in statistics and key not in totals):
                waiting |= {key: before} if unseen < _AWAITED_SECONDS else {}
            elif uptime >= max(before.uptime, unseen):
                running[key] = before.with_length(length, at)
            elif unseen - uptime < _UNSEEN_SECONDS:
                survivors = max(0, length - before.persistent)
                if (count := before.least_left_after(max(0, unseen - uptime)) - survivors) > 0:
                    counts[qualified(key)] = count
        if counts:
            self._record(counts, now)
        self._at_risk = waiting
        for key, queue in queues.items():
            row = statistics[key]
            if key in waiting or row.get("node") not in uptimes or not _can_lose_work(queue):
                continue
            if transient := transient_in(row):
                persistent = row["messages"] - transient
                transient = min(transient, totals.get(key, {}).get("messages", 0) - persistent)
                node, rate = row["node"], queue.figures.out_rate or 0
                risk = _AtRisk(node, transient, persistent, rate, uptimes[node], at)
                if earlier := running.get(key):
                    risk = risk._replace(fall_rate=earlier.fall_rate, fell_at=earlier.fell_at)
                self._at_risk[key] = risk

    def note_totals(self, totals: Mapping[QueueKey, Row]) -> None:
        """At a poll between two readings of the statistics."""
        at = monotonic()
        for key, before in self._at_risk.items():
            length = totals.get(key, {}).get("messages")
            # One that the last reading could not judge may have been emptied by a restart.
            if length is not None and before.seen_at == self._updated_at:
                self._at_risk[key] = before.with_length(length, at)

    def _record(self, counts: dict[str, int], now: float) -> None:
        earlier = self.loss.earlier + sum(self.loss.counts.values()) if self.loss else 0
        self.loss = Loss(cause="transient", at=now, counts=counts, earlier=earlier)
        self._memory.save(_TOPIC, {_KEY: msgspec.json.encode(self.loss).decode()})


def _can_lose_work(queue: Queue) -> bool:
    """Other types keep every message on disk, and a temporary queue is meant to go."""
    policy = queue.policy
    if policy is None or policy.type != "classic":
        return False
    return not (policy.exclusive or policy.auto_delete or queue.role == "bookkeeping")
