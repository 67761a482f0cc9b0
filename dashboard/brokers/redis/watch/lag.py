"""A group's exact lag, counted a little at a time. Redis's own figure is often wrong or missing."""

import math
from bisect import bisect_left, insort
from itertools import pairwise
from typing import Any

from msgspec import Struct

from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.ids import ZERO, EntryId, format_id, just_after, parse_id
from dashboard.brokers.redis.node import Command, SlowCommand, as_dict, checked
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.watch.base import Poll

_FREE_STEP = 100  # entries that any count may read, even once the poll's budget is spent
_STEP = 2000
_STEP_BYTES = 1_000_000
_QUICK_SHARE = 0.01  # of a step: such a count takes no longer than any other command
_PLAIN_BYTES = 16_000  # up to this, sending payloads is cheaper than running a script
_FEW_MARKS, _MAX_MARKS = 8, 1024


class StreamInfo(Struct, frozen=True, gc=False):
    """XINFO STREAM. Redis 6.2 has neither `added` nor `last_deleted`."""

    length: int
    first: EntryId | None
    last: EntryId
    added: int | None
    last_deleted: EntryId | None
    entry_bytes: int  # of the larger of the first and last entries

    @classmethod
    def parse(cls, reply: list[Any]) -> "StreamInfo":
        info = as_dict(reply)
        ends = [entry for entry in (info[b"first-entry"], info[b"last-entry"]) if entry]
        sizes = [f if isinstance(f, int) else sum(map(len, f)) for _, f in ends]
        deleted = info.get(b"max-deleted-entry-id")
        return cls(
            info[b"length"],
            parse_id(ends[0][0]) if ends else None,
            parse_id(info[b"last-generated-id"]),
            info.get(b"entries-added"),
            parse_id(deleted) if deleted else None,
            max([1, *sizes]),
        )


