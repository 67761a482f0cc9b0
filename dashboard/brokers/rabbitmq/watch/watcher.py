"""One poll through the management API: fresh totals, with the latest statistics."""

from collections import defaultdict

from msgspec.structs import replace

from dashboard.brokers.base import MAX_QUEUES, TOO_MANY_QUEUES, Memory
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY, policy_merger, withheld_of
from dashboard.brokers.rabbitmq.watch.consumers import AckProgress, QueueKey
from dashboard.brokers.rabbitmq.watch.dead_letters import DeadLetterMap
from dashboard.brokers.rabbitmq.watch.failures import QUIET
from dashboard.brokers.rabbitmq.watch.roles import QueueProfile, assign_roles
from dashboard.brokers.rabbitmq.watch.statistics import TAKEN, Statistics
from dashboard.brokers.rabbitmq.watch.topology import (
    OWN_EXCHANGES,
    OWN_QUEUES,
    Topology,
    display_name,
)
from dashboard.brokers.rabbitmq.watch.traffic import TrafficWatch
from dashboard.brokers.rabbitmq.watch.unroutable import UnroutableWatch
from dashboard.brokers.rabbitmq.watch.usage import Usage
from dashboard.model.clock import Clock
from dashboard.model.details import AmqpDetails
from dashboard.model.names import queue_id
from dashboard.model.queue import Figures, Queue
from dashboard.model.reading import Reading
from dashboard.model.routing import QueuePolicy, Route
from dashboard.model.settings import Settings
from dashboard.model.traffic import QueueTraffic

PUBLISH = frozenset({"publish"})
MOVES = frozenset(("requeue", "requeue-to-origin", "discard", "rotate", "close-connection"))
_TOTALS = ("name", "vhost", "type", "messages", "messages_ready", "messages_unacknowledged")
_OWN_HOLD_SECONDS = 6  # how long what we held may still be counted as in flight
_FIRST_REPORT_SECONDS = 6
# Dramatiq's workers hold the messages of such a queue until they are due.
_DRAMATIQ_DELAY_SUFFIX = ".DQ"


