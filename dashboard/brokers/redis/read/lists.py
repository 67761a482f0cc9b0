"""Reading lists, oldest first where we know which end that is, and schedules."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.read.paging import Chunk, Stride, fill_page
from dashboard.brokers.redis.watch.lists import due_at
from dashboard.messages.fingerprint import fingerprint
from dashboard.model.details import Side
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Page, Query
from dashboard.model.queue import Queue

_Stretch = tuple[int, list[bytes], bool]  # the place before them, elements, whether the last
_EXTENSIONS = 3
_SLIDE_SEARCH = 8  # strides, each way, in which to look for where we were


def head_of(push: Side | None) -> Side:
    return "right" if push == "left" else "left"


def parse_element_id(text: str) -> tuple[str, int, int]:
    """An element's fingerprint, which of the queue's lists it was in, and its place there."""
    if not (found := re.fullmatch(r"([0-9a-f]{20})-([0-9])-([0-9]{1,10})[lr]?", text)):
        raise BadRequest("bad-id", f"{text[:40]!r} is not an id or cursor of this queue.")
    return found[1], int(found[2]), int(found[3])


def guessed_head(element_id: str) -> Side | None:
    """The end that an element's list was read from, if its direction was not known then."""
    return "left" if element_id[-1:] == "l" else "right" if element_id[-1:] == "r" else None


