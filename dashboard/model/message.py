"""Messages: raw as a broker holds them, and shown as a person may see them."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

from dashboard.model.tasks import Error

MessageState = Literal["waiting", "pending", "active", "scheduled", "retrying", "failed"]
TaskTime = Literal["created", "enqueued", "due", "started", "failed"]
# For each of some messages, its body; or for each, all its parts, such as its fields and values.
Payloads = Sequence[bytes] | Sequence[Sequence[bytes]]
PAGE_BYTES = 32_000_000  # a page ends once it holds this much


class Origin(Struct, frozen=True, gc=False):
    """Where a dead letter came from, and why."""

    queue: str | None = None
    reason: str | None = None
    exception: str | None = None


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Unmasked. Round-trips through MessagePack, and holds all that is needed to publish it."""

    id: str = ""
    body: bytes = b""
    fields: tuple[tuple[bytes, bytes], ...] = ()  # a stream entry, in place of a body
    headers: dict[str, Any] = {}  # JSON values only
    properties: dict[str, Any] = {}  # JSON values only, by their AMQP names
    wire: bytes = b""  # headers and properties as received; when set, this is what is sent
    exchange: str = ""
    routing_key: str = ""
    gone: bool = False  # a pending entry whose body was deleted
    at: float | None = None  # when it was added; in a schedule, when it is due
    group: str | None = None
    consumer: str | None = None
    deliveries: int | None = None
    idle_ms: int | None = None
    origin: Origin | None = None
    task: str | None = None  # a job framework's name for the work
    # A task's worker is its `consumer`, its attempts are its `deliveries`, and `at` is when it
    # entered its state, or is due.
    task_id: str | None = None  # the framework's own, where `id` is that of a list's element
    state: MessageState | None = None
    times: dict[TaskTime, float] = {}
    error: Error | None = None
    record: bytes = b""  # what its framework's adapter needs to put it back; never shown

    @property
    def size(self) -> int:
        return len(self.body) + sum(len(name) + len(value) for name, value in self.fields)


class Shown(Struct, frozen=True, kw_only=True):
    """Decoded, masked and bounded in size."""

    id: str
    text: str
    size: int
    format: str = "text"  # the decoders that read it, as in gzip+json
    parts: dict[str, str] = {}  # the same for fields and nested values, by their paths
    raw: str | None = None  # the start of the bytes as the broker holds them, if they were decoded
    raw_withheld: bool = False  # they are not given, since they may reveal what is masked
    note: str | None = None  # why it is cut, withheld or undecodable
    masked: bool = False
    editable: bool = False
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}
    routing_key: str = ""
    at: float | None = None
    consumer: str | None = None
    deliveries: int | None = None
    idle_ms: int | None = None
    origin: Origin | None = None
    task: str | None = None
    arguments: str | None = None  # a task's, as in a call, where its body sets them apart
    task_id: str | None = None
    times: dict[TaskTime, float] = {}
    error: Error | None = None


class Matcher(Protocol):
    def matches(self, message: Message) -> bool | None:
        """None: it does not match as far as it can be read, but not all of it can be."""

    def candidates(self, messages: Payloads) -> Sequence[int]:
        """A cheap test of many: the rising indexes of those that may match."""


class Selection(Struct, frozen=True, kw_only=True):
    """Messages that meet every condition given; with none, all that are there now."""

    state: MessageState = "waiting"
    group: str | None = None
    ids: tuple[str, ...] | None = None
    consumer: str | None = None
    min_idle_ms: int = 0
    matcher: Matcher | None = None
    start: str | None = None  # an id, or milliseconds since the epoch
    limit: int | None = None
