"""Reading what has been added to a stream, list or sorted set since the last look."""

from collections import deque
from typing import Any, Protocol

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import parse_id
from dashboard.brokers.redis.node import Command, checked
from dashboard.model.details import Side
from dashboard.model.message import Message

_PAGE = 250
_MAX_READ = 2000  # in one look


class Arrivals(Protocol):
    has_missed: bool  # more came at once than could be read

    def probe(self) -> list[Command]:
        """Cheap commands, which are sent together with those for other keys."""

    def start(self, replies: list[Any]) -> None:
        """Takes what the probe found as old. A key that appears later has only new contents."""

    def read(self, replies: list[Any]) -> list[Message]: ...


class StreamArrivals:
    def __init__(self, keyspace: Keyspace, key: bytes) -> None:
        self.has_missed = False
        self._keyspace, self._key = keyspace, key
        self._last = b"0-0"
        self._own: deque[tuple[bytes, bytes]] = deque()

    def skip_own(self, first: bytes, last: bytes) -> None:
        """One script of ours added this whole range, so there is no need to read it."""
        self._own.append((first, last))

    def probe(self) -> list[Command]:
        return [("XREVRANGE", self._key, "+", b"(" + self._last, "COUNT", 1)]

    def start(self, replies: list[Any]) -> None:
        self._last = replies[0][0][0] if replies[0] else self._last

    def read(self, replies: list[Any]) -> list[Message]:
        newest, entries = replies[0][0][0] if replies[0] else self._last, list[Any]()
        while parse_id(self._last) < parse_id(newest):
            end = b"(" + self._own[0][0] if self._own else newest
            page = self._keyspace.read("XRANGE", self._key, b"(" + self._last, end, "COUNT", _PAGE)
            entries += page
            if len(entries) >= _MAX_READ:
                self.has_missed, self._last = True, newest
                self._own.clear()
            elif len(page) == _PAGE:
                self._last = page[-1][0]
            else:
                self._last = self._own.popleft()[1] if self._own else newest
        return [
            Message(id=entry_id.decode(), fields=tuple(zip(flat[::2], flat[1::2], strict=True)))
            for entry_id, flat in entries
        ]


class ListArrivals:
    """A list does not say what is new, or at which end. Its length and its ends give it away."""

    def __init__(self, keyspace: Keyspace, key: bytes) -> None:
        self.has_missed = False
        self._keyspace, self._key = keyspace, key
        self._length = 0
        self._ends: dict[Side, bytes | None] = {"left": None, "right": None}
        self._shortened: set[Side] = set()
        self._last_read: set[int] = set()

    def note_removed(self, bodies: list[bytes]) -> None:
        """Our own job removed these, which must not hide as many arrivals."""
        self._length -= len(bodies)
        self._shortened.update(side for side, end in self._ends.items() if end in bodies)

    def probe(self) -> list[Command]:
        return [("LLEN", self._key), ("LINDEX", self._key, 0), ("LINDEX", self._key, -1)]

    def start(self, replies: list[Any]) -> None:
        self._length, self._ends = replies[0], {"left": replies[1], "right": replies[2]}
        self._shortened = set()

    def read(self, replies: list[Any]) -> list[Message]:
        before, ends, shortened = self._length, self._ends, self._shortened
        self.start(replies)
        length, grown = self._length, self._length - before
        moved = [side for side in ends if ends[side] != self._ends[side] and side not in shortened]
        if before > 0 and len(moved) == 2:
            # Something takes from it too, or adds at both ends, so growth does not count arrivals.
            bodies = self._range(list(ends), max(grown, _PAGE // 10), length)
            known, self._last_read = self._last_read, set(map(hash, bodies))
            return [Message(body=body) for body in bodies if hash(body) not in known]
        if grown <= 0:
            return []
        bodies = self._range(moved[:1] or sorted(shortened) or ["right"], grown, length)
        self._last_read = set(map(hash, bodies))
        return [Message(body=body) for body in bodies]

    def _range(self, sides: list[Side], count: int, length: int) -> list[bytes]:
        """Places are counted from the far end, where later pushes do not shift them."""
        self.has_missed |= count > _MAX_READ
        count = min(count, _MAX_READ, length)
        if count * len(sides) >= length:
            return self._whole()
        spans = {"left": (-length, count - length - 1), "right": (length - count, length - 1)}
        read = self._keyspace.read
        return [body for side in sides for body in read("LRANGE", self._key, *spans[side])]

    def _whole(self) -> list[bytes]:
        *replies, bodies = self._keyspace.ask(
            [*self.probe(), ("LRANGE", self._key, 0, 2 * _MAX_READ)]
        )
        self.start(list(map(checked, replies)))
        return list(checked(bodies))


class ScheduleArrivals:
    """A retry is scheduled for later than most that wait, so it is among the highest scores."""

    def __init__(self, keyspace: Keyspace, key: bytes) -> None:
        self.has_missed = False
        self._keyspace, self._key = keyspace, key
        self._seen: list[Any] = []
        self._known: set[int] = set()

    def probe(self) -> list[Command]:
        return [("ZCARD", self._key), ("ZRANGE", self._key, -1, -1, "WITHSCORES")]

    def start(self, replies: list[Any]) -> None:
        self.read(replies)

    def read(self, replies: list[Any]) -> list[Message]:
        if replies == self._seen:
            return []
        self.has_missed |= bool(self._seen) and replies[0] > max(_PAGE, self._seen[0])
        bodies = self._keyspace.read("ZRANGE", self._key, -_PAGE, -1)
        self._seen, known, self._known = replies, self._known, set(map(hash, bodies))
        return [Message(body=body) for body in bodies if hash(body) not in known]
