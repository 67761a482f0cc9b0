"""One poll through the management API: fresh totals, with the latest statistics."""

from msgspec.structs import replace

from dashboard.brokers.base import MAX_QUEUES, TOO_MANY_QUEUES, Memory
from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY, withheld_of
from dashboard.brokers.rabbitmq.watch.availability import (
    PLACE_COLUMNS,
    Absence,
    Availability,
    by_key,
    out_of_reach,
)
from dashboard.brokers.rabbitmq.watch.catalog import Catalog
from dashboard.brokers.rabbitmq.watch.consumers import AckProgress, QueueKey
from dashboard.brokers.rabbitmq.watch.declared_counts import DeclaredCounts
from dashboard.brokers.rabbitmq.watch.hangs import Hang
from dashboard.brokers.rabbitmq.watch.restarts import RestartWatch, qualified
from dashboard.brokers.rabbitmq.watch.statistics import Statistics
from dashboard.brokers.rabbitmq.watch.traffic import TrafficWatch
from dashboard.brokers.rabbitmq.watch.unroutable import UnroutableWatch
from dashboard.brokers.rabbitmq.watch.usage import Usage
from dashboard.model.clock import Clock
from dashboard.model.details import AmqpDetails
from dashboard.model.errors import Refused
from dashboard.model.queue import Queue
from dashboard.model.reading import Hazards, Reading
from dashboard.model.settings import Settings

_TOTALS = (*PLACE_COLUMNS, "messages", "messages_ready", "messages_unacknowledged")
_OWN_HOLD_SECONDS = 6  # how long what we held may still be counted as in flight
_FIRST_REPORT_SECONDS = 6


