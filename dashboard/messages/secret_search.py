"""Find the secrets in loose text or bytes, through whatever they are wrapped in.

Escapes are undone a layer at a time, and only the secret is marked. Base64, hex and binary data
are marked whole. What is too deep or too large to look through counts as a secret.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from dashboard.messages.decoders import DECODERS
from dashboard.messages.decoders.base import Budget, Compression
from dashboard.messages.escapes import Span, outermost_escaping
from dashboard.messages.secret_names import SecretNames
from dashboard.messages.secret_shapes import (
    from_base64,
    may_have_any_shape,
    may_have_secret_shape,
    secrets_by_shape,
)

T = TypeVar("T")
_MANY = 16  # values that are tested together, once some among more have failed
_MAX_LAYERS = 40
_LARGEST_STEP = 4096
_DIGIT = "[A-Za-z0-9+/_-]"
_ENCODED = re.compile(rf"{_DIGIT}{{12,}}+(?:(?<={_DIGIT}{{60}})\r?\n[ \t]*+{_DIGIT}++)*+=*+")
_HEX = re.compile(r"[0-9a-fA-F]{20,}+")
# Control characters other than NUL, ESC and white space, and bytes that were not UTF-8.
_BINARY = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\x80-\x9f\udc80-\udcff]")
# xz, bzip2, zip and the like. Each counts as a secret unless a decoder can look inside.
_OPAQUE = rb"\xfd7zXZ|BZh[1-9]1AY&SY|sNaPpY|PK\x03\x04"
_PICKLE = b"\x80"
_HEAD = 128  # digits of base64, or bytes, within which a wrapping shows what it is
_DECOMPRESSION_COST = 2000  # what it costs to begin decompressing, counted in characters searched

# How binary encodings show themselves inside a value, as the decoders declare it.
_COMPRESSIONS = {
    start: kind for each in DECODERS if (kind := each.compression) for start in kind.signatures
}
_COMPRESSED = re.compile(b"|".join((*map(re.escape, _COMPRESSIONS), _OPAQUE)))
# Bytes come to be in text as Latin-1, or as the surrogates that stand for bad UTF-8.
_HEADS = [start[:2] for start in _COMPRESSIONS if not re.match(b"[ -~]{2}", start)]
_AS_TEXT = {h.decode(code, "surrogateescape") for h in _HEADS for code in ("latin-1", "ascii")}
_COMPRESSED_IN_TEXT = re.compile("|".join(map(re.escape, sorted(_AS_TEXT))))
_LEGIBLE = b"".join(each.first_bytes for each in DECODERS if each.has_legible_names)
_SERIALISED = re.compile(b"[%b](?!PNG)" % re.escape(_LEGIBLE + _PICKLE))


def _class_table(pattern: bytes) -> bytes:
    """Turns the bytes that match into 1, and others into 0.

    Translating and then looking for a substring is many times faster than a pattern.
    """
    return bytes(bool(re.match(pattern, bytes([byte]))) for byte in range(256))


_PUNCTUATION = _class_table(rb"""[:=>"'&%\\\0-\x1f\xc2]""")  # separators, escapes and controls
_DIGITS = _class_table(_DIGIT.encode())
_PRINTABLE = _class_table(rb"[\t\n\r -~]")
_HEX_DIGITS = _class_table(rb"[0-9a-fA-F]")


def _may_be_encoded(text: str) -> bool:
    """Base64 is of mixed case, which leaves out UUIDs and most other ids."""
    raw = text.encode("utf-8", "replace")
    if raw.islower() or raw.isupper():
        return b"\1" * 20 in raw.translate(_HEX_DIGITS)
    return b"\1" * 12 in raw.translate(_DIGITS)


def suspects(texts: list[str], names: SecretNames) -> set[str]:
    """Tests many together. A `SecretSearch` would find nothing in those that are left out."""

    def may_spell_one(some: list[str]) -> bool:
        text = ",".join(some)
        if names.are_in(text) or may_have_any_shape(text) or outermost_escaping(text):
            return True
        return not text.isprintable() and ("\0" in text or bool(_BINARY.search(text)))

    def may_encode_one(some: list[tuple[str, bytes]]) -> bool:
        raw = b"\1".join([each for _, each in some])
        narrow = raw.replace(b"\0", b"")
        return names.are_in_binary(narrow) or _has_text(narrow) or bool(_COMPRESSED.search(raw))

    found = set(chain(*_failing(texts, _MANY, may_spell_one))) if may_spell_one(texts) else set()
    if _may_be_encoded(",".join(texts)):
        decoded = [
            (text, raw)
            for text in texts
            if text not in found
            for run in _ENCODED.findall(text)
            for raw in _possible_decodings(run)
        ]
        for some in _failing(decoded, _MANY, may_encode_one):
            found.update(text for ((text, _),) in _failing(some, 1, may_encode_one))
    return found


def _failing(items: list[T], size: int, fails: Callable[[list[T]], bool]) -> Iterator[list[T]]:
    return filter(fails, (items[start : start + size] for start in range(0, len(items), size)))


