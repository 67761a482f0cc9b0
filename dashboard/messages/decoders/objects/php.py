"""What PHP's `serialize` writes, also after `addslashes`."""

import re
from typing import Any

from dashboard.messages.decoders.base import Decoded, Decoder, Hints
from dashboard.messages.decoders.objects.graph import (
    BREAKS_OFF,
    DAMAGED,
    MAX_VALUES,
    SEEN_ABOVE,
    TOO_DEEP,
    TOO_MANY,
    Budget,
    Node,
    Unreadable,
    like_json,
    reading,
)
from dashboard.messages.decoders.objects.unnamed import Unnamed
from dashboard.model.names import to_text

_NO_HINTS = Hints()
_START = re.compile(rb'a:\d+:\{|[OCE]:\d+:\\*"|(?:N|[ibd]:[\w.+-]{1,40});\Z')
_STRING_START = re.compile(rb's:(\d{1,10}):"')
_SLASHED = re.compile(rb'[^"\\]*+\\++"')
_TOKEN = re.compile(rb'([sOCE]):(\d{1,10}):"|([ibdrR]):([\w.+-]{1,400});|(a):(\d{1,10}):\{|(N)();')
_COUNT = re.compile(rb":(\d{1,10}):\{")
_MAY_HOLD_VALUES = re.compile(rb'[ibd]:[\w.+-]+;|[saOCE]:\d+:["{]|N;')


def unserialize(body: bytes, hints: Hints = _NO_HINTS) -> Any:
    """A JSON-like value, in which fields have their plain names. Raises `Undecodable`."""
    with reading("PHP data", body):
        data = body
        while _SLASHED.match(data):
            data = _strip_slashes(data)
        reader = _Reader(data)
        root = reader.value(0)
        if data[reader.place :].strip():
            raise Unreadable("is followed by something else")
        return like_json(root, len(body), hints)


def _strip_slashes(data: bytes) -> bytes:
    """NUL and a letter stand in for what is to stay, while the other backslashes are removed."""
    marked = data.replace(b"\0", b"\0n").replace(b"\\\\", b"\0b").replace(b"\\0", b"\0n")
    return marked.replace(b"\\", b"").replace(b"\0b", b"\\").replace(b"\0n", b"\0")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.place = data, 0
        self._values: list[Any] = []  # references count these from 1
        self._countable = MAX_VALUES  # how many of them are surely numbered as PHP numbered them
        self._budget = Budget()

    def value(self, depth: int) -> Any:
        self._budget.spend(1, depth)
        kind, argument = self._token()
        if kind == b"a":
            return self._array(int(argument), depth)
        if kind in b"OC":
            return self._object(kind, int(argument), depth)
        value = self._referred_to(int(argument)) if kind in b"rR" else self._scalar(kind, argument)
        if kind != b"R":
            self._values.append(value)
        return value

    def _token(self) -> tuple[bytes, bytes]:
        found = _TOKEN.match(self._data, self.place)
        if not found:
            rest = self._data[self.place : self.place + 40]
            raise Unreadable(DAMAGED if b";" in rest or b"}" in rest else BREAKS_OFF)
        self.place, last = found.end(), found.lastindex or 0
        return found[last - 1], found[last]

    def _take(self, size: int, closing: bytes) -> bytes:
        start, end = self.place, self.place + size
        self.place = end + len(closing)
        if not self._data.startswith(closing, end):
            raise Unreadable(BREAKS_OFF if self.place > len(self._data) else DAMAGED)
        return self._data[start:end]

    def _scalar(self, kind: bytes, argument: bytes) -> Any:
        match kind:
            case b"s":
                return self._take(int(argument), b'";')
            case b"i":
                return int(argument)
            case b"b":
                return bool(int(argument))
            case b"d":
                return float(argument)
            case b"E":  # an enum, as Class:Case
                return self._take(int(argument), b'";').partition(b":")[2]
            case b"N":
                return None
        raise Unreadable(DAMAGED)

    def _referred_to(self, number: int) -> Any:
        if number > self._countable:
            return "(a reference)"
        if not 0 < number <= len(self._values):
            raise Unreadable(DAMAGED)
        return self._values[number - 1]

    def _array(self, count: int, depth: int) -> Any:
        node, slot = Node(), len(self._values)
        self._values.append(node)
        self._fill(node, count, depth)
        if all(key == index for index, (key, _) in enumerate(node.pairs)):
            self._values[slot] = [each for _, each in node.pairs]
        return self._values[slot]

    def _object(self, kind: bytes, name_size: int, depth: int) -> Node:
        node = Node(to_text(self._take(name_size, b'"')))
        self._values.append(node)
        if not (count := _COUNT.match(self._data, self.place)):
            raise Unreadable(DAMAGED)
        self.place = count.end()
        if kind == b"O":
            self._fill(node, int(count[1]), depth)
        else:
            self._fill_custom(node, int(count[1]), depth)
        return node

    def _fill(self, node: Node, count: int, depth: int) -> None:
        for _ in range(count):
            key = self._scalar(*self._token())
            if isinstance(key, bytes) and key.startswith(b"\0"):  # \0Class\0name or \0*\0name
                key = key.rpartition(b"\0")[2]
            node.pairs.append((key, self.value(depth + 1)))
        self._take(0, b"}")

    def _fill_custom(self, node: Node, size: int, depth: int) -> None:
        """A `Serializable` class writes what it likes, which is most often one serialized value."""
        start, counted = self.place, len(self._values)
        self.place += size
        self._take(0, b"}")
        end, self.place = self.place, start
        try:
            content = self.value(depth + 1)
            if self.place != end - 1:
                raise Unreadable(DAMAGED)
        except (Unreadable, ValueError) as error:
            if str(error) in (TOO_MANY, TOO_DEEP):
                raise
            self._budget.spend(size // 100)  # nested ones would each copy what they hold
            content = self._data[start : end - 1]
            del self._values[counted:]
            if _MAY_HOLD_VALUES.search(content):
                self._countable = min(self._countable, counted)
        self.place = end
        is_mapping = isinstance(content, Node) and not content.class_name
        node.pairs = content.pairs if is_mapping else [(Unnamed("data"), content)]


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    return Decoded((PHP,), unserialize(body, hints)) if _START.match(body) else None


def _decode_string(body: bytes, hints: Hints) -> Decoded | None:
    """phpredis can be set to serialize whatever it stores, even text."""
    start = _STRING_START.match(body)
    if start and body[start.end() + int(start[1]) :] == b'";':
        return Decoded((PHP_STRING,), body[start.end() : -2])
    return None


PHP = Decoder("php", _decode, first_bytes=b"aOCENibd", own_words=f"true false null {SEEN_ABOVE}")
PHP_STRING = Decoder("php", _decode_string, first_bytes=b"s", wraps=True)
