"""Reading stretches of one key, bounded in bytes whatever the mix of its messages' sizes.

A count alone is no bound, since a thousand large messages may follow a thousand small ones. So a
script fetches them two at a time, and stops at a megabyte. That costs Redis ten times as much as
one plain command, which is used instead once the key is known to hold no such surprise.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from dashboard.brokers.redis.bounded import Stretch, script
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command, Node, checked
from dashboard.brokers.redis.pipelining import NotRun
from dashboard.brokers.redis.read.ahead import ReadAhead
from dashboard.brokers.redis.read.sizes import Evenness
from dashboard.brokers.scans import BATCH_BYTES
from dashboard.model.details import Side

MAX_ITEMS = 1000
FIRST_ITEMS = 128  # enough for a page of the table
# Small entries are asked ahead in larger numbers, which take Redis about two milliseconds.
_ENTRIES_AHEAD, _SMALL_ITEMS_BYTES = 2500, 650_000
_LARGE_ITEMS = 4
_SIZED_ITEMS = 500
_BLIND_ITEMS = 16  # in a plain command, where their sizes are unknown and no script may run
_PART_BYTES = 20  # what a field, value or element costs beyond its bytes


class Ranges:
    """Each read may give fewer items than were asked for."""

    def __init__(self, keyspace: Keyspace, key: bytes, kind: str) -> None:
        self.count = FIRST_ITEMS  # how many are worth asking for
        self._keyspace, self._key, self._kind = keyspace, key, kind
        self._evenness = Evenness(key, kind)
        self._has_scripts = keyspace.deployment.read_script is not None
        self._mean_bytes = 0.0
        self._reads_ahead = False
        self._ahead: ReadAhead | None = None
        self._expected: tuple[Command, int] | None = None  # what was asked ahead, and its count

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """For a reader that goes straight on, and changes nothing between one read and the next."""
        self._reads_ahead = True
        try:
            yield
        finally:
            if self._ahead:
                self._ahead.close()
            self._reads_ahead, self._ahead, self._expected = False, None, None

    @property
    def fitting(self) -> int:
        """How many would fill a batch, if they were like the last that were read."""
        return max(2, min(MAX_ITEMS, int(BATCH_BYTES // max(1, self._mean_bytes))))

    def elements(self, head: Side, place: int, count: int) -> Stretch:
        def lrange(place: int, count: int) -> Command:
            ends = (place, place + count - 1) if head == "left" else (-place - count, -place - 1)
            return "LRANGE", self._key, *ends

        if not (stretch := self._by_script("elements", count // 2, head, place, count)):
            items, is_last = self._plainly(partial(lrange, place), count)
            if not is_last:  # a list's reader asks again for the last that it had
                self._ask_ahead(partial(lrange, place + len(items) - 1), self.count + 1)
            items = items if head == "left" else items[::-1]
            stretch = items[:count], is_last and len(items) <= count
        self._note_sizes(sum(map(len, stretch[0])), len(stretch[0]))
        return stretch

    def members(self, rank: int, count: int) -> Stretch:
        """Each followed by its score."""
        if not (stretch := self._by_script("members", count // 2, "ZRANGE", rank, count)):
            count = self._plain_count(count)
            (flat,) = self._ask([("ZRANGE", self._key, rank, rank + count - 1, "WITHSCORES")])
            stretch = checked(flat), len(flat) < 2 * count
        self._note_sizes(sum(map(len, stretch[0])), len(stretch[0]) // 2)
        return stretch

    def entries(self, start: bytes, end: bytes) -> Stretch:
        def xrange(start: bytes, count: int) -> Command:
            return "XRANGE", self._key, start, end, "COUNT", count

        arguments = "XRANGE", start, end, self.count
        if not (stretch := self._by_script("entries", self.count // 2, *arguments)):
            entries, is_last = stretch = self._plainly(partial(xrange, start), self.count)
            if not is_last:
                self._ask_ahead(partial(xrange, b"(" + entries[-1][0]), _ENTRIES_AHEAD)
        self._note_fields([fields for _, fields in stretch[0][:: len(stretch[0]) // 32 + 1]])
        return stretch

    def fields(self, ids: Sequence[bytes]) -> list[list[bytes]]:
        """Of at least the first of these entries. One that is gone has none."""
        ids = ids[:MAX_ITEMS]
        if stretch := self._by_script("ids", len(ids), "fields", *ids):
            found = stretch[0]
        else:
            asked = ids[: self._plain_count(len(ids))]
            replies = self._ask([("XRANGE", self._key, each, each) for each in asked])
            found = [each[0][1] if each else [] for each in map(checked, replies)]
        self._note_fields(found[:: len(found) // 32 + 1])
        return found

    def sizes(self, ids: Sequence[bytes]) -> list[tuple[int, int]]:
        """Of every one of these entries: its bytes, and its number of fields and values."""
        sizes: dict[bytes, tuple[int, int]] = {}
        while rest := [each for each in ids if each not in sizes]:
            # Their replies are small, so several scripts can share a round trip.
            parts = [rest[at : at + _SIZED_ITEMS] for at in range(0, len(rest), _SIZED_ITEMS)]
            if stretches := self._run("ids", len(parts[0]), *[("sizes", *each) for each in parts]):
                for part, (found, _) in zip(parts, stretches, strict=True):
                    sizes.update(zip(part, found, strict=False))
            else:
                found = [(sum(map(len, each)), len(each)) for each in self.fields(rest)]
                sizes.update(zip(rest, found, strict=False))
        return [sizes[each] for each in ids]

    def _plainly(self, read: Callable[[int], Command], count: int) -> Stretch:
        """`read` gives the command for a count. If it was asked ahead, there may be more items."""
        expected, self._expected = self._expected, None
        replies = self._ahead.receive() if self._ahead else None
        if replies and expected and read(expected[1]) == expected[0]:
            return replies[0], len(replies[0]) < expected[1]
        count = self._plain_count(count)
        items = checked(self._ask([read(count)])[0])
        return items, len(items) < count

    def _ask_ahead(self, read: Callable[[int], Command], count: int) -> None:
        is_known = self._mean_bytes and self._is_even and not self._evenness.questions()
        if self._reads_ahead and is_known:
            self._ahead = self._ahead or ReadAhead(self._node())
            small = int(_SMALL_ITEMS_BYTES // self._mean_bytes)
            count = min(count, max(self.fitting + 1, small))
            self._expected = read(count), count
            self._ahead.send([read(count)])

    def _node(self) -> Node:
        deployment, db = self._keyspace.deployment, self._keyspace.db
        return deployment.node(deployment.server_for(db, self._key), db)

    def _by_script(self, name: str, calls: int, *arguments: Any) -> Stretch | None:
        """None where a plain command will do, or must."""
        are_large = self.fitting <= _LARGE_ITEMS  # so few are asked for that none can surprise
        stretches = None if self._is_even or are_large else self._run(name, calls, arguments)
        return stretches[0] if stretches else None

    def _run(self, name: str, calls: int, *arguments: Sequence[Any]) -> list[Stretch] | None:
        """One for each list of arguments, or None if scripts cannot be used."""
        if not self._has_scripts:
            return None
        replies = self._ask([script(name, [self._key], each, calls) for each in arguments])
        self._has_scripts = not any(isinstance(each, NotRun) for each in replies)
        return replies if self._has_scripts else None

    @property
    def _is_even(self) -> bool:
        return self._evenness.is_like(self._mean_bytes)

    def _plain_count(self, wanted: int) -> int:
        if not self._mean_bytes:
            return min(wanted, 2)  # one message alone can be 20 MB
        if self._is_even:
            return min(wanted, self.fitting + 1)  # a reader may ask again for the last that it had
        return min(wanted, self.fitting, _BLIND_ITEMS)

    def _ask(self, commands: list[Command]) -> list[Any]:
        replies = self._keyspace.ask([*commands, *self._evenness.questions()])
        self._evenness.note(replies[len(commands) :])
        return replies[: len(commands)]

    def _note_fields(self, sample: list[list[bytes]]) -> None:
        size = sum([sum(map(len, each)) + _PART_BYTES * len(each) for each in sample])
        self._note_sizes(size, len(sample))

    def _note_sizes(self, size_bytes: int, count: int) -> None:
        if count:
            self.count, self._mean_bytes = MAX_ITEMS, _PART_BYTES + size_bytes / count
