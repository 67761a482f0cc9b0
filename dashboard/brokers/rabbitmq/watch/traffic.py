"""The exits and the failures of every queue, brought up to date with each reading of statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from dashboard.brokers.rabbitmq.evidence.counters import Counts
from dashboard.brokers.rabbitmq.management import About, Row
from dashboard.brokers.rabbitmq.policy import withheld_of
from dashboard.brokers.rabbitmq.watch.consumers import QueueKey
from dashboard.brokers.rabbitmq.watch.exits import Observation
from dashboard.brokers.rabbitmq.watch.failures import QUIET, FailureWatch
from dashboard.brokers.rabbitmq.watch.losses import Bounds
from dashboard.brokers.rabbitmq.watch.restarts import transient_in
from dashboard.brokers.rabbitmq.watch.usage import Usage
from dashboard.brokers.rabbitmq.watch.vanishing import VanishWatch, balance_of
from dashboard.model.clock import monotonic
from dashboard.model.details import AmqpDetails
from dashboard.model.queue import Queue
from dashboard.model.settings import Settings

# What a queue's description already says, of the fields of `QueueTraffic`.
_DESCRIBED = (
    *("redeliveries", "standing_by", "has_exclusive_consumer"),
    *("is_held_until_due", "requeue_obstacle", "are_acks_counted"),
)
_RECOUNT_SECONDS = 30  # after an outage, counters that appear may be an old queue's


class TrafficWatch:
    def __init__(self, settings: Settings, usage: Usage) -> None:
        self._settings, self._usage = settings, usage
        self._failures: dict[QueueKey, FailureWatch] = {}
        self._vanishing: dict[QueueKey, VanishWatch] = {}
        self._counted: dict[str, set[str]] = {}  # by virtual host, the queues that had counters
        self._outage_at = float("-inf")

    def forget(self, has_new_window: Callable[[QueueKey], bool]) -> None:
        """Each queue's watch has its window built in."""
        self._failures = {k: each for k, each in self._failures.items() if not has_new_window(k)}

    def note_outage(self) -> None:
        self._outage_at = monotonic()
        for each in self._failures.values():
            each.counter.note_outage()

    def note_outage_of(self, keys: Iterable[QueueKey]) -> None:
        for each in filter(None, map(self._failures.get, keys)):
            each.counter.note_outage()

    def losing(self, queues: Mapping[QueueKey, Queue]) -> dict[str, dict[str, bool]]:
        """By virtual host, the queues that give messages up, and whether those were missed.

        One that has been found to be a dead end stays among them.
        """
        found: dict[str, dict[str, bool]] = defaultdict(dict)
        for key, watch in self._failures.items():
            policy = queues[key].policy if key in queues else None
            were_missed = key in self._vanishing and self._vanishing[key].is_dead_end
            gives_up = watch.traffic.undelivered or watch.traffic.rejected
            if gives_up or were_missed or (policy and policy.dead_end):
                found[key[0]][key[1]] = were_missed
        return found

    def added_to(self, key: QueueKey, queue: Queue) -> Queue:
        """The queue with its exits, and with what is going wrong with its messages."""
        watch, details = self._failures.get(key), queue.details
        if watch is None or type(details) is not AmqpDetails or details.traffic is None:
            return queue
        vanishing = self._vanishing.get(key)
        vanished = vanishing.current(monotonic()) if vanishing else None
        if vanished or watch.traffic is not QUIET:
            known = {name: getattr(details.traffic, name) for name in _DESCRIBED}
            details = replace(details, traffic=replace(watch.traffic, vanished=vanished, **known))
        figures = replace(queue.figures, exits=watch.counter.exits)
        return replace(queue, figures=figures, details=details)

    def update(
        self,
        queues: Mapping[QueueKey, Queue],
        totals: Mapping[QueueKey, Row],
        statistics: Mapping[QueueKey, Row],
        about: About,
        now: float,
    ) -> None:
        at, before, self._failures = monotonic(), self._failures, {}
        counted = self._counted if at - self._outage_at > _RECOUNT_SECONDS else {}
        self._counted = {vhost: set() for vhost, _ in statistics}
        for key, queue in queues.items():
            row, watch = statistics[key], before.get(key)
            seen = self._observe(queue, totals.get(key, {}), row, about)
            if row.get("message_stats"):
                self._counted[key[0]].add(key[1])
            if watch and seen:
                jammed = row.get("messages_dlx") or 0
                watch.note(at, now, seen, jammed, self._usage.is_ours(queue.id))
            elif seen and seen.counts is not None:
                seen.is_new = key[0] in counted and key[1] not in counted[key[0]]
                watch = FailureWatch(self._settings.window_for(queue.broker, *key), at, now, seen)
            if watch:
                self._failures[key] = watch

    def follow_dead_letters(
        self,
        queues: Mapping[QueueKey, Queue],
        paths: Mapping[QueueKey, tuple[str, ...]],
        now: float,
    ) -> None:
        """`paths`: for each queue to follow, all the queues that its dead letters can reach."""
        at, before, self._vanishing = monotonic(), self._vanishing, {}
        balances: dict[int, Bounds | None] = {}  # many queues share one path
        for key, targets in paths.items():
            if source := self._failures.get(key):
                if id(targets) not in balances or not targets:
                    keys = ((key[0], name) for name in targets)
                    balances[id(targets)] = balance_of(self._target(queues, each) for each in keys)
                watch = before.get(key)
                if watch is None or watch.targets != targets:
                    watch = VanishWatch(targets)
                watch.note(source, balances[id(targets)], at, now)
                self._vanishing[key] = watch

    def _target(self, queues: Mapping[QueueKey, Queue], key: QueueKey) -> FailureWatch | None:
        """None also if it could drop a dead letter unseen, as those arrive uncounted."""
        queue, watch = queues.get(key), self._failures.get(key)
        if not (queue and queue.policy and watch) or queue.role == "delay":
            return None
        policy, ready = queue.policy, watch.counter.samples[-1].ready
        may_drop = policy.ttl_ms is not None or policy.is_limited
        return None if may_drop and (ready or not queue.figures.consumers) else watch

    def _observe(self, queue: Queue, totals: Row, row: Row, about: About) -> Observation | None:
        ready, held = totals.get("messages_ready"), totals.get("messages_unacknowledged")
        policy, is_new = queue.policy, about.has_statistics and "messages" not in row
        if ready is None or held is None or policy is None or policy.type == "stream":
            return None
        if is_new and policy.type == "quorum":  # whose totals may be a false 0
            return None
        leads_on = (queue.role == "delay" and not policy.dead_end) or row.get("messages_dlx")
        return Observation(
            counts=None if is_new else Counts.of(row.get("message_stats") or {}),
            ready=ready,
            held=held,
            length=ready + held + max(withheld_of(totals), row.get("messages_dlx") or 0),
            policy=policy,
            consumers=queue.figures.consumers or 0,
            subscribers=hash(frozenset(each.name for each in queue.subscribers)),
            own_acks=self._usage.own_acks[queue.id],
            size_bytes=queue.figures.size_bytes or 0,
            transient=transient_in(row),
            can_prove_drops=about.counts_messages and not leads_on,
        )
