"""Snapshots in the shape that the API promises."""

from msgspec import Struct

from dashboard.model.queue import (
    BrokerFacts,
    BrokerState,
    Capability,
    Consumer,
    Framework,
    Group,
    Kind,
    Role,
    Schedule,
    Side,
)
from dashboard.model.routing import QueuePolicy
from dashboard.model.snapshot import Finding, Series, Snapshot, Trend
from dashboard.web.context import fleet
from dashboard.web.listing import Row


class ConsumerView(Struct, gc=False):
    name: str
    pending: int | None
    idle_ms: int | None
    prefetch: int | None
    host: str | None
    connection: str | None


class GroupView(Struct, gc=False):
    name: str
    lag: int | None
    lag_exact: bool
    pending: int
    position: str
    oldest_waiting_ms: int | None
    oldest_pending_ms: int | None
    consumers: list[ConsumerView]


class QueueView(Struct, kw_only=True, gc=False):
    id: str
    broker: str
    scope: str
    name: str
    kind: Kind
    role: Role | None
    stale: bool
    error: str | None
    length: int | None
    ready: int | None
    ready_exact: bool
    in_flight: int | None
    consumers: int | None
    oldest_waiting_ms: int | None
    oldest_pending_ms: int | None
    trend: Trend
    groups: list[GroupView]
    subscribers: list[ConsumerView]
    pattern_subscribers: int | None
    push: Side | None
    policy: QueuePolicy | None
    schedule: Schedule | None
    framework: Framework | None
    can: frozenset[Capability]
    findings: tuple[Finding, ...]


class BrokerView(Struct, kw_only=True):
    name: str
    kind: str
    state: BrokerState
    error: str | None
    polled_at: float | None
    poll_ms: float | None
    facts: BrokerFacts
    findings: list[Finding]


class Queues(Struct):
    brokers: list[BrokerView]
    queues: list[QueueView]
    next: str | None


class Mark(Struct):
    at: float
    kind: str  # job, or a finding's severity, or cleared
    text: str


class HistoryView(Struct):
    series: Series
    marks: list[Mark]


def broker_view(snapshot: Snapshot) -> BrokerView:
    return BrokerView(
        name=snapshot.name,
        kind=snapshot.kind,
        state=snapshot.state,
        error=snapshot.error,
        polled_at=snapshot.polled_at,
        poll_ms=snapshot.poll_ms,
        facts=snapshot.facts,
        findings=list(snapshot.findings_by_queue.get("", ())),
    )


def queue_view(row: Row) -> QueueView:
    queue, now = row.queue, row.snapshot.polled_at or fleet().at
    return QueueView(
        id=queue.id,
        broker=queue.broker,
        scope=queue.scope,
        name=queue.name,
        kind=queue.kind,
        role=queue.role,
        stale=row.snapshot.stale,
        error=queue.error,
        length=queue.length,
        ready=queue.ready,
        ready_exact=queue.ready_exact,
        in_flight=queue.in_flight,
        consumers=queue.consumers,
        oldest_waiting_ms=_ms_since(queue.oldest_waiting_at, now),
        oldest_pending_ms=_ms_since(queue.oldest_pending_at, now),
        trend=row.trend,
        groups=[_group_view(group, now) for group in queue.groups],
        subscribers=[_consumer_view(each, now) for each in queue.subscribers],
        pattern_subscribers=queue.pattern_subscribers,
        push=queue.push,
        policy=queue.policy,
        schedule=queue.schedule,
        framework=queue.framework,
        can=queue.can,
        findings=row.findings,
    )


def _group_view(group: Group, now: float) -> GroupView:
    return GroupView(
        group.name,
        group.lag,
        group.lag_exact,
        group.pending,
        group.position,
        _ms_since(group.oldest_waiting_at, now),
        _ms_since(group.oldest_pending_at, now),
        [_consumer_view(each, now) for each in group.consumers],
    )


def _consumer_view(consumer: Consumer, now: float) -> ConsumerView:
    idle = _ms_since(consumer.seen_at, now)
    return ConsumerView(
        consumer.name, consumer.pending, idle, consumer.prefetch, consumer.host, consumer.connection
    )


def _ms_since(moment: float | None, now: float) -> int | None:
    return None if moment is None else max(0, int((now - moment) * 1000))
