"""A reading with what we conclude from it: all that a live page needs."""

from typing import Literal

from msgspec import Struct

from dashboard.model.queue import Queue
from dashboard.model.reading import BrokerFacts, BrokerState
from dashboard.model.routing import Route

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {"info": 1, "warning": 2, "critical": 3}

Code = Literal[
    "consumer-stuck",
    "no-consumer",
    "falling-behind",
    "poison",
    "lost",
    "dead-letters",
    "dead-end",
    "priority-defeated",
    "near-limit",
    "eviction-risk",
    "broker-alarm",
    "broker-unreachable",
]


class Remedy(Struct, frozen=True, kw_only=True):
    label: str  # on the button: "Rescue 512"
    request: dict[str, str | int | list[str]]  # a body for POST /api/v1/plans


class Silence(Struct, frozen=True, kw_only=True):
    until: float
    note: str
    by: str


class Finding(Struct, frozen=True, kw_only=True):
    id: str  # the same for as long as code and subject are
    code: Code
    severity: Severity
    summary: str
    next_step: str
    since: float
    broker: str
    queue: str | None = None  # id
    subject: str = ""  # "order.stream › billing"
    group: str | None = None
    consumer: str | None = None
    evidence: tuple[str, ...] = ()
    remedy: Remedy | None = None
    dismissible: bool = False
    silence: Silence | None = None

    @property
    def needs_attention(self) -> bool:
        return self.severity != "info" and self.silence is None


class Trend(Struct, frozen=True, kw_only=True, gc=False):
    in_rate: float | None = None
    out_rate: float | None = None
    net_rate: float | None = None  # change of the backlog, a second
    outlook: Literal["unknown", "empty", "clearing", "not-draining"] = "unknown"
    clears_in: float | None = None


class Snapshot(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    state: BrokerState
    error: str | None = None
    polled_at: float | None = None  # the last poll that succeeded
    poll_ms: float | None = None
    stale: bool = False  # the figures are from before the broker stopped answering
    judged: bool = False  # watched for a whole window, so no finding means healthy
    facts: BrokerFacts = BrokerFacts()
    queues: dict[str, Queue] = {}
    routes: tuple[Route, ...] = ()
    trends: dict[str, Trend] = {}  # by queue id
    findings: tuple[Finding, ...] = ()  # the broker's and its queues', worst first
    findings_by_queue: dict[str, tuple[Finding, ...]] = {}
    undecided: frozenset[str] = frozenset()  # ids of findings that were open before a restart


class Series(Struct, frozen=True, kw_only=True):
    """Evenly spaced history of one queue; `None` is a gap."""

    at: list[float]
    ready: list[float | None]  # the length, for a queue that has no backlog figure
    in_flight: list[float | None]


class FindingEvent(Struct, frozen=True, kw_only=True):
    at: float
    change: Literal["opened", "cleared"]
    finding: Finding
