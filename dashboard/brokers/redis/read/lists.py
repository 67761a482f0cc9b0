"""Reading lists, oldest first where we know which end that is."""

import re
from collections import defaultdict
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.overlap import Fingerprints
from dashboard.brokers.redis.bounded import Stretch
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.read.ranges import Ranges
from dashboard.brokers.scans import Batch
from dashboard.messages.fingerprint import fingerprint
from dashboard.messages.lazy import Lazy
from dashboard.model.details import Side
from dashboard.model.element_ids import ElementId, format_element_id
from dashboard.model.errors import BadRequest
from dashboard.model.message import Matcher, Message, Selection

_Stretch = tuple[int, list[bytes], bool]  # the place before them, elements, whether the last
_EXTENSIONS = 3  # how often a reading goes on past the length that the list had
_SEARCH_BATCHES = 8  # each way, in which to look for the last element read if it has moved


def head_of(push: Side | None) -> Side:
    return "right" if push == "left" else "left"


class Element(Struct, array_like=True, gc=False):
    """An element with the parts of its id, as `ElementId` names them."""

    fingerprint: str
    part: int
    place: int
    body: bytes


class ListBatch(Batch, kw_only=True):
    part: int
    first_place: int

    def elements(self, indexes: Iterable[int]) -> list[Element]:
        items, part, first = self.items, self.part, self.first_place
        return [Element(fingerprint(items[i]), part, first + i, items[i]) for i in indexes]


ListBatches = Generator[ListBatch, None, None]


