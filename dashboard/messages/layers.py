"""All the text within many payloads, through base64, compression and MessagePack, for a search.

Payloads are joined, so that each step is one call into C for them all. Which payload a place in
the joined text came from is worked out only for the few places that turn out to matter.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, compress, filterfalse
from operator import itemgetter

import msgspec
import stringzilla  # translates twice, and finds eight times, as fast as `bytes`

from dashboard.messages.decoders import DECODERS, base64
from dashboard.messages.decoders.signatures import (
    BASE64_RUN,
    BYTE_CLASSES,
    MAY_BE_BASE64,
    NOT_ASCII,
)

Owners = Callable[[Iterable[int]], Iterable[int]]  # from payloads to their messages, in order

_MARK = b"\x7f"
SEPARATOR = b'"%b"' % _MARK  # so a whole payload is quoted, as a value within one is
_STRING_STARTS = (b'"', b"s:")  # of a payload that is one string in JSON or PHP
_MOST_LAYERS = 16
_MOST_BYTES = 8_000_000  # in all the inner layers; the rest must be read one message at a time
_READERS = [  # each with a table that turns the first byte of a payload into 1 if it may read it
    (bytes(byte in each.first_bytes for byte in range(256)), each.as_searched)
    for each in DECODERS
    if each.as_searched and not each.only_if_named
]
_MAY_HIDE_TEXT = [each.may_hide_text for each in DECODERS if each.may_hide_text]
_DECLARED = {
    sign.encode(): re.compile(rb'"%b\\*+"\s*+:\s*+\\*+"([^"]*+)' % key.encode())
    for each in DECODERS
    for sign, key in each.base64_keys.items()
}


class Layer:
    """Payloads that are all text."""

    def __init__(self, raw: bytes, count: int, owners: Owners) -> None:
        self.raw, self._count, self._owners = raw, count, owners

    def owners_at(self, text: bytes, places: Iterable[int]) -> Iterable[int]:
        """The messages at these rising places in `raw`, or in a text that was made from it."""
        if stringzilla.count(text, _MARK) != self._count + 1:  # a payload has a mark of its own
            return self._owners(range(self._count))
        indexes, index, last = [], -1, 0
        for place in places:
            index, last = index + stringzilla.count(text, _MARK, last, place), place
            indexes.append(index)
        return self._owners(indexes)


class Layers:
    def __init__(self, payloads: Sequence[bytes], owners: Owners) -> None:
        self.texts: list[Layer] = []
        self.unread: set[int] = set()  # messages that can be searched only by decoding them
        self._room = _MOST_BYTES
        self._add(payloads, owners, _MOST_LAYERS)

    def _add(self, payloads: Sequence[bytes], owners: Owners, depth_left: int) -> None:
        if not payloads or not depth_left or self._room <= 0:
            self.unread.update(owners(range(len(payloads))))
            return
        raw = SEPARATOR.join((b"", *payloads, b""))
        self._room -= len(raw) if depth_left < _MOST_LAYERS else 0
        if ord("\\") in raw and stringzilla.contains(raw, b"\\u0022"):  # as .NET writes a quote
            raw = raw.replace(b"\\u0022", b'"')
        classes = stringzilla.translate(raw, BYTE_CLASSES)
        if not _is_text(raw, classes):
            self._add_binary(payloads, owners, depth_left - 1)
            return
        self.texts.append(layer := Layer(raw, len(payloads), owners))
        if _may_hide_text(raw):
            hiding = (n for n, each in enumerate(payloads) if each[:1] != b"{")
            self.unread.update(owners(n for n in hiding if _may_hide_text(payloads[n])))
        if _may_have_string(raw):
            quoted = [n for n, each in enumerate(payloads) if each.startswith(_STRING_STARTS)]
            self._add([_unquoted(payloads[n]) for n in quoted], _of(quoted, owners), depth_left - 1)
        declared = _DECLARED if stringzilla.contains(raw, b"ase64") else {}  # all say the word
        for sign, pattern in declared.items():
            if stringzilla.contains(layer.raw, sign):
                raw = self._without_declared(layer, pattern.split(raw), depth_left)
                classes = stringzilla.translate(raw, BYTE_CLASSES)
        self._add_undeclared(layer, raw, classes, depth_left)

    def _add_binary(self, payloads: Sequence[bytes], owners: Owners, depth_left: int) -> None:
        """Some of them are not text. Those that no decoder can unpack are noted as unread."""
        every = range(len(payloads))
        firsts = bytes(
            map(itemgetter(0), payloads if all(payloads) else [p or b" " for p in payloads])
        )
        for table, read in _READERS:
            if 1 not in (may_read := firsts.translate(table)):
                continue
            inners = read(list(compress(payloads, may_read)), self._room // 2)
            if taken := list(compress(compress(every, may_read), inners)):
                self._add(list(filter(None, inners)), _of(taken, owners), depth_left)
                break
        else:
            taken = [n for n in every if not _is_text(payloads[n])]
            self.unread.update(owners(taken))
        if len(taken) < len(payloads):
            rest = list(filterfalse(set(taken).__contains__, every))
            self._add([payloads[n] for n in rest], _of(rest, owners), depth_left)

    def _without_declared(self, layer: Layer, pieces: list[bytes], depth_left: int) -> bytes:
        """`pieces`: other text, and between each two the base64 that an envelope declares."""
        others = pieces[::2]
        rest = b"".join(others)

        def owners(indexes: Iterable[int]) -> Iterable[int]:
            places = list(accumulate(map(len, others)))
            return layer.owners_at(rest, map(places.__getitem__, indexes))

        self._add(base64.from_runs(pieces[1::2]), owners, depth_left - 1)
        return rest

    def _add_undeclared(self, layer: Layer, raw: bytes, classes: bytes, depth_left: int) -> None:
        starts, runs, last = [], [], 0
        for found in BASE64_RUN.finditer(classes):
            capital, past = found.span()
            start = classes.rfind(b'"', last, capital) + 1
            end = classes.find(b'"', capital, past + 1)
            if start and end > 0 and MAY_BE_BASE64.match(raw, start):
                starts.append(start)
                runs.append(raw[start:end])
            last = capital
        if not runs:
            return
        inners = base64.from_runs(runs)
        if kept := [n for n, inner in enumerate(inners) if base64.is_likely(inner)]:
            self._add(
                [inners[n] for n in kept],
                lambda indexes: layer.owners_at(raw, (starts[kept[n]] for n in indexes)),
                depth_left - 1,
            )


def _of(chosen: list[int], owners: Owners) -> Owners:
    """For the payloads at these indexes, as a list of their own."""
    return lambda indexes: owners(map(chosen.__getitem__, indexes))


def _is_text(raw: bytes, classes: bytes | None = None) -> bool:
    if 0 in (classes := classes or raw.translate(BYTE_CLASSES)):
        return False
    try:
        return NOT_ASCII not in classes or bool(raw.decode())
    except UnicodeDecodeError:
        return False


def _may_have_string(raw: bytes) -> bool:
    """A quote also follows the separator before an empty payload, as part of the next one."""
    quotes = stringzilla.count(raw, _MARK + b'""')
    if quotes and quotes > stringzilla.count(raw, _MARK + b'""' + _MARK, allowoverlap=True):
        return True
    return bool(stringzilla.contains(raw, SEPARATOR + b"s:"))


def _unquoted(string: bytes) -> bytes:
    try:
        return msgspec.json.decode(string, type=str).encode()
    except msgspec.DecodeError:
        return string.partition(b'"')[2].removesuffix(b'";')


def _may_hide_text(raw: bytes) -> bool:
    text = stringzilla.Str(raw)
    return any(each(text) for each in _MAY_HIDE_TEXT)
