"""Turn a graph of objects, which may share parts or hold cycles, into a JSON-like value."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from dashboard.messages.decoders.base import MAX_DEPTH, PARSE_BYTES, Hints, Opaque, Undecodable
from dashboard.messages.decoders.objects.names import (
    CLASS,
    secret_named_by,
    secret_names,
    under_secret_name,
)
from dashboard.messages.decoders.objects.unnamed import Unnamed, guarded
from dashboard.messages.decoders.text import has_controls
from dashboard.model.names import to_text

MAX_VALUES = 200_000
SEEN_ABOVE = "(the same object as above)"
BREAKS_OFF, DAMAGED = "breaks off", "is damaged"
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"holds more than {MAX_VALUES:,} values"

_MAX_CHARACTERS = 2 * PARSE_BYTES
_MAX_INTEGER_BITS = 4096


class Unreadable(Exception):
    """Its text ends the sentence "The data…"."""


class Node:
    """An object, or a mapping if it has no class. Its pairs are filled in as it is read."""

    __slots__ = ("class_name", "pairs", "stands_for")

    def __init__(self, class_name: str = "", pairs: Iterable[tuple[Any, Any]] = ()) -> None:
        self.class_name, self.pairs = class_name, list(pairs)
        self.stands_for: Any = None  # a plainer value to show, such as a date's text


_CONTAINERS = (Node, list, tuple)


class Budget:
    """Of the values that one body may hold."""

    def __init__(self, values: int = MAX_VALUES) -> None:
        self._left = values

    def spend(self, values: int = 1, depth: int = 0) -> None:
        self._left -= values
        if self._left < 0 or depth > MAX_DEPTH:
            raise Unreadable(TOO_MANY if self._left < 0 else TOO_DEEP)


@contextmanager
def reading(what: str, body: bytes) -> Iterator[None]:
    """Whatever goes wrong within, the body is undecodable. The reason quotes nothing of it."""
    try:
        if len(body) > PARSE_BYTES:
            raise Unreadable(f"is larger than {PARSE_BYTES // 1_000_000} MB")
        yield
    except Undecodable:
        raise
    except Exception as error:  # damaged data can trip a reader, or a library, in any way
        known = TOO_DEEP if isinstance(error, RecursionError) else DAMAGED
        problem = error if isinstance(error, Unreadable) else known
        raise Undecodable(f"The {what} {problem}.", is_certain=True) from None


def text_or_bytes(raw: bytes, charset: str | None = None) -> str | bytes:
    try:
        return raw if has_controls(raw) else raw.decode()
    except UnicodeDecodeError:
        with suppress(UnicodeError, LookupError):
            return raw.decode(charset) if charset else raw
        return raw


def like_json(root: Any, size: int, hints: Hints) -> Any:
    """`size`: of the bytes that it was read from, which bounds how far shared parts may expand."""
    return _Expansion(size, hints).value(root, 0)


class _Expansion:
    def __init__(self, size: int, hints: Hints) -> None:
        self._names, self._charset = secret_names(hints), hints.charset
        self._values_left = min(MAX_VALUES, 2000 + 20 * size)
        self._characters_left = min(_MAX_CHARACTERS, 100_000 + 500 * size)
        self._written_once: set[int] = set()  # being written, or found to lead into a cycle
        self._cycles = 0

    def value(self, node: Any, depth: int) -> Any:
        self._values_left -= 1
        if self._values_left < 0 or self._characters_left < 0:
            raise Unreadable("expands too far when it is written out")
        if not isinstance(node, _CONTAINERS):
            return self._scalar(node)
        if id(node) in self._written_once:
            self._cycles += 1
            return SEEN_ABOVE
        if depth >= MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        cycles = self._cycles
        self._written_once.add(id(node))
        if isinstance(node, Node) and self._is_plain(node):
            written = self.value(node.stands_for, depth)
        elif isinstance(node, Node):
            written = self._mapping(node, depth + 1)
        else:
            written = [self.value(each, depth + 1) for each in node]
        # Entities that all refer to each other would otherwise be written once for every path.
        if cycles == self._cycles:
            self._written_once.remove(id(node))
        return written

    def _is_plain(self, node: Node) -> bool:
        return node.stands_for is not None and not secret_named_by(node.class_name, self._names)

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, str):
            self._characters_left -= len(value)
            return str(value) if value.isascii() else value.encode(errors="replace").decode()
        if isinstance(value, bytes | bytearray):
            self._characters_left -= len(value)
            return value if type(value) is Opaque else text_or_bytes(bytes(value), self._charset)
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, int) and (bits := value.bit_length()) > 64:
            self._characters_left -= bits // 3
            return value if bits <= _MAX_INTEGER_BITS else f"(an integer of {bits:,} bits)"
        return value

    def _mapping(self, node: Node, depth: int) -> dict[str, Any]:
        fields = {CLASS: self._scalar(node.class_name)} if node.class_name else {}
        for key, each in node.pairs:
            name = self._key(key, depth)
            while name in fields:  # as when a class and its parent have a private field alike
                name += f" ({len(fields)})"
            value = self.value(each, depth)
            # PHP numbers the fields of an object whose `__serialize` gives a list.
            is_unnamed = isinstance(key, Unnamed) or (node.class_name and type(key) is int)
            fields[name] = guarded(value) if is_unnamed else value
        return under_secret_name(fields, self._names) if node.class_name else fields

    def _key(self, key: Any, depth: int) -> str:
        name = self.value(key, depth) if isinstance(key, _CONTAINERS) else self._scalar(key)
        if isinstance(name, bytes):
            return to_text(name)
        if isinstance(name, str):
            return name
        if isinstance(name, list | dict):
            # As text, what it holds would be escaped anew at each level, and so double in size.
            name = msgspec.json.encode(name).decode()
            self._characters_left -= len(name)
        return str(name)