class SecretSearch:
    """One search of one value. Its work is bounded by a multiple of the value's size."""

    def __init__(self, names: SecretNames, size: int, shared: Budget) -> None:
        self._names, self._shared = names, shared
        self._budget = min(300 * size + 2 * _DECOMPRESSION_COST, 8 * size + 16_000_000)

    def secrets(self, text: str, layer: int = 0) -> list[Span]:
        """Where the secrets lie, as sorted and disjoint spans."""
        self._budget -= len(text)
        if self._budget < 0 or layer > _MAX_LAYERS:
            return [(0, len(text))]
        utf8 = text.encode("utf-8", "replace")
        if not (1 in utf8.translate(_PUNCTUATION) or "--" in text or may_have_secret_shape(text)):
            return self._encoded_secrets(text, layer)  # most values end here
        spans = self._names.value_spans(text) + secrets_by_shape(text)
        binary = None if text.isprintable() else _BINARY.search(text)
        if binary and (_COMPRESSED_IN_TEXT.search(text) or self._names.are_in(text)):
            spans.append((binary.start(), len(text)))
        if escaping := outermost_escaping(text):
            spans += escaping.trace(text, self.secrets(escaping.undo(text), layer + 1))
        else:
            spans += self._encoded_secrets(text, layer, spans)
        return _merged(spans) if spans else spans

    def _encoded_secrets(self, text: str, layer: int, known: Sequence[Span] = ()) -> list[Span]:
        """A run within the first that is `known` is not looked into, as it is masked anyway."""
        spans, (first, last) = [], known[0] if known else (0, 0)
        for run in _ENCODED.finditer(text) if _may_be_encoded(text) else ():
            if first <= run.start() and run.end() <= last:
                continue
            for raw in _possible_decodings(run[0]):
                if self.holds_secret(raw, layer + 1):
                    spans.append(run.span())
                    break
        return spans

    def holds_secret(self, raw: bytes, layer: int = 0) -> bool:
        narrow = raw.replace(b"\0", b"")
        if layer > _MAX_LAYERS or self._names.are_in_binary(narrow):
            return True
        if _has_text(narrow) and self.secrets(_text_within(narrow), layer + 1):
            return True
        for header in _COMPRESSED.finditer(raw):
            kind = _COMPRESSIONS.get(header[0])
            if not kind or self._decompresses_to_secret(kind, raw, header.start(), layer + 1):
                return True
        return False

    def _decompresses_to_secret(
        self, kind: Compression, raw: bytes, start: int, layer: int
    ) -> bool:
        self._budget -= _DECOMPRESSION_COST
        if not kind.decompressor:
            return self._unpacks_to_secret(kind, raw[start:], layer)
        stream, pieces = kind.decompressor(), []
        place, step = start, 16
        try:
            # In growing steps, so that what comes before a damaged part is still seen.
            while place < len(raw) and not stream.eof:
                pieces.append(stream.decompress(raw[place : place + step]))
                place, step = place + step, min(step + 16, _LARGEST_STEP)
                self._budget -= len(pieces[-1]) + step
                self._shared.unpacked_bytes -= len(pieces[-1])
                if self._budget < 0 or (pieces[-1] and self._shared.unpacked_bytes < 0):
                    return True
        except kind.error:
            if not kind.occurs_by_chance:
                return True
            # Random bytes often hold a short signature, but then seldom give text.
            if start > _HEAD and not _has_text(b"".join(pieces)):
                return False
        if self.holds_secret(b"".join(pieces), layer):
            return True
        # A stream that breaks off may have been escaped after it was compressed.
        text = raw[start : start + _LARGEST_STEP].decode(errors="surrogateescape")
        if stream.eof or not (escaping := outermost_escaping(text)):
            return False
        self._budget -= len(text)
        unescaped = escaping.undo(text).encode(errors="surrogateescape")
        return self._decompresses_to_secret(kind, unescaped, 0, layer + 1)

    def _unpacks_to_secret(self, kind: Compression, packed: bytes, layer: int) -> bool:
        """These give nothing if they are damaged or other data follows, and then count as one."""
        limit = min(self._budget, self._shared.unpacked_bytes)
        self._shared.unpacked_bytes -= _DECOMPRESSION_COST
        try:
            if limit <= 0 or not kind.unpack:
                return True
            unpacked = kind.unpack(packed, limit)
        except kind.error:
            self._shared.unpacked_bytes -= limit
            return True
        self._budget -= len(unpacked)
        self._shared.unpacked_bytes -= len(unpacked)
        return len(unpacked) == limit or self.holds_secret(unpacked, layer)


def _possible_decodings(run: str) -> Iterator[bytes]:
    """What a run of letters and digits may stand for."""
    has_hex = b"\1" * 20 in run.encode().translate(_HEX_DIGITS)
    for digits in _HEX.findall(run) if has_hex else ():
        yield bytes.fromhex(digits[: len(digits) // 2 * 2])
        if len(digits) % 2 or digits != run:
            yield bytes.fromhex(digits[1 : (len(digits) - 1) // 2 * 2 + 1])
    if not (run.islower() or run.isupper() or run.isdigit()):
        # The base64 may follow a path or a prefix, so it can begin at any of four places.
        digits = "".join(run.split()).rstrip("=")
        if len(digits) <= _HEAD:  # four copies, each shifted by one, are read at once
            copies = from_base64((digits + "/" * (4 + (1 - len(digits)) % 4)) * 4)
            if _COMPRESSED.search(copies):  # not every compression can be read with more after it
                yield from (from_base64(digits[start:]) for start in range(4))
            else:
                yield copies
            return
        for start in range(4):
            head = from_base64(digits[start : 2 * _HEAD])
            is_serialised = not start and _SERIALISED.match(head)
            if is_serialised or _COMPRESSED.search(head) or _has_text(head.replace(b"\0", b"")):
                yield from_base64(digits[start:])
            elif not start:  # other binary data, such as an image, is searched only at its head
                yield head


def _has_text(raw: bytes) -> bool:
    return b"\1" * 10 in raw.translate(_PRINTABLE)


def _text_within(raw: bytes) -> str:
    """The stretches of ASCII text in it."""
    classes, stretches, end = raw.translate(_PRINTABLE) + b"\0", [], 0
    while (start := classes.find(b"\1" * 10, end)) >= 0:
        end = classes.find(0, start)
        stretches.append(raw[start:end])
    return b"\n\n".join(stretches).decode()


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
