"""What a script says that it did."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from dashboard.brokers.base import Step
from dashboard.brokers.redis.node import refusal

T = TypeVar("T")
_BATCH_BYTES = 2_000_000
_CANNOT_ADD = "Some cannot be added: they have over 3,950 fields, or the producer chooses the ids."
_REPEATED = "A consumer took some while they were being copied, so those may be handled twice."
_SKIPPED = {
    b"a": "It is no longer pending: it was acknowledged after the preview.",
    b"o": "Another consumer has claimed it since the preview.",
    b"r": "It has been delivered again since the preview, so its consumer may be working on it.",
    b"x": "It has left the stream since the preview.",
    b"n": "It is not a JSON object with every field to reset.",
    b"q": "It is still in the stream, as its removal was never made, or was undone.",
}


class Outcomes(Struct, frozen=True):
    letters: bytes  # one for each message handled: done, lost, failed, missing, or why skipped
    error: bytes  # why it went no further
    extra: Any
    repeated: int = 0  # of those done across slots, how many changed before they could be removed

    def steps(self) -> Iterator[Step]:
        """Report the part that was done, and only then the error."""
        done, lost, failed = map(self.letters.count, b"dlf")
        skipped = {why: self.letters.count(letter) for letter, why in _SKIPPED.items()}
        detail = _CANNOT_ADD if failed else _REPEATED if self.repeated else None
        yield Step(done=done, skipped=skipped, lost=lost, failed=failed, detail=detail)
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
