"""Protobuf without descriptors: fields by number, with their types guessed from their bytes."""

import struct
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from dashboard.messages.decoders.objects.graph import (
    BREAKS_OFF,
    DAMAGED,
    Budget,
    Node,
    Unreadable,
    text_or_bytes,
)
from dashboard.messages.decoders.objects.unnamed import Unnamed, could_be_secret
from dashboard.messages.secret_names import SecretNames

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED_64: 8, _FIXED_32: 4}
_HIGHEST_LIKELY_NUMBER = 2047


class Field(NamedTuple):
    number: int
    kind: int
    start: int
    end: int


def without_prefix(body: bytes) -> bytes:
    """gRPC and Confluent's serializer put a zero byte first, which no message begins with."""
    if len(body) < 6 or body[0]:
        return body
    if int.from_bytes(body[1:5]) == len(body) - 5:
        return body[5:]
    return body[6 + body[5] // 2 :]  # a schema's id, and the path to the message within it


def _varint(data: bytes, place: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if place >= end:
            raise Unreadable(BREAKS_OFF)
        byte, place = data[place], place + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, place
    raise Unreadable(DAMAGED)


def fields_in(data: bytes, place: int, end: int) -> Iterator[Field]:
    while place < end:
        tag, start = _varint(data, place, end)
        number, kind = divmod(tag, 8)
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise Unreadable(DAMAGED)
        if kind == _VARINT:
            place = _varint(data, start, end)[1]
        elif kind == _DELIMITED:
            size, start = _varint(data, start, end)
            place = start + size
        else:
            place = start + _FIXED_SIZES[kind]
        if place > end:
            raise Unreadable(BREAKS_OFF)
        yield Field(number, kind, start, place)


class ByNumber:
    """One reading of one message."""

    def __init__(self, data: bytes, names: SecretNames) -> None:
        self._data, self._names, self._budget = data, names, Budget()
        self._unexplained = bytearray(data)  # less the names whose values masks will find
        self._characters = 0  # of text
        self.has_possible_secret = False

    def read(self) -> Node:
        return self._message(self._scanned(0, len(self._data)), 0)

    def guess(self) -> Node | None:
        """None unless random bytes would very seldom look as much like a message."""
        if not (fields := self._likely(0, len(self._data))):
            return None
        node = self._message(fields, 0)
        steps = [b.number - a.number for a, b in pairwise(fields)]
        is_counted = fields[0].number == 1 and len(fields) > 1 and max(steps) <= 3
        return node if is_counted or self._characters >= 4 + min(len(self._data) // 50, 8) else None

    @property
    def names_a_secret(self) -> bool:
        """A secret is named in it, and there is no telling which field that name is for."""
        return self._names.are_in(self._unexplained.replace(b"\0", b"").decode(errors="ignore"))

    def _scanned(self, start: int, end: int) -> list[Field]:
        fields = []
        for field in fields_in(self._data, start, end):
            self._budget.spend()
            fields.append(field)
        return fields

    def _likely(self, start: int, end: int) -> list[Field]:
        """Writers put fields in the order of their numbers, and a repeated one keeps its type."""
        try:
            fields = self._scanned(start, end)
        except Unreadable as error:
            if str(error) not in (BREAKS_OFF, DAMAGED):
                raise
            return []
        # Go writes the member of a `oneof` last, whatever its number.
        out_of_order = sum(a.number > b.number for a, b in pairwise(fields))
        kinds = {field.number: field.kind for field in fields}
        is_likely = out_of_order <= 1 and all(
            field.kind == kinds[field.number] and field.number <= _HIGHEST_LIKELY_NUMBER
            for field in fields
        )
        return fields if is_likely else []

    def _message(self, fields: list[Field], depth: int) -> Node:
        self._budget.spend(0, depth)
        values: dict[int, list[Any]] = {}
        for field in fields:
            values.setdefault(field.number, []).append(self._value(field, depth))
        match values:
            case {1: [str(key)], 2: [value]} if len(values) == 2 and self._is_label(key):
                self._explain(next(each for each in fields if each.number == 1))
                return Node("", [(key, value)])  # an entry of a map
        self.has_possible_secret |= any(map(could_be_secret, chain(*values.values())))
        pairs = values.items()
        return Node("", ((Unnamed(n), each[0] if len(each) == 1 else each) for n, each in pairs))

    def _is_label(self, text: str) -> bool:
        return len(text) < 100 and self._names.are_in(text) and not self._names.value_spans(text)

    def _explain(self, field: Field) -> None:
        self._unexplained[field.start : field.end] = b" " * (field.end - field.start)

    def _value(self, field: Field, depth: int) -> Any:
        if field.kind == _VARINT:
            value = _varint(self._data, field.start, field.end)[0] % 2**64
            return value - 2**64 if value >= 2**63 else value
        raw = self._data[field.start : field.end]
        if field.kind != _DELIMITED:
            return _fixed(raw)
        content = text_or_bytes(raw)
        # A message that begins with its field 1 begins with a line feed, and can pass for text.
        may_be_message = isinstance(content, bytes) or content.startswith("\n")
        if may_be_message and (inner := self._likely(field.start, field.end)):
            del raw, content  # or every level would hold a copy
            return self._message(inner, depth + 1)
        if isinstance(content, str):
            self._characters += len(content)
            if self._names.value_spans(content):
                self._explain(field)
        return content


def _fixed(raw: bytes) -> int | float:
    """An integer's bits, read as a float, are nearly always vast or tiny."""
    (number,) = struct.unpack("<d" if len(raw) == 8 else "<f", raw)
    if 1e-7 < abs(number) < 1e15:
        return float(number if len(raw) == 8 else f"{number:.7g}")
    return int.from_bytes(raw, "little", signed=True)
