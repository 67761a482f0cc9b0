"""Holding on to what a plan selected, until its job runs."""

import re
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgspec

from dashboard.brokers.base import Control

T = TypeVar("T")
_IN_MEMORY_BYTES = 1_000_000


class Spool:
    """Items in order. Past a megabyte they wait in a private, nameless file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._chunk_sizes: list[int] = []
        self.count = 0

    def extend(self, items: Sequence[Any]) -> None:
        self._chunk_sizes.append(self._file.write(msgspec.msgpack.encode(items)))
        self.count += len(items)

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for size in self._chunk_sizes:
            yield from msgspec.msgpack.decode(self._file.read(size))

    def __reversed__(self) -> Iterator[Any]:
        end = sum(self._chunk_sizes)
        for size in reversed(self._chunk_sizes):
            end = self._file.seek(end - size)
            yield from reversed(msgspec.msgpack.decode(self._file.read(size)))


def paced(control: Control, items: Iterable[T], count: int, most: int) -> Iterator[list[T]]:
    """The items in batches of the size that the job allows, until it stops."""
    remaining = iter(items)
    while count > 0 and (room := control.allowance(most)):
        count -= room
        yield list(islice(remaining, room))


def is_in_list_order(export: str) -> bool:
    """Whether it runs from left to right through a Redis list whose direction was not known."""
    return bool(re.search(r'"id": ?"[0-9a-f]{20}-[0-9]-[0-9]+l"', export[:200]))


class Overlap:
    """Tells a plan what our own jobs have removed from its queue since its preview.

    Where messages have no id, a plan would otherwise take a look-alike in place of one that an
    overlapping job has already moved.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: weakref.WeakKeyDictionary[Removed, str] = weakref.WeakKeyDictionary()

    def follow(self, queue_id: str) -> "Removed":
        removed = Removed()
        with self._lock:
            self._open[removed] = queue_id
        return removed

    def tell(self, teller: "Removed", fingerprints: Iterable[str]) -> None:
        with self._lock:
            own = self._open[teller]
            others = [
                each for each, queue in self._open.items() if queue == own and each is not teller
            ]
            told = Counter(fingerprints) if others else None
            for other in others:
                other.fingerprints.update(told)


class Removed:
    def __init__(self) -> None:
        self.fingerprints: Counter[str] = Counter()

    def accounts_for(self, fingerprint: str) -> bool:
        if found := self.fingerprints[fingerprint] > 0:
            self.fingerprints[fingerprint] -= 1
        return found