class Watcher:
    def __init__(
        self,
        name: str,
        management: Management,
        vhost: str | None,
        settings: Settings,
        memory: Memory,
        clock: Clock,
        declared: DeclaredCounts,
    ) -> None:
        self.statistics = Statistics(name, management, vhost, clock, settings.interval)
        self.queues: dict[str, Queue] = {}
        self.places: dict[QueueKey, Row] = {}  # each queue's node and members, as last listed
        self.hang: Hang | None = None
        self._management, self._vhost = management, vhost
        self._clock = clock
        self._usage = Usage(memory, clock)
        self._traffic = TrafficWatch(settings, self._usage)
        self._availability = Availability(management, vhost)
        self._restarts = RestartWatch(memory)
        self._unroutable = UnroutableWatch(management, vhost, settings.stale_after)
        self._catalog = Catalog(
            name, management, vhost, settings, self.statistics, self._usage, declared
        )
        self._progress: dict[QueueKey, AckProgress] = {}
        self._first_seen: dict[QueueKey, float] = {}

    def note_own_use(self, used_id: str, acks: int) -> None:
        """We are consuming from this queue, which does not make it a work queue."""
        self._usage.note_own_use(used_id, acks)

    def seconds_since_own_use(self, used_id: str) -> float:
        return self._usage.seconds_since_own_use(used_id)

    def require_reachable(self, vhost: str, name: str) -> None:
        """As of the last poll. RabbitMQ might hang, deny that it exists, or call it empty."""
        if hang := self.hang:
            raise Refused(*refusals.down(name, hang.reason))
        if absence := self._availability.absent.get((vhost, name)):
            raise Refused(*refusals.down(name, absence.reason))

    def reconfigure(self, broker: str, old: Settings, new: Settings) -> None:
        self.statistics.due = 0  # so that roles are given anew
        if old.queues != new.queues:
            self._traffic.forget(
                lambda key: old.window_for(broker, *key) != new.window_for(broker, *key)
            )

    def note_outage(self) -> None:
        self.statistics.forget()
        self._traffic.note_outage()

    def note_hang(self, hang: Hang | None) -> None:
        """As one begins or ends. Unlike after an outage, what is known of the cluster is kept."""
        if self.hang:
            self.hang.close()
        self.hang = hang
        self._traffic.note_outage()
        self.statistics.due = self.statistics.topology_due = 0

    def poll(self) -> Reading:
        # Statistics first: a quorum queue's totals are a false 0 until it has some.
        down = self.statistics.down
        if is_fresh := self.statistics.refresh():
            self._catalog.describe_all(
                self._traffic.losing(self._catalog.queues), self._clock.now()
            )
            for key in self.statistics.consumers.replaced:  # a successor holds its messages anew
                if progress := self._progress.get(key):
                    progress.held_since = None
            known = self.statistics.rows
            self._progress = {key: each for key, each in self._progress.items() if key in known}
            self._first_seen = {key: at for key, at in self._first_seen.items() if key in known}
        asked_at = self._clock.now()
        totals = by_key(self._management.listing("queues", self._vhost, _TOTALS, **TOTALS_ONLY))
        availability = self._availability
        self.places = {
            key: row | {"node": row.get("node") or self.statistics.rows.get(key, {}).get("node")}
            for key, row in (totals.items() if self.statistics.is_cluster else ())
        }
        changed = availability.update(totals, self.statistics.rows)
        if changed or down != self.statistics.down:
            self._note_absences(changed, have_nodes_changed=down != self.statistics.down)
        absent = availability.absent
        if is_fresh:
            counted = {k: row for k, row in totals.items() if self._is_counted(k, row, asked_at)}
            self._update_traffic(counted, asked_at)
        else:
            self._restarts.note_totals(totals)
        watches = self._catalog.watches
        queues: dict[str, Queue] = {}
        keys = [*totals, *(key for key in absent if key not in totals)]
        for key in keys:
            described = self._catalog.queues.get(key)
            if described is None and watches(key[1]):
                described = self._catalog.template(key)
            if described and len(queues) < MAX_QUEUES:
                queue = (
                    out_of_reach(described, absent[key].reason)
                    if key in absent
                    else self._with_counts(key, described, totals[key], asked_at)
                )
                before = self.queues.get(queue.id)
                queues[queue.id] = before if before == queue else queue
        self.queues = queues
        facts = self.statistics.facts
        if len(queues) == MAX_QUEUES and sum(watches(name) for _, name in keys) > MAX_QUEUES:
            facts = replace(facts, gaps=(*facts.gaps, TOO_MANY_QUEUES))
        names = {key: qualified(key) for key in absent if watches(key[1])}
        outage = availability.outage(self.statistics.down, names)
        return Reading(
            facts=facts,
            queues=queues,
            routes=self._catalog.routes,
            traffic=self._unroutable.traffic,
            hazards=Hazards(loss=self._restarts.loss, outage=outage),
        )

    def _note_absences(self, changed: dict[QueueKey, Absence], *, have_nodes_changed: bool) -> None:
        """A node takes its channels' counts of every queue with it. An election does not."""
        statistics = self.statistics
        may_be_node = not statistics.running or any(each.nodes for each in changed.values())
        if have_nodes_changed or (statistics.is_cluster and may_be_node):
            self._traffic.note_outage()
        else:
            self._traffic.note_outage_of(changed)
        # Bindings may be hidden or back, and the nodes' states are wanted soon.
        statistics.due = statistics.topology_due = 0

    def _update_traffic(self, totals: dict[QueueKey, Row], now: float) -> None:
        statistics, watch, queues = self.statistics, self._traffic, self._catalog.queues
        watch.update(queues, totals, statistics.rows, self._management.about(), now)
        watch.follow_dead_letters(queues, self._catalog.paths, now)
        self._unroutable.update(statistics.rows, statistics.topologies, now)
        self._restarts.update(queues, totals, statistics.rows, statistics.uptimes, now)
        for key, queue in queues.items():
            queues[key] = watch.added_to(key, queue)

    def _with_counts(self, key: QueueKey, described: Queue, totals: Row, now: float) -> Queue:
        ready, held = totals.get("messages_ready"), totals.get("messages_unacknowledged")
        statistics = self.statistics.rows.get(key, {})
        figures = described.figures
        if totals.get("type") == "stream":
            queue = described
        elif ready is None or held is None or not self._is_counted(key, totals, now):
            error = "RabbitMQ has no counts for it yet."
            is_down = self._availability.may_be_false_zero(key, totals)
            queue = replace(described, error=error, is_down=is_down)
        else:
            is_ours = self.seconds_since_own_use(described.id) < _OWN_HOLD_SECONDS
            if is_ours and not described.subscribers:  # what a search holds is still waiting
                ready, held = ready + held, 0
            progress = self._progress.get(key) or self._progress.setdefault(key, AckProgress())
            if self._management.about().counts_messages:
                # Our own acks are subtracted before the statistics show them, so this may dip.
                taken = (figures.taken_total or 0) - self._usage.own_acks[described.id]
                progress.note(taken, bool(held), now)
            else:
                expires = described.policy and described.policy.ttl_ms is not None
                progress.note_totals(ready, held, not (is_ours or (expires and not held)), now)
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
        # The statistics that note this come later, perhaps only once a tool has subscribed.
        is_unread = type(queue.details) is AmqpDetails and queue.details.was_consumed is False
        if queue.role == "dead-letter" and ready and is_unread:
            self._usage.note_dead_letters(queue.id)
        return queue

    def _is_counted(self, key: QueueKey, totals: Row, now: float) -> bool:
        """A quorum queue says 0 until its leader has counted, if either of them is new."""
        if key in self._availability.absent or self._availability.may_be_false_zero(key, totals):
            return False
        if totals.get("type") != "quorum" or totals.get("messages"):
            return True
        has_reported = "consumers" in self.statistics.rows.get(key, ())
        return has_reported or self._has_had_time_to_report(key, now)

    def _has_had_time_to_report(self, key: QueueKey, now: float) -> bool:
        """With statistics off, nothing but time tells a quorum queue's true 0 from a false one."""
        if self._management.about().has_statistics:
            return False
        return now - self._first_seen.setdefault(key, now) > _FIRST_REPORT_SECONDS