class LagIndex:
    """Marks along one stream, each an id and its rank. `added - rank` entries follow that id.

    Each poll leaves a mark at the last id, and each step of counting leaves one where it ended. So
    a count only spans the gap to the nearest mark, and an unfinished one goes on in the next poll.
    """

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.stream = StreamInfo(0, None, ZERO, None, None, 1)
        self.added = 0
        self.removals = 0  # changes whenever entries may have been removed
        self._step = _STEP  # the most entries that one command counts
        self._lately_added = 0
        self._marks: list[tuple[EntryId, int]] = []
        # Marks that were counted forward in this poll, and from which id. Such a mark is wrong if
        # entries between the two were being removed meanwhile.
        self._provisional: dict[EntryId, EntryId] = {}

    def info_command(self, poll: Poll) -> Command:
        if poll.read_script and self.stream.entry_bytes > _PLAIN_BYTES:
            return poll.read_script, scripts.STREAM_INFO, 1, self.key
        return "XINFO", "STREAM", self.key

    def span(self, poll: Poll, verb: str, start: bytes, end: bytes, count: int) -> Command:
        """A range to count with `parse_span`. A script keeps large payloads off the network."""
        if poll.read_script and count * self.stream.entry_bytes > _PLAIN_BYTES:
            return poll.read_script, scripts.SPAN, 1, self.key, verb, start, end, count
        return verb, self.key, start, end, "COUNT", count

    def advance(self, stream: StreamInfo, poll: Poll) -> Pipelined[bool]:
        """Take in a new reading. False if it is not the stream that was there before."""
        before, removed_before = self.stream, self.added - self.stream.length
        self.stream, self._step = stream, max(2, min(_STEP, _STEP_BYTES // stream.entry_bytes))
        same = stream.last >= before.last and (stream.added or 0) >= (before.added or 0)
        if not same:
            self._marks = []
        if stream.added is not None:
            self.added = stream.added
        elif self._marks:
            self.added += yield from self._count_new(before.last, poll)
        self.added = max(self.added, stream.length)
        if self.added - stream.length != removed_before or not self._marks:
            self.removals += 1
            self._drop_marks_before(max(stream.first or stream.last, self.last_deleted))
        self._provisional = {}
        if len(self._marks) > _MAX_MARKS:
            del self._marks[1::2]
        self.mark(stream.last, self.added)
        return same

    def lag(
        self, position: EntryId, poll: Poll, hint: int | None = None
    ) -> Pipelined[tuple[int, bool]]:
        """The entries after `position`, and whether that is all of them or a lower bound.

        `hint` is Redis's own idea of the position's rank. It only chooses where to start counting.
        """
        stream = self.stream
        if stream.first is None or position >= stream.last:
            return 0, True
        if position < stream.first:
            return stream.length, True
        forward, step = self._first_step(position, hint, poll)
        trips = 0
        while True:
            above = bisect_left(self._marks, (position,))
            mark, rank = self._marks[above]
            if mark == position or not step:
                return self.added - rank, mark == position
            step = min(step, max(2, rank - self._mark_below(above)[1] + 1))
            if forward:
                yield from self._count_forward(above, position, step, poll)
            else:
                yield from self._count_backward(above, position, step, poll)
            forward, trips = not forward, trips + 1
            step = self._step if poll.entries_left > 0 and trips < poll.counting_trips else 0

    def rank(self, position: EntryId) -> int | None:
        above = bisect_left(self._marks, (position,))
        found = above < len(self._marks) and self._marks[above][0] == position
        return self._marks[above][1] if found else None

    def mark(self, entry: EntryId, rank: int) -> None:
        if self.rank(entry) is None:
            insort(self._marks, (entry, rank))

    def is_whole_after(self, position: EntryId) -> bool:
        """Whether the stream still has every entry that was ever added after this one."""
        first = self.stream.first
        return first is not None and first <= position and self.last_deleted <= position

    def is_certain(self, position: EntryId) -> bool:
        return position not in self._provisional

    def forget_before(self, position: EntryId) -> None:
        """Drop the marks before the slowest group, which no count needs. The last one stays."""
        del self._marks[: min(bisect_left(self._marks, (position,)), len(self._marks) - 1)]

    def thin(self, positions: set[EntryId]) -> None:
        """Drop marks that save next to no counting. An unfinished count needs all of its own."""
        if len(self._marks) > len(positions) + _FEW_MARKS:
            first, *between, last = self._marks
            self._marks = [first]
            for mark, rank in between:
                if mark in positions or rank - self._marks[-1][1] >= min(_FREE_STEP, self._step):
                    self._marks.append((mark, rank))
            self._marks.append(last)

    def _first_step(self, position: EntryId, hint: int | None, poll: Poll) -> tuple[bool, int]:
        """Whether to count forward from the mark below, which may be nearer, and how far."""
        step, above = min(_FREE_STEP, self._step), bisect_left(self._marks, (position,))
        if hint is None:
            return False, step
        ahead = self._marks[above][1] - hint
        behind = hint - self._marks[above - 1][1] if above else ahead
        if poll.entries_left > 0 and min(ahead, behind) < self._step:
            step = self._step
        return 0 <= behind < ahead, max(2, min(step, ahead + 1, behind + 1))

    def _mark_below(self, above: int) -> tuple[EntryId, int]:
        return self._marks[above - 1] if above else (ZERO, self.added - self.stream.length)

    @property
    def last_deleted(self) -> EntryId:
        # Redis 6.2 does not say, so there any entry may have been deleted.
        return self.stream.last if self.stream.last_deleted is None else self.stream.last_deleted

    def _drop_marks_before(self, limit: EntryId) -> None:
        self._marks = [m for m in self._marks if self._provisional.get(m[0], m[0]) >= limit]

    def _count(
        self, poll: Poll, verb: str, start: bytes, end: bytes, step: int
    ) -> Pipelined[tuple[int, EntryId]]:
        share = step / self._step
        if step > _FREE_STEP or share >= 1:
            poll.entries_left -= share * _STEP
        command = self.span(poll, verb, start, end, step)
        (reply,) = yield [SlowCommand.filling(share, command) if share > _QUICK_SHARE else command]
        return parse_span(reply)

    def _count_backward(
        self, above: int, position: EntryId, step: int, poll: Poll
    ) -> Pipelined[None]:
        mark, rank = self._marks[above]
        ends = [mark, *self._cuts(above, position, step, poll), position]
        counts = yield from gather(
            self._count(poll, "XREVRANGE", format_id(upper), just_after(lower), step)
            for upper, lower in pairwise(ends)
        )
        for lower, (count, last) in zip(ends[1:], counts, strict=True):
            reached, rank = (lower, rank - count) if count < step else (last, rank - count + 1)
            if mark in self._provisional:
                self._provisional.setdefault(reached, self._provisional[mark])
            self.mark(reached, rank)
            if count == step:  # the stretches below cannot be ranked until this one is finished
                break

    def _cuts(self, above: int, position: EntryId, step: int, poll: Poll) -> list[EntryId]:
        """Ids below a mark, likely to be under a step apart if entries are as dense as above it."""
        if poll.stretches_at_once == 1 or step < self._step or above + 1 == len(self._marks):
            return []
        ((ms, _), rank), ((next_ms, _), next_rank) = self._marks[above : above + 2]
        width = int(0.7 * step * (next_ms - ms) / max(1, next_rank - rank))
        most = int(min(poll.stretches_at_once - 1, max(0, poll.entries_left / _STEP)))
        return [(at, 0) for at in range(ms - width, position[0], -width)[:most]] if width else []

    def _count_forward(
        self, above: int, position: EntryId, step: int, poll: Poll
    ) -> Pipelined[None]:
        mark, rank = self._mark_below(above)
        after = just_after(mark)
        count, reached = yield from self._count(poll, "XRANGE", after, format_id(position), step)
        reached = position if count < step else reached
        if self.rank(reached) is None:
            self._provisional[reached] = self._provisional.get(mark, mark)
            self.mark(reached, rank + count)

    def _count_new(self, after: EntryId, poll: Poll) -> Pipelined[int]:
        """Redis 6.2 has no `entries-added`. If the budget runs out, all ranks are lost."""
        total, last = 0, format_id(self.stream.last)
        # About as many as last time are likely, and a short step takes little of the budget.
        step = min(self._step, max(_FREE_STEP, 2 * self._lately_added))
        while after < self.stream.last:
            if poll.entries_left <= 0:
                self._marks = []
                break
            count, after = yield from self._count(poll, "XRANGE", just_after(after), last, step)
            total += count
            if count < step:
                break
            step = self._step
        self._lately_added = total
        return total


def exact_lag(keyspace: Keyspace, key: bytes, stream: StreamInfo, position: EntryId) -> int:
    """The entries after `position`, counted to the end however long that takes."""
    poll, index = Poll(keyspace.deployment), LagIndex(key)
    poll.entries_left = poll.counting_trips = math.inf
    keyspace.run(index.advance(stream, poll))
    return keyspace.run(index.lag(position, poll))[0]


def parse_span(reply: Any) -> tuple[int, EntryId]:
    """How many entries a span held, and the last one's id."""
    if not checked(reply):
        return 0, ZERO
    if isinstance(reply[0], int):
        return reply[0], parse_id(reply[1])
    return len(reply), parse_id(reply[-1][0])
