"""What every broker offers. Library errors stop here: callers see only `model.errors`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from dashboard.model.message import Message, Page, Query
from dashboard.model.orders import Address, Kept, KeptState, Order, Risk
from dashboard.model.queue import Queue, Reading

SAMPLE_SIZE = 5
MAX_QUEUES = 20_000
TOO_MANY_QUEUES = (
    f"There are more than {MAX_QUEUES:,} queues, and the rest are not watched. "
    "Choose some with this broker's `include` or `exclude` patterns."
)
BROWSE_SECONDS = 0.7


class Memory(Protocol):
    """Small facts about one broker that outlive a restart."""

    def load(self, topic: str) -> dict[str, str]: ...

    def save(self, topic: str, changes: dict[str, str | None]) -> None:
        """`None` removes the key."""


class Control(Protocol):
    """What a running job lends to its operation."""

    @property
    def trash_id(self) -> str:
        """The job under which its messages are kept: for a restore, the job being undone."""

    def allowance(self, most: int) -> int:
        """Wait for the rate cap, then say how many the next step may handle. 0: settle and end."""

    def keep(self, messages: Sequence[Message]) -> list[int]:
        """Store copies durably, marked unsure, before they leave the broker."""

    def mark_kept(self, keys: Sequence[int], state: KeptState) -> None:
        """Record where else these may now be."""

    def forget_kept(self, keys: Sequence[int]) -> None:
        """These are safe on the broker, so their copies can go."""

    def take_kept(self, most: int) -> list[Kept]:
        """The next messages to restore, in the order kept, with the states that they had.

        One that was in the trash alone is unsure until it is marked or forgotten.
        """


class Step(Struct, frozen=True, kw_only=True):
    """What certainly happened since the last step."""

    done: int = 0
    skipped: Mapping[str, int] = {}  # by the reason, which is a sentence
    lost: int = 0
    failed: int = 0
    detail: str | None = None  # replaces the job's sentence: "Added as 17-0."
    found: tuple[Message, ...] = ()  # a rotation's matches


class Uptake(Struct, frozen=True):
    """How many of a job's messages consumers have certainly finished with."""

    finished: int
    followed: int  # of a large job, a sample
    verb: str = "acknowledged"


class Operation(Struct, frozen=True, kw_only=True):
    """A preview, and the means to carry out exactly what was previewed.

    `run` is called at most once. It asks for an allowance before each step and yields once the step
    is settled. It raises `Refused` when it cannot go on, and `OutcomeUnknown` when a write got no
    answer. Until then an operation holds nothing on the broker.
    """

    count: int
    summary: str  # "Requeue 512 messages from worker-3"
    run: Callable[[Control], Iterator[Step]]
    sample: Sequence[Message] = ()
    notes: Sequence[str] = ()
    risks: Sequence[Risk] = ()
    trash_bytes: int = 0  # about how much it will leave in the trash
    targets: Sequence[Address] = ()  # where messages go
    # Called from the job's thread, between steps and after the last. None: nobody could bounce any.
    bounced: Callable[[], int | None] | None = None  # how many of those sent are back in the source
    bounces_are_arrivals: bool = False  # it cannot tell them from new failures
    uptake: Callable[[], Uptake] | None = None


class Broker(Protocol):
    """Built as `Broker(name, settings, memory)`, which checks the URL and opens no connection."""

    name: str
    kind: str

    def poll(self) -> Reading:
        """Read every queue, changing nothing. One thread calls this. Raises `Unavailable`."""

    def refresh(self, queue_id: str) -> None:
        """Have the next poll read this queue's details, whether or not its counts changed."""

    def browse(self, queue: Queue, query: Query) -> Page:
        """Return within about a second; `next` continues. Raises `Refused` if it could do harm."""

    def prepare(self, order: Order) -> Operation:
        """Preview a change. Raises `Refused` if it cannot work or would lose messages."""

    def close(self) -> None: ...
