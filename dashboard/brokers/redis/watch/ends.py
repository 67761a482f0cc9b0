"""What passed through a list between two looks at it, told from where its old ends are now.

    before      a b c d           The newest element, d, is now 3 from the right: 3 were added.
    after           c d e f g     The length rose by 1, so 2 were taken.

Each end is known by two elements, so that an equal one, or one that was pushed back for a retry, is
not taken for it.
"""

from typing import Any, Literal, NamedTuple
from zlib import crc32

from msgspec import Struct

from dashboard.brokers.redis.node import Command, SlowCommand, checked
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.details import Side

SIDES: tuple[Side, Side] = ("left", "right")
OPPOSITE: dict[Side, Side] = {"left": "right", "right": "left"}
_MAX_DEPTH, _MAX_DEPTH_BYTES = 50_000, 16_000_000  # of one search, which then takes 1 to 3 ms
_SLOW_DEPTH = 5000
SMALL_BYTES = 2000  # elements up to this size are always read
_MAX_BYTES = 300_000  # and those over this size never are, once we know of them
_UNKNOWN_BYTES = 1000  # the size assumed before any was seen
_COPIES = 6  # how many elements one look sends and receives


class Budget:
    """What one poll may spend on all lists together, beyond a short look at small elements."""

    def __init__(self) -> None:
        self._bytes, self._depth = 6_000_000, 600_000

    def allows_look(self, size: int | None) -> bool:
        if size is not None and not SMALL_BYTES < size <= _MAX_BYTES:
            return size <= SMALL_BYTES
        self._bytes -= _COPIES * (size or _UNKNOWN_BYTES)
        return self._bytes >= 0

    def allows_search(self, depth: int) -> bool:
        if depth > _SLOW_DEPTH:
            self._depth -= depth
        return depth <= _SLOW_DEPTH or self._depth >= 0


class Look(Struct, gc=False):
    """Each end has its outermost element first. One with equal elements is left out."""

    length: int
    digests: dict[Side, tuple[int, ...]] = {}
    elements: dict[Side, list[bytes]] = {}
    size: int | None = None  # of the largest element read
    landmark: tuple[bytes, int] | None = None  # in a long list: an element, and its place in line


class Step(Struct, frozen=True, gc=False):
    added: int
    taken: int
    # Otherwise the counts are lower bounds. renewed: nothing that it held is left, so more may have
    # come and gone. unclear: we cannot tell which of its elements are the old ones.
    kind: Literal["exact", "renewed", "unclear"]
    unchanged: tuple[Side, ...] = ()
    gained_at: Side | None = None  # these two only where it is beyond doubt
    lost_at: Side | None = None


class Tail(NamedTuple):
    """How to read one end of a list, and the reply while that end is as it was."""

    command: Command
    elements: list[bytes]

    @classmethod
    def of(cls, key: bytes, side: Side, outermost_first: list[bytes]) -> "Tail":
        if side == "left":
            return cls(("LRANGE", key, 0, 1), outermost_first)
        return cls(("LRANGE", key, -2, -1), outermost_first[::-1])


Places = tuple[list[int], list[int] | None]  # of an old end's two elements, counted from that end


