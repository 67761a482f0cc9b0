"""A queue as one poll reads it.

Ages are kept as moments, so a queue that did not change is the same object in the next reading,
and later stages can skip it.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from dashboard.model.details import (
    AmqpDetails,
    Consumer,
    Details,
    Group,
    ListDetails,
    Side,
    StreamDetails,
)
from dashboard.model.exits import Exits
from dashboard.model.kinds import TRAITS, Kind, Traits
from dashboard.model.routing import QueuePolicy
from dashboard.model.tasks import Tasks

_LOG_NAME = re.compile(r"(^|\W|_)(logs?|feeds?|history|audit|timeline|recent)($|\W|_)", re.I)
_SCHEDULE_NAME = re.compile(r"delay|schedul|retr[yi]|defer|due|timer|later", re.I)

# work: known to be consumed. log: retains what was read. bookkeeping: a framework's own.
Role = Literal["work", "delay", "dead-letter", "log", "bookkeeping"]

ReadMode = Literal[
    "browse",  # waiting messages can be read without touching them
    "look",  # only by a delivery and a return
    "rotate",  # only by moving each to the tail
    "tail",  # only as they pass
]


class Refusal(NamedTuple):
    code: str
    detail: str


class Figures(Struct, frozen=True, kw_only=True, gc=False):
    """`None` means "not known". A queue's traits say which figures its kind has at all."""

    length: int | None = None
    ready: int | None = None
    ready_exact: bool = True  # otherwise a lower bound
    in_flight: int | None = None
    consumers: int | None = None
    size_bytes: int | None = None
    oldest_waiting_at: float | None = None
    oldest_waiting_exact: bool = True  # otherwise it was there by then, and may be older
    oldest_pending_at: float | None = None
    added_total: int | None = None  # counters, which may reset
    taken_total: int | None = None
    # Up to then messages may have passed that neither counter has. Infinite while they still may.
    undercounted_until: float | None = None
    hidden_take_at: float | None = None  # when its growth last may have hidden a consumer
    in_rate: float | None = None  # a second, by the broker's own measure
    out_rate: float | None = None
    acked_at: float | None = None  # when we last saw evidence of any acknowledgement
    held_since: float | None = None  # since when some message has always been in flight
    exits: Exits | None = None  # a stream's are its groups'

    @property
    def backlog(self) -> int | None:
        """What is ready, or the length where nothing says which messages were read."""
        return self.length if self.ready is None else self.ready

    @property
    def oldest_at(self) -> float | None:
        """Of the messages that are waiting or pending."""
        waiting, pending = self.oldest_waiting_at, self.oldest_pending_at
        return pending if not waiting or (pending and pending < waiting) else waiting

    def are_totals_exact(self, since: float) -> bool:
        """Otherwise what the counters have gained since then is a lower bound."""
        return self.undercounted_until is None or self.undercounted_until <= since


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
    role: Role | None = None
    declared: bool = False  # named in the settings, so listed even while it does not exist

    can: frozenset[str] = frozenset()  # names of actions, and "requeue-to-origin"
    cannot: Mapping[str, Refusal] = {}  # why it lacks an action that others of its kind have
    read_by: ReadMode | None = None  # None: its messages cannot be read
    seeks_by: Literal["id", "offset"] | None = None  # None: reading starts only at the head

    figures: Figures = Figures()
    details: Details
    framework: Framework | None = None
    tasks: Tasks | None = None  # of a framework's queue
    part_of: str | None = None  # the id of the framework's queue that counts these among its tasks
    expires_at: float | None = None  # when the broker deletes it, with all that it then holds
    # When that time was first read, as producers may renew it. It stays once the key has gone.
    expiry_seen_at: float | None = None
    error: str | None = None  # why its figures are unknown
    is_down: bool = False  # its nodes cannot count it for now, which says nothing of its messages

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.details.groups if type(self.details) is StreamDetails else ()

    @property
    def is_failure_stream(self) -> bool:
        """Its group reads only when a person retries, so its unread entries may be taken out."""
        return bool(self.groups) and "requeue-to-origin" in self.can

    @property
    def subscribers(self) -> tuple[Consumer, ...]:
        return self.details.subscribers if type(self.details) is AmqpDetails else ()

    @property
    def policy(self) -> QueuePolicy | None:
        return self.details.policy if type(self.details) is AmqpDetails else None

    @property
    def push(self) -> Side | None:
        return self.details.push if type(self.details) is ListDetails else None

    @property
    def is_push_seen(self) -> bool:
        return type(self.details) is ListDetails and self.details.is_push_seen

    @property
    def is_named_like_log(self) -> bool:
        return self.traits.may_be_log and bool(_LOG_NAME.search(self.name))

    @property
    def may_hold_work(self) -> bool:
        """False for what looks like a cache, a feed or an index, whose loss wakes nobody."""
        traits = self.traits
        if self.role or self.groups:
            return traits.stores_messages and self.role not in ("log", "bookkeeping")
        if traits.keeps_read_messages or self.expiry_seen_at or self.is_named_like_log:
            return False
        return is_named_like_schedule(self.name) if traits.may_be_index else traits.stores_messages

    @property
    def failure_queue(self) -> str | None:
        return self.details.failure_queue if type(self.details) is ListDetails else None


def is_named_like_schedule(name: str) -> bool:
    return bool(_SCHEDULE_NAME.search(name))
