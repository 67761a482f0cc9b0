"""What one poll reads from a broker."""

from typing import Literal

from msgspec import Struct

from dashboard.model.kinds import PlaceKind
from dashboard.model.queue import Queue
from dashboard.model.routing import Route
from dashboard.model.traffic import BrokerTraffic

BrokerState = Literal["starting", "ok", "degraded", "unreachable", "denied", "internal-error"]

# A failover counts as a restart. transient: in a restart, as they were never meant to outlast one.
LossCause = Literal["restart", "flush", "eviction", "expiry", "transient"]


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
    kinds: tuple[PlaceKind, ...] = ()  # what can be published to by name
    discovered: float = 1.0  # share of the first search for queues that is done
    evidence_seconds: float = 0  # how late the broker may report an acknowledgement
    gaps: tuple[str, ...] = ()  # what should be readable and is not; makes the broker `degraded`
    gaps_in_figures: tuple[str, ...] = ()  # those of `gaps` that hide only figures, and no queue
    notes: tuple[str, ...] = ()  # limits of this way of connecting that hide no queue


class Loss(Struct, frozen=True, kw_only=True):
    """The latest time that the broker itself dropped messages that were waiting or pending."""

    cause: LossCause
    at: float
    counts: dict[str, int]  # lower bounds, by the queue's name
    earlier: int = 0  # how many the losses before it took


class Outage(Struct, frozen=True, kw_only=True):
    """The part of a cluster that is down, while the rest answers."""

    nodes: tuple[str, ...]
    hung: tuple[str, ...] = ()  # nodes that the rest are still waiting for
    queues: dict[str, str]  # the names of those out of reach, each with why
    has_classic_queues: bool  # among those, or until just now. RabbitMQ may hide their bindings


class Hazards(Struct, frozen=True, kw_only=True):
    """What rules about a whole broker need, beyond its facts."""

    loss: Loss | None = None
    evicts_expiring: str | None = None  # the eviction policy, where it takes only keys with a TTL
    expiring_share: float = 0  # of all keys
    slow_subscribers: tuple[str, ...] = ()  # their addresses
    alarm_advice: tuple[str, ...] = ()
    outage: Outage | None = None


class Reading(Struct, frozen=True, kw_only=True):
    facts: BrokerFacts
    queues: dict[str, Queue]  # by id; never changed once returned
    # Ids of those that have only their counts from this poll, and the rest from a few polls ago.
    deferred: frozenset[str] = frozenset()
    routes: tuple[Route, ...] = ()
    traffic: BrokerTraffic | None = None
    hazards: Hazards = Hazards()
    group_moves: int | None = None  # counts the commands that may have set a group's position