class Watcher:
    def __init__(
        self,
        name: str,
        management: Management,
        vhost: str | None,
        settings: Settings,
        memory: Memory,
        clock: Clock,
    ) -> None:
        self.statistics = Statistics(name, management, vhost, clock, settings.interval)
        self.queues: dict[str, Queue] = {}
        self._name, self._management, self._vhost = name, management, vhost
        self._settings, self._clock = settings, clock
        self._usage = Usage(memory, clock)
        self._traffic = TrafficWatch(settings, self._usage)
        self._unroutable = UnroutableWatch(management, vhost, settings.stale_after)
        self._described: dict[QueueKey, Queue] = {}
        self._progress: dict[QueueKey, AckProgress] = {}
        self._paths: dict[QueueKey, tuple[str, ...]] = {}  # of dead letters that might vanish
        self._first_seen: dict[QueueKey, float] = {}
        self._routes: tuple[Route, ...] = ()

    def note_own_use(self, used_id: str, acks: int) -> None:
        """We are consuming from this queue, which does not make it a work queue."""
        self._usage.note_own_use(used_id, acks)

    def seconds_since_own_use(self, used_id: str) -> float:
        return self._usage.seconds_since_own_use(used_id)

    def note_outage(self) -> None:
        self.statistics.forget()
        self._traffic.note_outage()

    def poll(self) -> Reading:
        # Statistics first: a quorum queue's totals are a false 0 until it has some.
        if is_fresh := self.statistics.refresh():
            self._describe_all()
        asked_at = self._clock.now()
        rows = self._management.listing("queues", self._vhost, _TOTALS, **TOTALS_ONLY)
        totals = {(display_name(row["vhost"]), display_name(row["name"])): row for row in rows}
        if is_fresh:
            self._update_traffic(totals, asked_at)
        watches = self._watches
        queues: dict[str, Queue] = {}
        for key, row in totals.items():
            described = self._described.get(key)
            if described is None and watches(key[1]):
                described = self._template(key)
            if described and len(queues) < MAX_QUEUES:
                queues[described.id] = self._with_counts(key, described, row, asked_at)
        self.queues = queues
        facts = self.statistics.facts
        if (
            len(queues) == MAX_QUEUES
            and sum(watches(display_name(r["name"])) for r in rows) > MAX_QUEUES
        ):
            facts = replace(facts, gaps=(*facts.gaps, TOO_MANY_QUEUES))
        return Reading(
            facts=facts, queues=queues, routes=self._routes, traffic=self._unroutable.traffic
        )

    def _watches(self, name: str) -> bool:
        is_private = name.startswith((OWN_QUEUES, OWN_EXCHANGES))
        return not is_private and self._settings.brokers[self._name].watches(name)

    def _update_traffic(self, totals: dict[QueueKey, Row], now: float) -> None:
        statistics, watch, queues = self.statistics, self._traffic, self._described
        watch.update(queues, totals, statistics.rows, self._management.about(), now)
        watch.follow_dead_letters(queues, self._paths, now)
        self._unroutable.update(statistics.rows, statistics.topologies, now)
        for key, queue in queues.items():
            details, seen = queue.details, watch.traffic_of(key)
            if seen and type(details) is AmqpDetails:
                if (known := details.traffic) and seen is not QUIET:
                    details = replace(details, traffic=_combined(seen, known))
                figures = replace(queue.figures, exits=watch.exits_of(key))
                queues[key] = replace(queue, figures=figures, details=details)

    def _with_counts(self, key: QueueKey, described: Queue, totals: Row, now: float) -> Queue:
        ready, held = totals.get("messages_ready"), totals.get("messages_unacknowledged")
        statistics = self.statistics.rows.get(key, {})
        figures = described.figures
        is_new = "messages" not in statistics and not self._has_had_time_to_report(key, now)
        is_false_zero = totals.get("type") == "quorum" and is_new and not totals.get("messages")
        if totals.get("type") == "stream":
            queue = replace(described, figures=replace(figures, length=statistics.get("messages")))
        elif ready is None or held is None or is_false_zero:
            queue = replace(
                described, error="RabbitMQ has no counts for it yet, or its node is down."
            )
        else:
            is_ours = self.seconds_since_own_use(described.id) < _OWN_HOLD_SECONDS
            if is_ours and not described.subscribers:  # what a search holds is still waiting
                ready, held = ready + held, 0
            progress = self._progress.get(key) or self._progress.setdefault(key, AckProgress())
            # Our own acks are subtracted before the statistics show them, so the figure may dip.
            progress.note(
                (figures.taken_total or 0) - self._usage.own_acks[described.id], bool(held), now
            )
            figures = replace(
                figures,
                length=ready + held + max(withheld_of(totals), statistics.get("messages_dlx") or 0),
                ready=ready,
                in_flight=held,
                acked_at=progress.moved_at,
                held_since=progress.held_since,
                oldest_waiting_at=figures.oldest_waiting_at if ready else None,
            )
            queue = replace(described, figures=figures)
        before = self.queues.get(queue.id)
        return before if before == queue else queue

    def _has_had_time_to_report(self, key: QueueKey, now: float) -> bool:
        """With statistics off, nothing but time tells a quorum queue's true 0 from a false one."""
        if self._management.about().has_statistics:
            return False
        return now - self._first_seen.setdefault(key, now) > _FIRST_REPORT_SECONDS

    def _template(self, key: QueueKey) -> Queue:
        """A queue offers every action until its policy is read, since a plan checks that anyway."""
        vhost, name = key
        return Queue(
            id=queue_id(self._name, vhost, "rabbitmq", name),
            broker=self._name,
            scope=vhost,
            name=name,
            kind="rabbitmq",
            can=PUBLISH | MOVES,
            read_by="look",
            details=AmqpDetails(),
        )

    def _describe_all(self) -> None:
        by_vhost: dict[str, dict[str, QueueProfile]] = defaultdict(dict)
        templates, usage, subscribed = {}, self._usage, self.statistics.consumers.by_queue
        merge = policy_merger(self._management, self._vhost)
        for key, row in self.statistics.rows.items():
            templates[key] = template = self._template(key)
            by_vhost[key[0]][key[1]] = QueueProfile(
                merge(row),
                usage.use_of(template.id, row, _taken(row), key in subscribed),
                self._settings.rule_for(self._name, *key).role,
                usage.held_dead_letters(template.id),
                len(subscribed.get(key, ())),
                row.get("messages_ready") or 0,
            )
        watches, routes = self._watches, list[Route]()
        losing = self._traffic.losing(self._described)
        self._described, self._paths = {}, {}
        for vhost, profiles in by_vhost.items():
            topology = self.statistics.topologies.get(vhost) or Topology(self._name, vhost)
            dead_letters = DeadLetterMap(profiles, topology)
            assign_roles(profiles)
            dead_letters.fill_in(self._name, vhost, losing[vhost])
            described = {
                name: self._describe(templates[vhost, name], each, dead_letters)
                for name, each in profiles.items()
                if watches(name)
            }
            self._described |= {(vhost, name): queue for name, queue in described.items()}
            routes += topology.routes(described, dead_letters.ways_back)
        usage.save({each.id for each in templates.values()})
        self._routes = tuple(routes)
        self._progress = {key: each for key, each in self._progress.items() if key in templates}
        self._first_seen = {key: at for key, at in self._first_seen.items() if key in templates}

    def _describe(self, template: Queue, profile: QueueProfile, paths: DeadLetterMap) -> Queue:
        key, consumers = (template.scope, template.name), self.statistics.consumers
        row = self.statistics.rows[key]
        stats = row.get("message_stats") or {}
        rates = {
            name: (stats.get(f"{name}_details") or {}).get("rate") for name in (*TAKEN, "publish")
        }
        out_rates = [rate for name in TAKEN if (rate := rates[name]) is not None]
        count, stamp = row.get("consumers"), row.get("head_message_timestamp")
        figures = Figures(
            consumers=None if count is None else max(0, count - consumers.own[key]),
            size_bytes=row.get("message_bytes_ready"),
            oldest_waiting_at=stamp
            if isinstance(stamp, int) and 1e9 < stamp < self._clock.now() + 60
            else None,
            taken_total=_taken(row),
            in_rate=rates["publish"],
            out_rate=sum(out_rates) if out_rates else None,
        )
        name, policy, obstacle = template.name, profile.policy, None
        if profile.role == "dead-letter" and profile.ready:
            obstacle = paths.requeue_obstacle(name)
            if profile.use != "regular":
                self._usage.note_dead_letters(template.id)
        is_single = policy.single_active_consumer and policy.type == "quorum" and profile.consumers
        if key in consumers.exclusive or is_single:
            obstacle = "Its consumer has it to itself, so stop that one before you move any."
        is_in_doubt = profile.reach and (profile.role == "delay" or not profile.reach.certain)
        if is_in_doubt and (targets := paths.possible_targets(name)) is not None:
            self._paths[key] = targets
        traffic = QueueTraffic(
            redeliveries=stats.get("redeliver"),
            standing_by=consumers.standing_by.get(key, frozenset()),
            has_exclusive_consumer=key in consumers.exclusive,
            is_held_until_due=name.endswith(_DRAMATIQ_DELAY_SUFFIX),
            requeue_obstacle=obstacle,
        )
        subscribers = consumers.by_queue.get(key, ())
        return replace(
            _with_abilities(template, policy),
            role=profile.role,
            figures=figures,
            details=AmqpDetails(policy, subscribers, profile.consumed, traffic),
            framework=consumers.frameworks.get(key),
        )


