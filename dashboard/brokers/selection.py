"""Holding on to what a plan selected, until its job runs."""

import tempfile
import weakref
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import IO, Any, TypeVar

import msgspec
from msgspec.structs import replace

from dashboard.actions.base import Preview
from dashboard.actions.requeue import RequeueOrder, Rewrite
from dashboard.brokers.base import Broker, Control
from dashboard.brokers.scans import BATCH_BYTES, Scans
from dashboard.model.errors import Refused
from dashboard.model.message import Matcher, Message, Payloads

T = TypeVar("T")
_IN_MEMORY_BYTES = 64_000


class Spool:
    """Items in order. All but a few wait in a private, nameless file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._ends = [0]  # of each page
        self.count = 0

    @property
    def size_bytes(self) -> int:
        return self._ends[-1]

    def extend(self, items: Sequence[Any]) -> None:
        if not items:
            return
        encoded = msgspec.msgpack.encode(items)
        try:
            self._file.seek(self.size_bytes)
            self._file.write(encoded)
            self._file.flush()
        except OSError as error:
            raise no_room(error.strerror) from None
        self._ends.append(self.size_bytes + len(encoded))
        self.count += len(items)

    @property
    def page_count(self) -> int:
        return len(self._ends) - 1

    def page(self, number: int) -> Any:
        """The items of one `extend`."""
        start = self._file.seek(self._ends[number])
        return msgspec.msgpack.decode(self._file.read(self._ends[number + 1] - start))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.page, range(self.page_count)))

    def __reversed__(self) -> Iterator[Any]:
        for number in reversed(range(self.page_count)):
            yield from reversed(self.page(number))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing tries again to write what the disk refused
        file.close()


def no_room(cause: str | None) -> Refused:
    detail = f"The folder for temporary files cannot hold the selection: {cause}."
    return Refused("no-room", detail)


def paced(
    control: Control,
    items: Iterable[T],
    count: int,
    most: int,
    size_of: Callable[[T], int] | None = None,
) -> Iterator[list[T]]:
    """The items in batches of the size that the job allows, until it stops.

    With `size_of`, a batch has at most `BATCH_BYTES`, or else one item.
    """
    remaining = islice(items, count)
    ahead: list[T] = []
    while True:
        if size_of is None:
            ahead += islice(remaining, most - len(ahead))
            fitting = len(ahead)
        else:
            fitting = _read_ahead(ahead, remaining, most, size_of)
        if not (ahead and (room := control.allowance(fitting))):
            return
        batch, ahead = ahead[:room], ahead[room:]
        yield batch


def _read_ahead(ahead: list[T], rest: Iterator[T], most: int, size_of: Callable[[T], int]) -> int:
    """Adds to `ahead` until it has more than a batch, and returns how many make one."""
    totals = list(accumulate(map(size_of, ahead)))
    size = totals[-1] if totals else 0
    for item in islice(rest, most - len(ahead) if size <= BATCH_BYTES else 0):
        ahead.append(item)
        totals.append(size := size + size_of(item))
        if size > BATCH_BYTES:
            break
    return max(1, bisect(totals, BATCH_BYTES))


class _Resettable(msgspec.Struct):
    """Matches those of the selected messages that a reset would change."""

    rewrite: Rewrite
    among: Matcher | None

    def candidates(self, messages: Payloads) -> Sequence[int]:
        return self.among.candidates(messages) if self.among else range(len(messages))

    def matches(self, message: Message) -> bool | None:
        is_selected = self.among is None or self.among.matches(message)
        return is_selected and self.rewrite(message) is not None


def require_field_to_reset(
    order: RequeueOrder, preview: Preview, broker: Broker, scans: Scans
) -> None:
    """Refuse a reset that would change no message, as when its field is misspelt."""
    if not (order.rewrite and preview.sample) or any(map(order.rewrite, preview.sample)):
        return
    if preview.count > len(preview.sample):
        matcher = _Resettable(order.rewrite, order.selection.matcher)
        selection = replace(order.selection, matcher=matcher, limit=1)
        with scans.run(broker.scan(order.source, selection, None, None)) as scan:
            if any(scan.messages()) or scan.incomplete or not scan.is_ended:
                return
    detail = "None of these is a JSON object with every field to reset. Check the spelling."
    raise Refused("no-such-field", detail)
