"""Changes as they are handed to a broker: checked, with queues resolved and defaults filled in."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Literal

from msgspec import Struct

from dashboard.model.details import Side
from dashboard.model.kinds import TRAITS, PlaceKind, Traits
from dashboard.model.message import Matcher, Message, MessageState
from dashboard.model.names import queue_id
from dashboard.model.queue import Queue

RiskCode = Literal[
    "other-groups",
    "active-consumer",
    "reorders",
    "routing-key",
    "permanent",
    "duplicates",
    "no-copy",
]


class Risk(Struct, frozen=True):
    code: RiskCode
    text: str


class Address(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A place to send to, listed or not."""

    broker: str
    scope: str
    kind: PlaceKind
    name: str
    routing_key: str = ""

    @classmethod
    def of(cls, queue: Queue) -> "Address":
        name = queue.key or queue.name
        return cls(broker=queue.broker, scope=queue.scope, kind=queue.kind, name=name)

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def id(self) -> str:
        return queue_id(self.broker, self.scope, self.kind, self.name)


class Selection(Struct, frozen=True, kw_only=True):
    """Messages that meet every condition given; with none, all that are there now."""

    state: MessageState = "waiting"
    group: str | None = None
    ids: tuple[str, ...] | None = None
    consumer: str | None = None
    min_idle_ms: int = 0
    matcher: Matcher | None = None
    limit: int | None = None


class Claim(Struct, frozen=True, kw_only=True):
    source: Queue
    selection: Selection
    to_consumer: str


class Requeue(Struct, frozen=True, kw_only=True):
    source: Queue
    selection: Selection
    to: Address | Literal["origin"] | None  # None: the source's own tail
    push: Side | None = None
    source_push: Side | None = None
    # Changes the body or fields. The original is kept in the trash; None skips the message.
    rewrite: Callable[[Message], Message | None] | None = None


class Discard(Struct, frozen=True, kw_only=True):
    source: Queue
    selection: Selection
    permanent: bool = False  # keep no copy


class Rotate(Struct, frozen=True, kw_only=True):
    """Search a queue that cannot be looked into, by moving each message to its tail."""

    source: Queue
    selection: Selection


class Publish(Struct, frozen=True, kw_only=True):
    to: Address
    messages: Sequence[Message]
    push: Side | None = None
    entry_id: str | None = None  # for a stream whose producer chooses its own ids


class Restore(Struct, frozen=True, kw_only=True):
    """Put back what a job left in the trash; the messages come from `Control.take_kept`."""

    to: Address
    count: int
    size_bytes: int
    sample: Sequence[Message]
    repeats: str | None = None  # why some may be handled twice, as a sentence
    unsure: int = 0  # how many were changing hands when their job ended
    push: Side | None = None


class RemoveConsumers(Struct, frozen=True, kw_only=True):
    source: Queue
    group: str
    consumer: str | None = None  # None: all that hold nothing and are idle for `min_idle_ms`
    min_idle_ms: int = 0


class MoveGroup(Struct, frozen=True, kw_only=True):
    source: Queue
    group: str
    position: str  # an id, milliseconds since the epoch, "0" or "$"


class CloseConnection(Struct, frozen=True, kw_only=True):
    source: Queue
    connection: str


Order = (
    Claim
    | Requeue
    | Discard
    | Rotate
    | Publish
    | Restore
    | RemoveConsumers
    | MoveGroup
    | CloseConnection
)


class KeptState(IntEnum):
    """Where else a message in the trash may be. The numbers are stored."""

    REMOVED = 0  # nowhere: the trash has the only copy
    UNSURE = 1  # it was changing hands when its job ended, so its queue may hold it too
    DUPLICATE = 2  # it also went to a queue, so restoring it may have it handled twice


class Kept(Struct, frozen=True):
    """A message in the trash."""

    key: int
    message: Message
    state: KeptState
