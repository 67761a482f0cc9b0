"""The part of `GET /summary` that the commands read. The server's own types would import Flask."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from dashboard.model.clock import Clock
from dashboard.model.reloads import Reloaded
from dashboard.model.wording import duration


class Trend(Struct, gc=False):
    in_rate: float | None = None
    out_rate: float | None = None
    rates_exact: bool = True


class Alarm(Struct, gc=False):
    code: str
    severity: str


class Framework(Struct, gc=False):
    name: str


class Policy(Struct, gc=False):
    type: str = ""
    max_priority: int | None = None


class Queue(Struct, gc=False):
    id: str
    broker: str
    scope: str
    name: str
    kind: str
    role: str | None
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
    trend: Trend
    policy: Policy | None
    framework: Framework | None
    states: dict[str, int | None] | None
    paused: bool | None
    can: tuple[str, ...]
    alarms: tuple[Alarm, ...]

    @property
    def label(self) -> str:
        """What it is, in the word that the pages use."""
        if self.role in ("delay", "dead-letter", "bookkeeping"):
            return self.role
        if self.policy and not self.framework:
            return "priority" if self.policy.max_priority else self.policy.type
        return self.framework.name if self.framework else self.kind

    @property
    def whereabouts(self) -> str:
        return f"{self.label} on {self.broker}, scope {self.scope}"


class Facts(Struct):
    scopes: tuple[str, ...]
    kinds: tuple[str, ...]
    discovered: float


class Broker(Struct):
    name: str
    state: str
    error: str | None
    polled_at: float | None
    facts: Facts

    @property
    def is_stale(self) -> bool:
        return self.state not in ("ok", "degraded")


class Storage(Struct):
    detail: str | None = None


class Fleet(Struct, dict=True):
    brokers: list[Broker]
    queues: list[Queue]
    storage: Storage
    next: str | None
    settings: Reloaded
    alternatives: list[str]

    @cached_property
    def by_id(self) -> dict[str, Queue]:
        return {queue.id: queue for queue in self.queues}

    @cached_property
    def by_name(self) -> dict[str, list[Queue]]:
        named = defaultdict(list)
        for queue in self.queues:
            named[queue.name].append(queue)
        return dict(named)

    def warnings(self) -> Iterator[str]:
        for broker in self.brokers:
            said = f"Broker {broker.name} is {broker.state}"
            if broker.polled_at is None:
                yield f"{said}, and has not been read. {broker.error or ''}".rstrip()
            elif broker.is_stale:
                age = duration(int(Clock().now() - broker.polled_at))
                yield f"{said}, so its figures are stale ({age} old). {broker.error or ''}".rstrip()
            elif broker.state != "ok":
                yield f"{said}. {broker.error or ''}".rstrip()
            elif broker.facts.discovered < 1:
                yield f"Broker {broker.name} is still being searched for queues."
        yield from filter(None, (self.storage.detail, self.settings.fault, self.settings.notice))
