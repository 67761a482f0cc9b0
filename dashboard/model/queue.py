"""What one poll reads from a broker.

`None` always means "not known". Ages are kept as moments, so a queue that did not change is the
same object in the next reading and later stages can skip it.
"""

from typing import Literal

from msgspec import Struct

from dashboard.model.routing import QueuePolicy, Route

Kind = Literal["stream", "list", "schedule", "channel", "rabbitmq"]
Side = Literal["left", "right"]
BrokerState = Literal["starting", "ok", "degraded", "unreachable", "denied"]

# work: known to be consumed. log: retains what was read. bookkeeping: a framework's own.
Role = Literal["work", "delay", "dead-letter", "log", "bookkeeping"]

Capability = Literal[
    "browse",  # waiting messages can be read without touching them
    "look",  # waiting messages can be read only by a delivery and a return
    "rotate",  # waiting messages can be read only by moving each to the tail
    "tail",  # messages can be read only as they pass
    "pending",  # delivered, unacknowledged messages can be listed, by group
    "jump",  # browsing can start at an id or a time
    "claim",
    "requeue",
    "requeue-to-origin",
    "discard",
    "publish",
    "publish-fields",  # a message is fields, not a body
    "publish-properties",  # headers, priority and TTL
    "push-side",  # either end may be the tail
    "remove-consumers",
    "move-group",
    "close-connection",
]


class Consumer(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    pending: int | None = None
    seen_at: float | None = None  # its last contact with the broker
    held_since: float | None = None  # earliest last delivery among the messages that it holds
    received_at: float | None = None  # latest delivery among them
    acked_at: float | None = None  # when we last saw evidence of an acknowledgement
    prefetch: int | None = None  # 0 is unlimited
    host: str | None = None
    connection: str | None = None


class Group(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    lag: int | None
    lag_exact: bool  # otherwise a lower bound
    pending: int
    position: str  # last delivered id
    consumers: tuple[Consumer, ...] = ()
    oldest_waiting_at: float | None = None
    oldest_pending_at: float | None = None
    read_total: int | None = None  # a counter; only its differences mean anything
    most_deliveries: int | None = None  # highest delivery count among pending entries
    most_delivered_id: str | None = None
    lost_unread: int = 0  # proved to be removed before the group read them, since we first looked
    lost_pending: int = 0  # removed while they were pending, likewise


class Schedule(Struct, frozen=True, kw_only=True, gc=False):
    """A sorted set of due times. The queue's `ready` is what is due."""

    next_due_at: float | None = None
    overdue: int | None = None  # due for longer than the window


class Framework(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    scheduled: int | None = None
    failed: int | None = None
    tool: str | None = None  # set where a generic change would corrupt its state: what to use
    holds_scheduled: bool = False  # its workers leave a job unacknowledged until it is due


class Queue(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    broker: str
    scope: str
    name: str
    kind: Kind
    key: str | None = None  # the broker's name for it, where a framework's differs
    can: frozenset[Capability] = frozenset()
    role: Role | None = None
    declared: bool = False
    was_consumed: bool | None = None  # ever seen with a consumer or an acknowledgement
    error: str | None = None  # why figures that this kind of queue has are unknown

    length: int | None = None
    ready: int | None = None
    ready_exact: bool = True
    in_flight: int | None = None
    consumers: int | None = None
    size_bytes: int | None = None
    is_capped: bool = False  # it is being trimmed to about its present length
    oldest_waiting_at: float | None = None
    oldest_pending_at: float | None = None

    # A broker gives counters, which may reset, or rates a second, or neither.
    added_total: int | None = None
    taken_total: int | None = None
    in_rate: float | None = None
    out_rate: float | None = None
    acked_at: float | None = None  # when we last saw evidence of any acknowledgement
    held_since: float | None = None  # since when some message has always been in flight

    groups: tuple[Group, ...] = ()
    subscribers: tuple[Consumer, ...] = ()  # consumers that belong to no group
    pattern_subscribers: int | None = None  # on the whole server; any of them may receive this
    push: Side | None = None  # the end that producers add to
    failure_queue: str | None = None  # id of the list where its failures are parked
    policy: QueuePolicy | None = None
    schedule: Schedule | None = None
    framework: Framework | None = None


class BrokerFacts(Struct, frozen=True, kw_only=True):
    product: str | None = None  # Redis, Valkey, RabbitMQ
    version: str | None = None
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    keys: int | None = None
    pattern_subscriptions: int | None = None
    evicts_queues: str | None = None  # the eviction policy, where it can delete a whole queue
    alarms: tuple[str, ...] | None = None
    scopes: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()  # what can be published to by name
    discovered: float = 1.0  # share of the first search for queues that is done
    evidence_seconds: float = 0  # how late the broker's word on consumers may be
    gaps: tuple[str, ...] = ()  # what should be readable and is not; makes the broker `degraded`
    notes: tuple[str, ...] = ()  # limits of this way of connecting that hide no queue


class Reading(Struct, frozen=True, kw_only=True):
    facts: BrokerFacts
    queues: dict[str, Queue]  # by id; never changed once returned
    routes: tuple[Route, ...] = ()
