"""One poll through the management API: fresh totals, with the latest statistics."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from dashboard.brokers.base import MAX_QUEUES, TOO_MANY_QUEUES, Memory
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.evidence.counters import Counts
from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY, policy_merger, withheld_of
from dashboard.brokers.rabbitmq.watch.consumers import AckProgress, QueueKey
from dashboard.brokers.rabbitmq.watch.exits import ExitCounter, Observation
from dashboard.brokers.rabbitmq.watch.roles import QueueProfile, assign_roles
from dashboard.brokers.rabbitmq.watch.statistics import TAKEN, Statistics
from dashboard.brokers.rabbitmq.watch.topology import (
    OWN_EXCHANGES,
    OWN_QUEUES,
    Topology,
    display_name,
)
from dashboard.model.clock import Clock, monotonic
from dashboard.model.details import AmqpDetails
from dashboard.model.names import queue_id
from dashboard.model.queue import Figures, Queue
from dashboard.model.reading import Reading
from dashboard.model.routing import QueuePolicy, Route
from dashboard.model.settings import Settings

PUBLISH = frozenset({"publish"})
MOVES = frozenset(("requeue", "requeue-to-origin", "discard", "rotate", "close-connection"))
_TOTALS = ("name", "vhost", "type", "messages", "messages_ready", "messages_unacknowledged")
_OWN_TRACES_SECONDS = 30  # how long our own consuming may show in the statistics
_OWN_HOLD_SECONDS = 6  # how long what we held may still be counted as in flight
_FIRST_REPORT_SECONDS = 6
_BY_OTHERS, _BY_US_ONLY = "yes", "us"  # who has consumed from a queue, as it is stored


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
        self._settings, self._memory, self._clock = settings, memory, clock
        self._described: dict[QueueKey, Queue] = {}
        self._progress: dict[QueueKey, AckProgress] = {}
        self._exits: dict[QueueKey, ExitCounter] = {}
        self._first_seen: dict[QueueKey, float] = {}
        self._routes: tuple[Route, ...] = ()
        self._consumed = memory.load("consumed")  # by queue id
        self._own_use_at: dict[str, float] = {}
        self._own_acks: Counter[str] = Counter()

    def note_own_use(self, used_id: str, acks: int) -> None:
        """We are consuming from this queue, which does not make it a work queue."""
        self._own_use_at[used_id] = self._clock.now()
        self._own_acks[used_id] += acks

    def seconds_since_own_use(self, used_id: str) -> float:
        return self._clock.now() - self._own_use_at.get(used_id, 0)

    def note_outage(self) -> None:
        self.statistics.forget()
        for counter in self._exits.values():
            counter.note_outage()

    def poll(self) -> Reading:
        # Statistics first: a quorum queue's totals are a false 0 until it has some.
        if is_fresh := self.statistics.refresh():
            self._describe_all()
        asked_at = self._clock.now()
        rows = self._management.listing("queues", self._vhost, _TOTALS, **TOTALS_ONLY)
        watches = self._watches
        queues: dict[str, Queue] = {}
        for row in rows:
            key = (display_name(row["vhost"]), display_name(row["name"]))
            described = self._described.get(key)
            if described is None and watches(key[1]):
                described = self._template(key)
            if described and len(queues) < MAX_QUEUES:
                if is_fresh:
                    self._count_exits(key, described, row, asked_at)
                queues[described.id] = self._with_counts(key, described, row, asked_at)
        self.queues = queues
        facts = self.statistics.facts
        if (
            len(queues) == MAX_QUEUES
            and sum(watches(display_name(r["name"])) for r in rows) > MAX_QUEUES
        ):
            facts = replace(facts, gaps=(*facts.gaps, TOO_MANY_QUEUES))
        return Reading(facts=facts, queues=queues, routes=self._routes)

    def _watches(self, name: str) -> bool:
        is_private = name.startswith((OWN_QUEUES, OWN_EXCHANGES))
        return not is_private and self._settings.brokers[self._name].watches(name)

    def _count_exits(self, key: QueueKey, queue: Queue, totals: Row, now: float) -> None:
        ready, held = totals.get("messages_ready"), totals.get("messages_unacknowledged")
        row, policy = self.statistics.rows.get(key, {}), queue.policy
        if ready is None or held is None or policy is None or policy.type == "stream":
            return
        about = self._management.about()
        if about.has_statistics and "messages" not in row:
            if policy.type == "quorum" or key not in self._exits:
                return
            counts = None
        else:
            counts = Counts.of(row.get("message_stats") or {})
        kept = row.get("messages_persistent", 0) if row.get("durable") else 0
        leads_on = queue.role == "delay" and not policy.dead_end
        seen = Observation(
            counts=counts,
            ready=ready,
            held=held,
            length=ready + held + withheld_of(totals),
            policy=policy,
            consumers=queue.figures.consumers or 0,
            own_acks=self._own_acks[queue.id],
            size_bytes=queue.figures.size_bytes or 0,
            transient=max(0, row.get("messages", 0) - kept),
            can_prove_drops=about.counts_messages and not leads_on and not row.get("messages_dlx"),
        )
        if counter := self._exits.get(key):
            counter.note(monotonic(), seen)
        else:
            self._exits[key] = ExitCounter(now, monotonic(), seen)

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
            is_ours = now - self._own_use_at.get(described.id, 0) < _OWN_HOLD_SECONDS
            if is_ours and not described.subscribers:  # what a search holds is still waiting
                ready, held = ready + held, 0
            progress = self._progress.get(key) or self._progress.setdefault(key, AckProgress())
            # Our own acks are subtracted before the statistics show them, so the figure may dip.
            progress.note(
                (figures.taken_total or 0) - self._own_acks[described.id], bool(held), now
            )
            figures = replace(
                figures,
                length=ready + held + withheld_of(totals),
                ready=ready,
                in_flight=held,
                exits=counter.exits if (counter := self._exits.get(key)) else None,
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
        templates, to_save = {}, dict[str, str | None]()
        merge = policy_merger(self._management, self._vhost)
        for key, row in self.statistics.rows.items():
            templates[key] = template = self._template(key)
            consumed = self._was_consumed(key, template.id, row, to_save)
            configured = self._settings.rule_for(self._name, *key).role
            by_vhost[key[0]][key[1]] = QueueProfile(merge(row), consumed, configured)
        if len(self._consumed) > 2 * len(templates) + 1000:
            to_save |= dict.fromkeys(
                self._consumed.keys() - {each.id for each in templates.values()}
            )
        if to_save:
            self._memory.save("consumed", to_save)
            self._consumed = self._memory.load("consumed")
        watches, routes = self._watches, list[Route]()
        self._described = {}
        for vhost, profiles in by_vhost.items():
            topology = self.statistics.topologies.get(vhost) or Topology(self._name, vhost)
            assign_roles(self._name, vhost, profiles, topology)
            described = {
                name: self._describe(templates[vhost, name], each)
                for name, each in profiles.items()
                if watches(name)
            }
            self._described |= {(vhost, name): queue for name, queue in described.items()}
            routes += topology.routes(described)
        self._routes = tuple(routes)
        self._progress = {key: each for key, each in self._progress.items() if key in templates}
        self._exits = {key: each for key, each in self._exits.items() if key in templates}
        self._first_seen = {key: at for key, at in self._first_seen.items() if key in templates}

    def _was_consumed(
        self, key: QueueKey, own_id: str, row: Row, to_save: dict[str, str | None]
    ) -> bool | None:
        noted = self._consumed.get(own_id)
        if noted == _BY_OTHERS:
            return True
        if own_id in self._own_use_at and not noted:
            noted = to_save[own_id] = _BY_US_ONLY
        by_anyone = row.get("consumers") or (noted is None and _taken(row))
        ours = self.seconds_since_own_use(own_id) < _OWN_TRACES_SECONDS
        if key in self.statistics.consumers.by_queue or (by_anyone and not ours):
            if not (row.get("exclusive") or row.get("auto_delete")):
                to_save[own_id] = _BY_OTHERS
            return True
        return False if "consumers" in row else None

    def _describe(self, template: Queue, profile: QueueProfile) -> Queue:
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
        return replace(
            _with_abilities(template, profile.policy),
            role=profile.role,
            figures=figures,
            details=AmqpDetails(profile.policy, consumers.by_queue.get(key, ()), profile.consumed),
            framework=consumers.frameworks.get(key),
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
