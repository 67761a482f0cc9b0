"""Ids for list elements, which have none of their own. The trash and exports store them."""

import re
from typing import NamedTuple

from dashboard.model.details import Side
from dashboard.model.errors import BadRequest

_ID = re.compile(r"([0-9a-f]{20})-([0-9])-([0-9]{1,10})([lr]?)")
_HEADS: dict[str, Side] = {"l": "left", "r": "right"}


class ElementId(NamedTuple):
    fingerprint: str
    part: int  # which of the queue's lists it was in
    place: int  # counted from the head
    guessed_head: Side | None = None  # the end that was taken for the head, if that was not known

    @classmethod
    def parse(cls, text: str) -> "ElementId":
        if not (found := _ID.fullmatch(text)):
            raise BadRequest("bad-id", f"{text[:40]!r} is not an id or cursor of this queue.")
        return cls(found[1], int(found[2]), int(found[3]), _HEADS.get(found[4]))


def format_element_id(
    fingerprint: str, part: int, place: int, guessed_head: Side | None = None, again: bool = False
) -> str:
    """An element found `again` gets a leading 0, as an equal one may have had its place before."""
    head = guessed_head[0] if guessed_head else ""
    return f"{fingerprint}-{part}-{'0' if again else ''}{place}{head}"


def is_export_of_guessed_order(lines: str) -> bool:
    """Whether it runs from left to right through a list whose direction was not known."""
    first = re.search(rf'"id": ?"({_ID.pattern})"', lines[:200])
    return first is not None and ElementId.parse(first[1]).guessed_head == "left"


def is_element_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None
