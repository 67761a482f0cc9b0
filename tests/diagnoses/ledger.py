"""What really happened in a scenario, and what users were told. Times count from its start."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Fate = Literal["finished", "discarded", "dropped"]


class Settled(NamedTuple):
    fate: Fate
    at: float


@dataclass
class Problem:
    """A scripted incident, as the script knows it."""

    subject: str
    cause: str
    began_at: float
    over_at: float | None = None
    messages: frozenset[int] = frozenset()  # those that it held up
    exact_endings: tuple[str, ...] = ()
    was_dismissed: bool = False


@dataclass
class Told:
    """An incident, as the API and the webhook gave it."""

    subject: str
    cause: str  # when it opened
    summary: str
    opened_at: float
    ended_at: float | None = None
    ending: str | None = None
    outcome: str = ""
    notices: list[str] = field(default_factory=list)  # opened, worsened or cleared


@dataclass
class Record:
    number: int
    script: str
    kind: str
    problem: Problem | None = None  # a look-alike has none
    fates: dict[int, Settled] = field(default_factory=dict)  # by message
    told: list[Told] = field(default_factory=list)
    story: list[tuple[float, str]] = field(default_factory=list)
    error: str | None = None  # the script could not be played
