"""What every broker offers. Library errors stop here: callers see only `model.errors`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from dashboard.actions.base import Action, Order, Preview
from dashboard.brokers.scans import Batches, Scans
from dashboard.brokers.searching import Searching, Wanted
from dashboard.model.address import Address
from dashboard.model.evidence import Observation
from dashboard.model.message import Message, Selection
from dashboard.model.queue import Queue
from dashboard.model.reading import Reading
from dashboard.model.settings import Settings
from dashboard.model.trash import Aside, Kept, KeptState

SAMPLE_SIZE = 5
MAX_QUEUES = 20_000
TOO_MANY_QUEUES = (
    f"There are more than {MAX_QUEUES:,} queues, and the rest are not watched. "
    "Choose some with this broker's `include` or `exclude` patterns."
)
# possible: none was seen, but the broker would not show one that is waiting for work.
ConsumerSign = Literal["seen", "possible", "none"]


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

    @property
    def on_trial(self) -> bool:
        """Whether the job may wait for minutes after this step, which must then be settled."""

    def allowance(self, most: int) -> int:
        """Wait for the trial and the rate cap, then say how many the next step may handle.

        0: settle and end.
        """

    def keep(self, messages: Sequence[Message], *, briefly: bool = False) -> list[int]:
        """Store copies durably, marked unsure, before they leave the broker.

        Refuses if the trash is full, unless they are only held while they change hands.
        """

    def keep_spares(self, messages: Sequence[Message]) -> list[int]:
        """The same for messages that stay on the broker, which are duplicates from the start."""

    def keep_aside(self, part: Aside, record: bytes) -> int:
        """Store durably, marked unsure, something that undoing a deletion needs."""

    def kept_aside(self, part: Aside) -> Iterator[Kept]:
        """Those records in the order kept, each as the `record` of a message."""

    def wants_copies(self, size_bytes: int) -> bool:
        """Whether to keep copies of these, which are going to a queue that could destroy them."""

    def keep_until_proven(self, keys: Sequence[int]) -> None:
        """These were sent to such a queue. Their copies go once consumers have finished them."""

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
    more: int = 0  # added to the job's total, for messages that came after the preview
    detail: str | None = None  # replaces the job's sentence: "Added as 17-0."
    found: tuple[Message, ...] = ()  # a rotation's matches


class Observer(Protocol):
    """Sees what becomes of the messages that an operation sends, and touches none of them.

    The operation tells it of each one. The job's thread calls these methods, between steps and
    after the last.
    """

    sees_acknowledgements: bool
    interval: float  # seconds between observations
    lag: float  # seconds by which the broker's word may be late

    def start(self) -> None:
        """Note how things stand before anything is sent."""

    def observe(self) -> Observation: ...

    def follows(self, queue_id: str) -> bool:
        """Whether it would take a message that we remove from this queue for a consumed one."""

    def close(self) -> None: ...


class Operation(Preview, frozen=True, kw_only=True):
    """A preview, and the means to carry out exactly what was previewed.

    `run` is called at most once. It asks for an allowance before each step and yields once the step
    is settled. It raises `Refused` when it cannot go on, and `OutcomeUnknown` when a write got no
    answer. Until then an operation holds nothing on the broker.
    """

    run: Callable[[Control], Iterator[Step]]
    targets: Sequence[Address] = ()  # where messages go
    copy_bytes: int | None = None  # of copies to keep, if a target could destroy what it is sent
    spooled_bytes: int = 0  # of temporary files that hold its selection
    observer: Observer | None = None  # None: nothing can be seen of what becomes of them
    consumer_sign: ConsumerSign = "none"  # on the targets


class Broker(Protocol):
    """Built from a name, settings, memory and clock. That checks the URL and does not connect."""

    name: str
    kind: str

    def poll(self) -> Reading:
        """Read every queue. One thread calls this. Raises `Unavailable`.

        It changes nothing, except to remove what a killed job of ours had declared.
        """

    def recall(self, backlogs: Sequence[tuple[Queue, int]]) -> None:
        """Before the first poll: how many messages an earlier run left in each queue, at least."""

    def reconfigure(self, settings: Settings) -> None:
        """Follow reloaded settings, which have the same URL for it. Any thread may call this."""

    def refresh(self, queue_id: str) -> None:
        """Have the next poll read this queue's details, whether or not its counts changed."""

    def scan(
        self, queue: Queue, selection: Selection, cursor: str | None, max_messages: int | None
    ) -> Batches:
        """The selected messages, for `Scans.run`. Raises `Refused` if reading could do harm.

        `max_messages`: how many the reader wants, if no more need be read than that.
        """

    def search(self, queues: Sequence[Queue], wanted: Wanted) -> Searching:
        """Go through every state of these queues, and say of each when it is done.

        What cannot be read is reported as skipped. Raises `Unavailable` if nothing more can be.
        """

    def prepare(self, order: Order[Action], scans: Scans) -> Operation:
        """Preview a change. Raises `Refused` if it cannot work or would lose messages."""

    def close(self) -> None: ...
