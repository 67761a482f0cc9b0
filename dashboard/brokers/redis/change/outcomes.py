"""What a script says that it did."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from dashboard.brokers.base import Step
from dashboard.brokers.redis.node import refusal

T = TypeVar("T")
_BATCH_BYTES = 2_000_000
_CANNOT_ADD = "Some cannot be added: they have over 3,950 fields, or the producer chooses the ids."
_CHANGED = "It was acknowledged, removed or delivered again after the preview."


class Outcomes(Struct, frozen=True):
    letters: bytes  # one for each message handled: done, skipped, lost, failed, missing
    error: bytes  # why it went no further
    extra: Any

    def steps(self, why_skipped: str = _CHANGED) -> Iterator[Step]:
        """Report the part that was done, and only then the error."""
        done, skipped, lost, failed = map(self.letters.count, b"dslf")
        detail = _CANNOT_ADD if failed else None
        yield Step(
            done=done, skipped={why_skipped: skipped}, lost=lost, failed=failed, detail=detail
        )
        self.check()

    def check(self) -> None:
        if self.error:
            raise refusal(self.error)

    def is_done(self, index: int) -> bool:
        return self.letters[index : index + 1] == b"d"

    def done(self, batch: Sequence[T]) -> list[T]:
        return [each for each, letter in zip(batch, self.letters, strict=False) if letter in b"d"]


def batch_size(largest_bytes: int, most: int = 500) -> int:
    """Few enough that one script holds Redis for only a few milliseconds."""
    return max(1, min(most, _BATCH_BYTES // max(1, largest_bytes)))
