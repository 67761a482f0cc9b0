"""A reading with what we conclude from it: all that a live page needs."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from dashboard.model.finding import LiveFinding
from dashboard.model.incident import LiveIncident
from dashboard.model.queue import Queue
from dashboard.model.reading import BrokerFacts, BrokerState
from dashboard.model.routing import Route


class Trend(Struct, frozen=True, kw_only=True, gc=False):
    in_rate: float | None = None
    out_rate: float | None = None
    rates_exact: bool = True  # otherwise those two are lower bounds
    net_rate: float | None = None  # change of the backlog, a second, since our last job on it
    outlook: Literal["unknown", "empty", "clearing", "not-draining"] = "unknown"
    clears_in: float | None = None


class Snapshot(Struct, frozen=True, kw_only=True, dict=True):
    name: str
    kind: str
    state: BrokerState
    error: str | None = None
    polled_at: float | None = None  # the last poll that succeeded
    poll_ms: float | None = None
    stale: bool = False  # the last poll failed, so the figures are from an earlier one
    judged: bool = False  # watched for a whole window, so no finding means healthy
    facts: BrokerFacts = BrokerFacts()
    queues: dict[str, Queue] = {}
    routes: tuple[Route, ...] = ()
    trends: dict[str, Trend] = {}  # by queue id
    findings_by_queue: dict[str | None, tuple[LiveFinding, ...]] = {}  # None: the broker's own
    incidents: tuple[LiveIncident, ...] = ()  # the open ones, worst first
    # Ids of findings that were open before a restart or an outage, and are not yet judged anew.
    unconfirmed: frozenset[str] = frozenset()

    @property
    def is_discovering(self) -> bool:
        return self.state == "starting" or (not self.stale and self.facts.discovered < 1)

    @property
    def findings(self) -> list[LiveFinding]:
        """The broker's and its queues', in no order."""
        return [each for own in self.findings_by_queue.values() for each in own]

    @cached_property
    def alarms(self) -> dict[str | None, LiveIncident]:
        """The worst incident of each queue that has one which is not silenced."""
        return {each.record.queue: each for each in self.incidents[::-1] if each.needs_attention}

    @cached_property
    def queues_with_incidents(self) -> frozenset[str | None]:
        """Their ids, whether or not the incident is silenced."""
        return frozenset(each.record.queue for each in self.incidents)


class Series(Struct, frozen=True, kw_only=True):
    """Evenly spaced history of one queue; `None` is a gap."""

    at: list[float]
    ready: list[float | None]  # the length, for a queue that has no backlog figure
    in_flight: list[float | None]
