"""A task's call as text, from its stored data. Nothing in a pickle is imported, built or run."""

import zlib
from typing import Any

import msgspec

from dashboard.messages.decoders.base import PARSE_BYTES, Hints, Undecodable
from dashboard.messages.decoders.objects.call import is_literal_call, write_call
from dashboard.messages.decoders.objects.pickle import unpickle
from dashboard.model.message import PAGE_BYTES

_SMALL_BYTES = 200_000


class Room:
    """For the calls of one batch, which may be of a thousand tasks. Small ones are always read."""

    def __init__(self) -> None:
        self._left = PAGE_BYTES

    @property
    def largest(self) -> int:
        return max(_SMALL_BYTES, min(self._left, PARSE_BYTES))

    def take(self, size: int) -> None:
        if size >= _SMALL_BYTES:
            self._left -= size


def names_a_function(description: bytes) -> bool:
    """RQ gives a function with its module, unlike a producer's own `Invoice(7)`."""
    return b"." in description.partition(b"(")[0]


def is_whole_call(description: bytes | None) -> bool:
    """RQ cuts a long argument short with dots, and gives an object only as it describes itself."""
    if not description or b"..." in description or not names_a_function(description):
        return False
    return is_literal_call(description.decode(errors="replace"))


def call_in(data: bytes | None, room: Room | None = None) -> bytes | None:
    """`name(arguments)`, or None if it is too large, or from a serializer that we do not know."""
    room = room or Room()
    try:
        raw = zlib.decompressobj().decompress(data or b"", room.largest)
        room.take(len(raw))
        stored: Any = msgspec.json.decode(raw) if raw[:1] == b"[" else unpickle(raw, Hints())
    except (ValueError, RecursionError, zlib.error, Undecodable):
        return None
    match stored:
        case [str(function), _, list(positional), dict(named)]:
            call = write_call(function, positional, named).encode(errors="replace")
            if len(call) <= max(len(raw) * 2, room.largest):  # shared values are written out
                room.take(len(call) - len(raw))
                return call
    return None
