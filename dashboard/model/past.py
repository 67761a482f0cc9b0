"""What the history answers with."""

from typing import Literal

from msgspec import Struct

from dashboard.model.errors import NotFound

# The lengths of the periods that are kept, in seconds. The longest serves only charts.
STEP, MINUTE, SUMMARY = 5, 60, 900
STEPS_KEPT = 3600 + 5 * MINUTE  # a little over an hour, so that an hour's chart has every step
KEPT = 7 * 86_400


class Gap(Struct, frozen=True):
    """A time in which nothing was read from a broker."""

    since: float
    until: float
    reason: Literal["not-watching", "unreachable", "denied", "internal-error"]


class Peak(Struct, frozen=True):
    waiting: int | None
    waiting_at: float | None  # the start of the period that it was in
    in_flight: int | None


class NoHistory(NotFound):
    """Nothing was recorded at a time. `earlier` and `later` are the nearest times that were."""

    def __init__(
        self, code: str, detail: str, earlier: float | None = None, later: float | None = None
    ) -> None:
        super().__init__(code, detail)
        self.earlier, self.later = earlier, later


def start_of(at: float, seconds: int) -> int:
    return int(at // seconds) * seconds


def end_of(at: float, seconds: int) -> int:
    """The first boundary at or after `at`."""
    return -start_of(-at, seconds)