class ListReader:
    """Places count from the head: the end that consumers take from, or else a guess at it.

    After a guess ids end in that end's initial, so that the trash and exports show it later.
    """

    def __init__(
        self,
        keyspace: Keyspace,
        key: bytes,
        lists: Sequence[bytes] = (),
        push: Side | None = None,
        is_guess: bool = False,
    ) -> None:
        self._keyspace = keyspace
        self.lists = tuple(lists) or (key,)
        self.head = head_of(push)
        self.guessed_head = self.head if is_guess or not push else None
        self._length = 0  # of the list being read, when we last knew our place in it

    @Lazy
    def _ranges(self) -> list[Ranges]:
        return [Ranges(self._keyspace, each, "list") for each in self.lists]

    def scan(
        self, selection: Selection, cursor: str | None = None, total: int | None = None
    ) -> ListBatches:
        if selection.ids is not None:
            yield from self._find(selection.ids, selection.matcher, cursor or "0")
            return
        with ExitStack() as stack:
            for ranges in self._ranges if selection.matcher else ():
                stack.enter_context(ranges.reading_ahead())
            for batch in self.batches(cursor):
                batch.matcher, batch.total = selection.matcher, total
                yield batch

    def batches(self, cursor: str | None = None) -> ListBatches:
        """Each list to its end, but a busy producer can extend the reading only a few times."""
        last_id, _, length_then = (cursor or "").partition(".")
        anchor, first_part, place = ElementId.parse(last_id)[:3] if cursor else (None, 0, -1)
        lengths = list(map(self._llen, range(len(self.lists))))
        for part in range(first_part, len(self.lists)):
            is_resumed = anchor and re.fullmatch("[0-9]{1,10}", length_then)
            self._length = int(length_then) if is_resumed else lengths[part]
            left, extensions = lengths[part] - (0 if anchor else place + 1), _EXTENSIONS
            while left > 0:
                count = min(self._ranges[part].count, left)
                place, items, at_end = self._after(part, place, anchor, count)
                left = 0 if at_end else max(0, left - len(items))
                if extensions and not (left or at_end):  # pushes ahead of us move the end away
                    before, lengths[part] = lengths[part], self._llen(part)
                    left, extensions = max(0, lengths[part] - before), extensions - 1
                yield self._batch(part, place + 1, items, not left and not any(lengths[part + 1 :]))
                if items:
                    anchor, place = fingerprint(items[-1]), place + len(items)
            anchor, place = None, -1

    def whole(self, items: list[bytes]) -> ListBatch:
        """A whole list that has been read already, from left to right."""
        return self._batch(0, 0, items if self.head == "left" else items[::-1], last=True)

    def search(
        self, wanted: Fingerprints, passing_over: Container[tuple[int, int]] = ()
    ) -> Iterator[list[Element]]:
        """The first elements with these fingerprints, which are counted off `wanted`."""
        for batch in self.batches() if wanted.total else ():
            read = batch.elements(range(len(batch.items)))
            read = [each for each in read if (each.part, each.place) not in passing_over]
            yield list(compress(read, wanted.take([each.fingerprint for each in read])))
            if not wanted.total:
                return

    def _find(self, ids: tuple[str, ...], matcher: Matcher | None, cursor: str) -> ListBatches:
        """The elements where they are now, in order. Of equal ones, the nearest is taken.

        Places change between pages, so a cursor has a bit for each id that has been answered.
        """
        if not re.fullmatch("[0-9a-f]+", cursor):
            raise BadRequest("bad-cursor", "That is not a cursor for these ids.")
        answered = int(cursor, 16)
        found: dict[tuple[int, int], tuple[bytes, int]] = {}  # with the number of its id
        moved: dict[str, list[int]] = defaultdict(list)
        for number, (wanted, part, place, _) in enumerate(map(ElementId.parse, dict.fromkeys(ids))):
            if answered >> number & 1:
                continue
            there = self._range(part, place, 1)[0] if part < len(self.lists) else []
            if there and fingerprint(there[0]) == wanted:
                found[part, place] = there[0], number
            else:
                moved[wanted].append(number)
        for page in self.search(Fingerprints(key for key in moved for _ in moved[key]), found):
            found.update({(e.part, e.place): (e.body, moved[e.fingerprint].pop()) for e in page})
        for count, (at, (element, number)) in enumerate(sorted(found.items()), 1):
            answered |= 1 << number
            batch = self._batch(*at, [element], last=count == len(found))
            yield replace(batch, matcher=matcher, cursor=partial(_as_cursor, answered))

    def _llen(self, part: int) -> int:
        return int(self._keyspace.read("LLEN", self.lists[part]))

    def _range(self, part: int, place: int, count: int) -> Stretch:
        return self._ranges[part].elements(self.head, place, count)

    def _after(self, part: int, place: int, anchor: str | None, count: int) -> _Stretch:
        """The elements after the anchor: the last one read, whose place may since have changed."""
        if anchor is None:
            return place, *self._range(part, place + 1, count)
        items, at_end = self._range(part, place, count + 1)
        if items and fingerprint(items[0]) == anchor:
            return place, items[1:], at_end
        return self._relocate(part, place, anchor, count)

    def _relocate(self, part: int, place: int, anchor: str, count: int) -> _Stretch:
        """What follows the anchor comes from the read that found it, as the list may slide on."""
        before, self._length = self._length, self._llen(part)
        shrunk = max(0, before - self._length)
        place -= shrunk  # where it is if all that went were ahead of it
        low = high = max(0, place)
        for _ in range(_SEARCH_BATCHES):
            step = self._ranges[part].fitting
            lower, higher = max(0, low - step), high + step
            for start, end in ((high, higher), (lower, low)):
                if found := self._look_between(part, start, end, anchor, count):
                    return found
            low, high = lower, higher
        # It is gone. If the list is no shorter for it, a consumer has overtaken us from the head.
        return self._after(part, max(-1, place) if shrunk or low else -1, None, count)

    def _look_between(
        self, part: int, start: int, end: int, anchor: str, count: int
    ) -> _Stretch | None:
        while start < end:
            items, at_end = self._range(part, start, end - start + count)
            if anchor in (read := list(map(fingerprint, items if at_end else items[:-1]))):
                at = read.index(anchor)
                return start + at, items[at + 1 :], at_end
            start = end if at_end else start + len(read)
        return None

    def _batch(self, part: int, first: int, items: list[bytes], last: bool) -> ListBatch:
        def ids(indexes: Iterable[int]) -> list[str]:
            end = self.guessed_head
            return [format_element_id(fingerprint(items[n]), part, first + n, end) for n in indexes]

        return ListBatch(
            items,
            lambda index: Message(id=ids([index])[0], body=items[index]),
            lambda index: f"{ids([index])[0]}.{self._length}",
            payloads=list,
            ids=ids,
            is_last=last,
            part=part,
            first_place=first,
        )


def _as_cursor(answered: int, index: int) -> str:
    return f"{answered:x}"