class ListReader:
    """Places count from the head: the end that consumers take from, or else a guess at it.

    After a guess ids end in that end's initial, so that the trash and exports show it later.
    """

    def __init__(
        self,
        keyspace: Keyspace,
        lists: tuple[bytes, ...],
        push: Side | None,
        owner: FrameworkQueue | None,
        guess: Side | None = None,
    ) -> None:
        self.keyspace = keyspace
        self.lists = lists
        self.head = head_of(push or guess)
        self._suffix = "" if push else self.head[0]
        self._owner = owner
        self._stride = Stride()
        self._length = 0  # of the list being read, when we last knew our place in it

    def browse(self, queue: Queue, query: Query) -> Page:
        if query.ids is None:
            return fill_page(self.elements(query.cursor), query, queue.figures.length)
        found = self.find(query.ids)
        found = [each for each in found if not query.matcher or query.matcher.matches(each)]
        return Page(messages=found, scanned=len(found), next=None)

    def elements(self, cursor: str | None = None) -> Iterator[Chunk]:
        """Each list to its end, but a busy producer can extend the reading only a few times."""
        last_id, _, length_then = (cursor or "").partition(".")
        anchor, first_part, place = parse_element_id(last_id) if cursor else (None, 0, -1)
        lengths = [self.keyspace.read("LLEN", key) for key in self.lists]
        for part in range(first_part, len(self.lists)):
            is_resumed = anchor and re.fullmatch("[0-9]{1,10}", length_then)
            self._length = int(length_then) if is_resumed else lengths[part]
            left, extensions = lengths[part] - (0 if anchor else place + 1), _EXTENSIONS
            while left > 0:
                count = min(self._stride.count, left)
                place, items, at_end = self._after(part, place, anchor, count)
                left = 0 if at_end else max(0, left - len(items))
                if extensions and not (left or at_end):  # pushes ahead of us move the end away
                    before, lengths[part] = (
                        lengths[part],
                        self.keyspace.read("LLEN", self.lists[part]),
                    )
                    left, extensions = max(0, lengths[part] - before), extensions - 1
                self._stride.saw(list(map(len, items)))
                yield self._chunk(part, place + 1, items, not left and not any(lengths[part + 1 :]))
                if items:
                    anchor, place = fingerprint(items[-1]), place + len(items)
            anchor, place = None, -1

    def find(self, ids: tuple[str, ...]) -> list[Message]:
        """The elements where they are now, in order. Of equal ones, the nearest is taken."""
        found: dict[tuple[int, int], bytes] = {}
        moved: Counter[str] = Counter()
        for wanted, part, place in map(parse_element_id, dict.fromkeys(ids)):
            there = self._range(part, place, 1) if part < len(self.lists) else []
            if there and fingerprint(there[0]) == wanted:
                found[part, place] = there[0]
            else:
                moved[wanted] += 1
        for chunk in self.elements() if moved else ():
            for index, element in enumerate(chunk.items):
                if moved[fingerprint(element)]:
                    wanted, part, place = parse_element_id(chunk.message(index).id)
                    if (part, place) not in found:
                        found[part, place] = element
                        moved[wanted] -= 1
            if not moved.total():
                break
        places = sorted(found.items())
        return [self._chunk(*at, [each], False).message(0) for at, each in places]

    def _range(self, part: int, place: int, count: int) -> list[bytes]:
        ends = (place, place + count - 1) if self.head == "left" else (-place - count, -place - 1)
        items: list[bytes] = self.keyspace.read("LRANGE", self.lists[part], *ends)
        return items if self.head == "left" else items[::-1]

    def _after(self, part: int, place: int, anchor: str | None, count: int) -> _Stretch:
        """The elements after the anchor, which was at `place` but slides as others come and go."""
        if anchor is None:
            items = self._range(part, place + 1, count)
            return place, items, len(items) < count
        items = self._range(part, place, count + 1)
        if items and fingerprint(items[0]) == anchor:
            return place, items[1:], len(items) <= count
        return self._relocate(part, place, anchor, count)

    def _relocate(self, part: int, place: int, anchor: str, count: int) -> _Stretch:
        """What follows the anchor comes from the read that found it, as the list may slide on."""
        before, self._length = self._length, self.keyspace.read("LLEN", self.lists[part])
        shrunk = max(0, before - self._length)
        place -= shrunk  # where it is if all that went were ahead of it
        low = high = max(0, place)
        for _ in range(_SLIDE_SEARCH):
            lower, higher = max(0, low - self._stride.count), high + self._stride.count
            for start, end in ((high, higher), (lower, low)):
                items = self._range(part, start, end - start + count) if end > start else []
                at_end = len(items) < end - start + count
                if anchor in (prints := list(map(fingerprint, items if at_end else items[:-1]))):
                    at = prints.index(anchor)
                    return start + at, items[at + 1 :], at_end
                self._stride.saw(list(map(len, items)) or [0])
            low, high = lower, higher
        # It is gone. If the list is no shorter for it, a consumer has overtaken us from the head.
        return self._after(part, max(-1, place) if shrunk or low else -1, None, count)

    def _chunk(self, part: int, first: int, items: list[bytes], last: bool) -> Chunk:
        def element(index: int) -> Message:
            body = items[index]
            return Message(
                id=f"{fingerprint(body)}-{part}-{first + index}{self._suffix}", body=body
            )

        def cursor(index: int) -> str:
            return f"{element(index).id}.{self._length}"

        lookup = self._owner and self._owner.read_tasks(items)
        if not (tasks := lookup and self.keyspace.run(lookup)):
            return Chunk(items, b"\n".join, element, cursor, last)

        def job(index: int) -> Message:
            task, body = tasks[index]
            return replace(element(index), body=body, task=task)

        return Chunk(items, b"\n".join, job, cursor, last, sieved=False)


def browse_schedule(keyspace: Keyspace, key: bytes, queue: Queue, query: Query) -> Page:
    def chunks(rank: int) -> Iterator[Chunk]:
        stride = Stride()
        while True:
            count = stride.count
            flat = keyspace.read("ZRANGE", key, rank, rank + count - 1, "WITHSCORES")
            stride.saw(list(map(len, flat[::2])))
            yield _schedule_chunk(rank, flat[::2], flat[1::2], last=len(flat) < 2 * count)
            if len(flat) < 2 * count:
                return
            rank += count

    after = parse_element_id(query.cursor)[2] if query.cursor else -1
    return fill_page(chunks(after + 1), query, queue.figures.length)


def _schedule_chunk(rank: int, members: list[bytes], scores: list[bytes], last: bool) -> Chunk:
    def message(index: int) -> Message:
        member = members[index]
        return Message(id=f"{fingerprint(member)}-0-0", body=member, at=due_at(scores[index]))

    def cursor(index: int) -> str:
        return f"{fingerprint(members[index])}-0-{rank + index}"

    return Chunk(members, b"\n".join, message, cursor, last)