def _combined(failures: QueueTraffic, known: QueueTraffic) -> QueueTraffic:
    return replace(
        failures,
        redeliveries=known.redeliveries,
        standing_by=known.standing_by,
        has_exclusive_consumer=known.has_exclusive_consumer,
        is_held_until_due=known.is_held_until_due,
        requeue_obstacle=known.requeue_obstacle,
    )


def _taken(row: Row) -> int | None:
    stats = row.get("message_stats") or {}
    return sum(stats.get(name, 0) for name in TAKEN) if "ack" in stats else None


def _with_abilities(queue: Queue, policy: QueuePolicy) -> Queue:
    if policy.type == "stream":
        cannot = dict.fromkeys(MOVES, refusals.STREAM_QUEUE)
        return replace(queue, can=PUBLISH, cannot=cannot, seeks_by="offset")
    if policy.exclusive:
        cannot = dict.fromkeys(MOVES, refusals.exclusive(queue.name))
        return replace(queue, can=PUBLISH, cannot=cannot, read_by=None)
    if policy.delivery_limit is not None or policy.delays_what_is_handed_back:
        return replace(queue, read_by="rotate")
    cannot = {"rotate": refusals.needless_rotation(queue.name)}
    return replace(queue, can=queue.can - {"rotate"}, cannot=cannot)
