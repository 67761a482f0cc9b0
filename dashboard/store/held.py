"""Writes that wait in memory until the data folder works again."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import count

from msgspec import Struct

Statement = tuple[str, Sequence[tuple[object, ...]]]  # SQL, and the values for each run of it
MAX_HELD_BYTES = 16_000_000
_ROW_OVERHEAD = 300


class Write(Struct, frozen=True):
    """Statements that take effect all or none."""

    statements: Sequence[Statement]
    topic: str = ""
    key: str | None = None  # a later write with the same topic and key takes this one's place
    record: object = None  # what readers of the topic are given while it waits
    is_vital: bool = False  # never dropped: only jobs make these, and no new job can start
    is_audit: bool = False  # dropped only when nothing else is left to drop

    @property
    def size(self) -> int:
        return sum(
            _ROW_OVERHEAD + sum(len(value) for value in row if isinstance(value, str | bytes))
            for _, rows in self.statements
            for row in rows
        )


class HeldWrites:
    """In the order they were made. Past the limit the oldest are dropped, audit records last."""

    def __init__(self) -> None:
        self.dropped = 0
        self._writes: dict[object, Write] = OrderedDict()
        # The sizes of those that may be dropped.
        self._ordinary, self._audit = OrderedDict[object, int](), OrderedDict[object, int]()
        self._size = 0
        self._numbers = count()

    def add(self, write: Write) -> None:
        key = (write.topic, write.key or next(self._numbers))
        self._remove(key)
        self._writes[key] = write
        if not write.is_vital:
            sizes = self._audit if write.is_audit else self._ordinary
            sizes[key] = write.size
            self._size += sizes[key]
        while self._size > MAX_HELD_BYTES:
            self._remove(next(iter(self._ordinary or self._audit)))
            self.dropped += 1

    def oldest(self) -> Write | None:
        return next(iter(self._writes.values()), None)

    def remove_oldest(self) -> None:
        self._remove(next(iter(self._writes)))

    def records(self, topic: str) -> list[object]:
        return [each.record for each in self._writes.values() if each.topic == topic]

    def __len__(self) -> int:
        return len(self._writes)

    def _remove(self, key: object) -> None:
        self._writes.pop(key, None)
        self._size -= self._ordinary.pop(key, 0) + self._audit.pop(key, 0)
