"""What one rule concludes now: its facts, and the same in words."""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import ClassVar, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {"info": 1, "warning": 2, "critical": 3}

# Where one subject has several findings, the first of these is most likely the cause of the rest.
Code = Literal[
    "internal-error",
    "broker-unreachable",
    "broker-alarm",
    "lost",
    "unroutable",
    "dead-end",
    "poison",
    "failing",
    "failed-tasks",
    "paused",
    "consumer-stuck",
    "no-consumer",
    "overdue",
    "dead-letters",
    "falling-behind",
    "near-limit",
    "expiring",
    "too-old",
    "too-deep",
    "too-quiet",
    "priority-defeated",
    "eviction-risk",
]
CAUSE_RANK: dict[Code, int] = {code: rank for rank, code in enumerate(get_args(Code))}


RequestValue = str | int | list[str] | dict[str, str]


class Remedy(Struct, frozen=True, kw_only=True):
    label: str  # on the button: "Rescue 512"
    request: dict[str, RequestValue]  # a body for POST /api/v1/plans


class Silence(Struct, frozen=True, kw_only=True):
    until: float
    note: str
    by: str


# A finding in words, as the API gives it and the data folder keeps it.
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


class Wording(Struct, frozen=True, gc=False):
    summary: str
    next_step: str
    evidence: Sequence[str] = ()
    remedy: Remedy | None = None


class Symptom(Struct, frozen=True, kw_only=True, gc=False):
    """What a rule saw at one poll. Each rule is a subclass, whose fields are its facts.

    The facts must be immutable, because they are put into words later, by another thread.
    """

    code: ClassVar[Code]
    needs_watching: ClassVar[bool] = False  # so `queuedeck check` cannot rule it out at once
    must_last: ClassVar[bool] = False  # it is proven only by being seen for a whole window
    escalates: ClassVar[bool] = True  # it becomes critical just by lasting

    proven: bool = True  # otherwise its finding is only `info`
    urgent: bool = False  # messages are being lost or refused
    since: float | None = None  # None: from when it was first seen
    consumer: str | None = None
    affected: int | None = None  # how many messages; an incident gets worse as this grows
    destroyed: int = 0  # how many it shows to have gone unconsumed
    dismissible_at: int | None = None  # a count; once dismissed, it returns when that changes
    dismissed: int = 0  # how much of that count has been dismissed, and is left out of `affected`

    def describe(self) -> Wording:
        raise NotImplementedError

    def wording(self) -> Wording:
        """What `describe` says, with any remedy that all rules of its code share."""
        return self.describe()

    def describe_with(self, others: Sequence["Symptom"]) -> Wording:
        """For an incident that has more findings of the same code."""
        words = self.describe()
        return replace(
            words,
            summary=f"{words.summary} There are {len(others):,} more like it."
            if others[1:]
            else f"{words.summary} There is one more like it.",
        )

    def reader_summary(self) -> str | None:
        """Its summary with an example from a message, which a viewer may not see."""
        return None

    def extent(self) -> int:
        """If above 0, its incident ends with the words from when this was greatest."""
        return 0

    def explains(self, code: Code) -> bool:
        """Of a broker's symptom: whether a queue's finding of this code may just follow from it."""
        return False

    def seconds_to_clear(self, window_seconds: float) -> float:
        """How long it must be absent before its finding clears."""
        return min(window_seconds / 3, 10)


class LiveFinding(Struct, frozen=True, dict=True):
    """A finding as a poll leaves it. Its sentences are made when they are first asked for."""

    id: str
    code: Code
    severity: Severity
    since: float
    seen_at: float  # the last poll that showed its symptom
    symptom: Symptom
    broker: str
    queue: str | None
    name: str  # the queue's, or else the broker's
    group: str | None
    consumer: str | None
    silence: Silence | None = None
    is_fading: bool = False  # its symptom has been gone for a while, so its words are out of date

    @property
    def needs_attention(self) -> bool:
        return self.severity != "info" and self.silence is None

    @cached_property
    def worded(self) -> Finding:
        return self.in_words()

    def in_words(self) -> Finding:
        """For a listing of thousands, whose sentences would take megabytes to keep."""
        words = self.symptom.wording()
        return Finding(
            id=self.id,
            code=self.code,
            severity=self.severity,
            summary=words.summary,
            next_step=words.next_step,
            since=self.since,
            broker=self.broker,
            queue=self.queue,
            subject=subject_of(self.name, self.group),
            group=self.group,
            consumer=self.consumer,
            evidence=tuple(words.evidence),
            remedy=words.remedy,
            dismissible=self.symptom.dismissible_at is not None,
            silence=self.silence,
        )

    subject = property(attrgetter("worded.subject"))
    summary = property(attrgetter("worded.summary"))
    next_step = property(attrgetter("worded.next_step"))
    evidence = property(attrgetter("worded.evidence"))
    remedy = property(attrgetter("worded.remedy"))
    dismissible = property(attrgetter("worded.dismissible"))


class FindingEvent(Struct, frozen=True):
    at: float
    change: Literal["opened", "cleared"]
    finding: Finding


def subject_of(name: str, group: str | None) -> str:
    return name if group is None else f"{name} › {group}"


def name_in(subject: str, group: str | None) -> str:
    """The queue's name, from what `subject_of` made."""
    return subject.removesuffix(subject_of("", group))
