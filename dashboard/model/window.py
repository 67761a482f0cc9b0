"""The recent past of one backlog, as the rules see it."""

from msgspec import Struct


class Sample(Struct, frozen=True, gc=False):
    """The figures at one moment, and what the backlog did until the next sample."""

    at: float
    backlog: int
    added: int | None
    taken: int | None
    low: int
    high: int
    last: int
    still_since: float | None = None  # the figures had been the same from here on


class Window(Struct, frozen=True, kw_only=True, gc=False):
    since: float  # watched without a break from here on
    samples: tuple[Sample, ...]  # only where something changed, and seldom more than 20
    latest: Sample
    waiting_since: float | None  # the backlog has not been seen empty from here on
    fell_at: float | None = None
    fell_to: int = 0
    drains: bool = False  # it has been seen to, so something consumes it