def max_depth(size: int | None) -> int:
    return min(_MAX_DEPTH, _MAX_DEPTH_BYTES // (size or 1))


def look(
    key: bytes, before: Look | None, sides: tuple[Side, ...], depth: int, push: Side | None
) -> Pipelined[tuple[Look, Step | None]]:
    """Read the ends, and search up to `depth` for those of the old ends that are on `sides`."""
    commands: list[Command] = [("LLEN", key), ("LRANGE", key, 0, 1), ("LRANGE", key, -2, -1)]
    if before is None:
        return _parse(*(yield commands)), None
    for side in sides:
        for element in before.elements.get(side, ()):
            commands.append(_search(key, element, side, depth))
    reach = max_depth(before.size)
    head = OPPOSITE[push] if push and before.length > reach else None
    if head:
        commands.append(("LINDEX", key, reach // 2 if head == "left" else -1 - reach // 2))
        if before.landmark and depth >= reach:
            commands.append(_search(key, before.landmark[0], head, depth))
    if depth > _SLOW_DEPTH:
        commands[-1] = SlowCommand(commands[-1])
    replies = iter((yield commands))
    after = _parse(next(replies), next(replies), next(replies))
    places: dict[Side, Places] = {}
    for side in sides:
        if old := before.elements.get(side):
            outer = _from_end(next(replies), side, after.length)
            inner = _from_end(next(replies), side, after.length) if len(old) > 1 else None
            if outer is not None:
                places[side] = outer, inner
    step = compare(before, after, places, depth, push)
    if head and isinstance(element := next(replies), bytes):
        after.landmark = (element, reach // 2)
        step = _by_landmark(before, after, _from_end(next(replies, None), head, after.length), step)
    return after, step


def _by_landmark(before: Look, after: Look, found: list[int] | None, step: Step) -> Step:
    """Where more came than a search reaches, count how far an element has neared the head."""
    if step.kind == "unclear" and before.landmark and found and len(found) == 1:
        taken = before.landmark[1] - found[0]
        if min(taken, added := taken + after.length - before.length) >= 0:
            return Step(added, taken, "exact", step.unchanged)
    return step


def compare(
    before: Look, after: Look, places: dict[Side, Places], depth: int, push: Side | None
) -> Step:
    growth = after.length - before.length
    if not (before.length and after.length):
        return Step(after.length, before.length, "renewed")
    unchanged = tuple([side for side in SIDES if _is_unchanged(before, after, side)])
    gains = dict.fromkeys(unchanged, 0)
    for side, (outer, inner) in places.items():
        if len(outer) > 1 and (inner is None or len(inner) > 1):  # its elements repeat
            return _unclear(growth, outer[0] if side == push else 0, unchanged)
        if side not in gains and (gain := _gain(outer, inner, after.length)) is not None:
            gains[side] = gain
    if len(gains) == 2:
        return _with_both_ends(before, after, gains, unchanged, push)
    for side, gain in gains.items():
        is_other_gone = OPPOSITE[side] in places and growth < depth
        return _with_one_end(side, gain, growth, after.length, push, is_other_gone=is_other_gone)
    newest = places.get(push) if push else None
    if places and not any(outer or inner for outer, inner in places.values()):
        if after.length <= depth and len(places) == 2:
            return Step(after.length, before.length, "renewed")
        return _unclear(growth, min(depth, after.length) if newest else 0, unchanged)
    return _unclear(growth, newest[0][0] if newest and newest[0] else 0, unchanged)


def _with_both_ends(
    before: Look,
    after: Look,
    gains: dict[Side, int],
    unchanged: tuple[Side, ...],
    push: Side | None,
) -> Step:
    added, growth = gains["left"] + gains["right"], after.length - before.length
    if after.length - added >= min(before.length, 2):  # the old ends are still in order
        gainers = [side for side in SIDES if gains[side]]
        added = max(added, growth)
        gained_at = gainers[0] if len(gainers) == 1 else None
        return Step(added, added - growth, "exact", unchanged, gained_at)
    if push is None or gains[push] < growth:  # it has rotated, and either way would do that
        return _unclear(growth, 0, unchanged)
    return Step(gains[push], gains[push] - growth, "exact")


def _with_one_end(
    side: Side, gain: int, growth: int, length: int, push: Side | None, *, is_other_gone: bool
) -> Step:
    """The old end on `side` now has `gain` elements beyond it. The other was not found."""
    other, unchanged = OPPOSITE[side], () if gain else (side,)
    if gain and gain >= growth:
        if gain < length - 1 and gain > growth:
            return Step(gain, gain - growth, "exact", (), side, other)
        if push != other:  # the head, pushed back for a retry, would also lie at the far end
            return Step(gain, gain - growth, "exact")
    elif not gain and growth > 0 and not is_other_gone:
        return Step(growth, 0, "exact", unchanged, other)
    elif not gain and growth < 0:
        return Step(0, -growth, "unclear" if other == push else "exact", unchanged, None, other)
    return _unclear(growth, 0, unchanged)


def _unclear(growth: int, least_added: int, unchanged: tuple[Side, ...]) -> Step:
    added = max(growth, least_added, 0)
    return Step(added, added - growth, "unclear", unchanged)


def _is_unchanged(before: Look, after: Look, side: Side) -> bool:
    old, new = before.digests.get(side), after.digests.get(side)
    return bool(old and new and (old == new or (old[0] == new[0] and len(old) != len(new))))


def _gain(outer: list[int], inner: list[int] | None, length: int) -> int | None:
    """How many elements now lie beyond an old end."""
    fits = [at for at in outer if inner is None or at + 1 in inner or at == length - 1]
    return fits[0] if len(fits) == 1 else None


def _search(key: bytes, element: bytes, side: Side, depth: int) -> Command:
    return "LPOS", key, element, "RANK", 1 if side == "left" else -1, "COUNT", 2, "MAXLEN", depth


def _from_end(reply: Any, side: Side, length: int) -> list[int] | None:
    if type(reply) is not list:
        return None
    return reply if side == "left" else [length - 1 - index for index in reply]


def _parse(length: Any, left: Any, right: Any) -> Look:
    if not (checked(length) and checked(left) and checked(right)):
        return Look(length)
    right, result = right[::-1], Look(length, size=max(map(len, left + right)))
    if length == 1 or left[0] != right[0]:
        for side, elements in zip(SIDES, (left, right), strict=True):
            if len(elements) == 1 or elements[0] != elements[1]:
                result.digests[side] = tuple(map(crc32, elements))
                result.elements[side] = elements
    return result
