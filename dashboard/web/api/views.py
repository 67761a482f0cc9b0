"""Snapshots in the shape that the API promises."""

from functools import cache
from itertools import compress
from typing import Annotated, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from dashboard.actions import ACTIONS
from dashboard.model.details import ChannelDetails, Consumer, Group, Schedule, Side
from dashboard.model.finding import Code, Finding, Severity
from dashboard.model.kinds import TRAITS, Kind
from dashboard.model.queue import Framework, ReadMode, Role
from dashboard.model.reading import BrokerFacts, BrokerState
from dashboard.model.reloads import Reloaded
from dashboard.model.routing import QueuePolicy
from dashboard.model.snapshot import Snapshot, Trend
from dashboard.model.storage import Storage
from dashboard.model.tasks import TaskState
from dashboard.web.context import fleet
from dashboard.web.rows import Row

# What `can` may list besides actions and read modes.
_FEATURES = ("pending", "jump", "publish-fields", "publish-properties", "push-side")
_CAPABILITIES = sorted({*ACTIONS, "requeue-to-origin", *get_args(ReadMode), *_FEATURES})
Capability = Annotated[str, Meta(extra_json_schema={"enum": _CAPABILITIES})]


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


class Alarm(Struct, gc=False):
    """A finding that needs attention."""

    code: Code
    severity: Severity


class QueueSummary(Struct, kw_only=True, gc=False):
    id: str
    broker: str
    scope: str
    name: str
    kind: Kind
    role: Role | None
    owner: str | None
    runbook: str | None
    stale: bool
    error: str | None
    length: int | None
    ready: int | None
    ready_exact: bool
    in_flight: int | None
    consumers: int | None
    oldest_waiting_ms: int | None
    oldest_waiting_exact: bool
    oldest_pending_ms: int | None
    expires_at: float | None
    trend: Trend
    pattern_subscribers: int | None
    push: Side | None
    policy: QueuePolicy | None
    schedule: Schedule | None
    framework: Framework | None
    states: dict[TaskState, int | None] | None
    paused: bool | None
    notes: tuple[str, ...]
    part_of: str | None
    can: frozenset[Capability]
    alarms: list[Alarm]


class QueueView(QueueSummary, kw_only=True, gc=False):
    groups: list[GroupView]
    subscribers: list[ConsumerView]
    findings: list[Finding]


class BrokerView(Struct, kw_only=True):
    name: str
    kind: str
    state: BrokerState
    error: str | None
    polled_at: float | None
    poll_ms: float | None
    facts: BrokerFacts
    findings: list[Finding]


class _Listing(Struct):
    brokers: list[BrokerView]
    next: str | None
    storage: Storage  # as it is now, also beside the past
    settings: Reloaded
    alternatives: list[str]  # if the filter matches no queue, terms that would


class Queues(_Listing):
    queues: list[QueueView]


class Summary(_Listing):
    queues: list[QueueSummary]


def broker_view(snapshot: Snapshot) -> BrokerView:
    return BrokerView(
        name=snapshot.name,
        kind=snapshot.kind,
        state=snapshot.state,
        error=snapshot.error,
        polled_at=snapshot.polled_at,
        poll_ms=snapshot.poll_ms,
        facts=snapshot.facts,
        findings=[each.worded for each in snapshot.findings_by_queue.get(None, ())],
    )


def queue_view(row: Row) -> QueueView:
    queue, now = row.queue, row.snapshot.polled_at or fleet().at
    return QueueView(
        **asdict(queue_summary(row)),
        groups=[_group_view(group, now) for group in queue.groups],
        subscribers=[_consumer_view(each, now) for each in queue.subscribers],
        findings=[each.in_words() for each in row.findings],
    )


def queue_summary(row: Row) -> QueueSummary:
    queue, now = row.queue, row.snapshot.polled_at or fleet().at
    figures, details, tasks = queue.figures, queue.details, queue.tasks
    contact = row.contact
    alarms = dict.fromkeys((f.code, f.severity) for f in row.findings if f.needs_attention)
    if fleet().is_past and (incident := row.alarm):  # the history keeps no findings
        alarms = {(incident.code, incident.severity): None}
    return QueueSummary(
        id=queue.id,
        broker=queue.broker,
        scope=queue.scope,
        name=queue.name,
        kind=queue.kind,
        role=queue.role,
        owner=contact.owner,
        runbook=contact.runbook,
        stale=row.snapshot.stale,
        error=queue.error,
        length=figures.length,
        ready=figures.ready,
        ready_exact=figures.ready_exact,
        in_flight=figures.in_flight,
        consumers=figures.consumers,
        oldest_waiting_ms=_ms_since(figures.oldest_waiting_at, now),
        oldest_waiting_exact=figures.oldest_waiting_exact,
        oldest_pending_ms=_ms_since(figures.oldest_pending_at, now),
        expires_at=queue.expires_at,
        trend=row.trend,
        pattern_subscribers=details.pattern_subscribers
        if type(details) is ChannelDetails
        else None,
        push=queue.push,
        policy=queue.policy,
        schedule=details if type(details) is Schedule else None,
        framework=queue.framework,
        states=dict(tasks.states) if tasks else None,
        paused=tasks.paused if tasks else None,
        notes=tasks.notes if tasks else (),
        part_of=queue.part_of,
        can=_can(queue.can, queue.kind, queue.read_by, bool(queue.groups), bool(queue.seeks_by)),
        alarms=[Alarm(*each) for each in alarms],
    )


@cache
def _can(
    actions: frozenset[str], kind: Kind, read_by: ReadMode | None, *reading: bool
) -> frozenset[str]:
    """`reading`: whether it has groups, and whether it can be read from any position."""
    traits = TRAITS[kind]
    publishing = (traits.has_fields, traits.has_properties, traits.has_push_side)
    features = compress(_FEATURES, (*reading, *(publishing if "publish" in actions else ())))
    return actions.union(features, [read_by] if read_by else ())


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
