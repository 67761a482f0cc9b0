"""Whether consumers have finished with what a job gave them."""

from collections.abc import Iterable
from itertools import islice

from dashboard.brokers.base import Uptake
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import parse_id
from dashboard.brokers.redis.node import checked
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.messages.likeness import likeness
from dashboard.model.names import to_bytes
from dashboard.model.queue import Side

_FOLLOWED_ENTRIES = 1000
_FOLLOWED_ELEMENTS = 20_000
_REACH = 50_000  # how far into a list to look


class EntryUptake:
    """An entry is finished with once each group is past it and no longer has it pending."""

    def __init__(self, stream: StreamReader, groups: Iterable[str]) -> None:
        self._stream = stream
        self._groups = set(groups)
        self._open: list[bytes] = []
        self._followed = 0

    def follow(self, ids: Iterable[bytes]) -> None:
        new = list(islice(ids, _FOLLOWED_ENTRIES - self._followed))
        self._open += new
        self._followed += len(new)

    def __call__(self) -> Uptake:
        stream, still_open = self._stream, set()
        for name, group in stream.groups().items():
            if name in self._groups:
                position = parse_id(group[b"last-delivered-id"])
                read = [each for each in self._open if parse_id(each) <= position]
                asked = [("XPENDING", stream.key, to_bytes(name), each, each, 1) for each in read]
                held = {reply[0][0] for reply in stream.keyspace.ask(asked) if checked(reply)}
                still_open |= set(self._open).difference(read) | held
        self._open = list(still_open)
        return Uptake(self._followed - len(self._open), self._followed)


class Arrivals:
    """Counts the entries added to a stream while we delete from it."""

    def __init__(self, stream: StreamReader) -> None:
        self.removed = 0
        self._stream, self._length = stream, 0

    def start(self) -> None:
        self._length = self._stream.keyspace.read("XLEN", self._stream.key)

    def __call__(self) -> int:
        length: int = self._stream.keyspace.read("XLEN", self._stream.key)
        return length + self.removed - self._length


class ElementUptake:
    """Consumers take a list in order, so it is enough to find the last element that was sent."""

    def __init__(self, keyspace: Keyspace, push: Side) -> None:
        self._keyspace = keyspace
        self._push = push
        self._last: tuple[bytes, bytes] | None = None
        self._sent = 0

    def follow(self, key: bytes, elements: list[bytes]) -> None:
        self._sent += len(elements)
        self._last = (key, elements[-1]) if elements else self._last

    def __call__(self) -> Uptake:
        if self._last is None:
            return Uptake(0, 0, "taken")
        key, element = self._last
        rank = 1 if self._push == "left" else -1
        index = self._keyspace.read("LPOS", key, element, "RANK", rank, "MAXLEN", _REACH)
        length = self._keyspace.read("LLEN", key)
        if index is None:
            waiting = max(0, length - _REACH)
        else:
            waiting = length - index if self._push == "left" else index + 1
        return Uptake(max(0, self._sent - waiting), self._sent, "taken")


class Returns:
    """Counts the elements that a consumer has put back in the list that we took them from."""

    def __init__(self, keyspace: Keyspace, key: bytes, head: Side) -> None:
        self._keyspace, self._key, self._head = keyspace, key, head
        self._tail: bytes | None = None
        self._recent: list[bytes] = []  # likenesses are only worked out if the list grows
        self._sent: set[int] = set()
        self._expected: int | None = None
        self._count = 0

    def start(self) -> None:
        self._expected = self._keyspace.read("LLEN", self._key)
        self._tail = self._keyspace.read("LINDEX", self._key, -1 if self._head == "left" else 0)

    def follow(self, elements: list[bytes]) -> None:
        self._expected = (self._expected or 0) - len(elements)
        self._recent += [each for each in elements if len(each) < 2000]
        self._sent.update(likeness(each) for each in elements if len(each) >= 2000)
        del self._recent[:-_FOLLOWED_ELEMENTS]

    def __call__(self) -> int:
        length = self._keyspace.read("LLEN", self._key)
        grown, self._expected = length - (self._expected or 0), length
        if grown > 0:
            self._sent.update(map(likeness, self._recent))
            self._recent = []
            look = min(grown, 100)
            ends = [("LRANGE", self._key, 0, look - 1), ("LRANGE", self._key, -look, -1)]
            left, right = map(checked, self._keyspace.ask(ends))
            head, tail = (left, right[::-1]) if self._head == "left" else (right, left)
            # A worker may push to either end. It was the head only if the tail is as it was.
            ends_that_grew = (head, tail) if tail[:1] == [self._tail] else (tail,)
            self._tail = tail[0] if tail else None
            back = max(sum(likeness(each) in self._sent for each in end) for end in ends_that_grew)
            self._count += back * grown // look
        return self._count
