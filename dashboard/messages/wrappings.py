"""Find the secrets in loose text or bytes, through whatever they are wrapped in.

Escapes are undone a layer at a time, and only the secret is marked. Base64, hex and binary data
are marked whole. What is too deep or too large to look through counts as a secret.
"""

import re
import zlib
from collections.abc import Iterable, Iterator

from dashboard.messages.escapes import Span, outermost
from dashboard.messages.named import Names
from dashboard.messages.shapes import from_base64, may_be_shaped, shaped

_MAX_LAYERS = 40
_LARGEST_STEP = 4096
_DIGIT = "[A-Za-z0-9+/_-]"
_ENCODED = re.compile(rf"{_DIGIT}{{12,}}+(?:(?<={_DIGIT}{{60}})\r?\n[ \t]*+{_DIGIT}++)*+=*+")
_HEX = re.compile(r"[0-9a-fA-F]{20,}+")
# Control characters other than NUL, ESC and white space, and bytes that were not UTF-8.
_BINARY = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\x80-\x9f\udc80-\udcff]")
_DEFLATED_IN_TEXT = re.compile(r"\x1f[\x8b\udc8b]|x[\x01\x9c\xda\udc9c\udcda]")
# gzip and zlib, which are opened; then zstd, LZ4, xz, bzip2, Snappy and zip, which are not.
_COMPRESSED = re.compile(
    rb"\x1f\x8b\x08|x[\x01\x5e\x9c\xda]"
    rb'|\(\xb5/\xfd|\x04"M\x18|\xfd7zXZ|BZh[1-9]1AY&SY|sNaPpY|PK\x03\x04'
)
_MSGPACK_OR_PICKLE = re.compile(rb"[\x80-\x9f\xdc-\xdf](?!PNG)")
_HEAD = 128  # digits of base64, or bytes, within which a wrapping shows what it is
_ATTEMPT = 2000  # what it costs to begin inflating, in characters looked through


def _classes(**patterns: bytes) -> bytes:
    """A table that turns each byte into the letter of its class, or a space.

    Translating and then looking for a substring is many times faster than a pattern.
    """
    return bytes(
        next((ord(name) for name, p in patterns.items() if re.match(p, bytes([byte]))), ord(" "))
        for byte in range(256)
    )


_SIGNS = _classes(s=rb"""[:=>"'&%\\\0-\x1f\xc2]""")  # separators, escapes and control characters
_SIGN = ord("s")
_DIGITS = _classes(d=_DIGIT.encode())
_PRINTABLE = _classes(p=rb"[\t\n\r -~]")
_HEX_DIGITS = _classes(h=rb"[0-9a-fA-F]")


def _may_be_encoded(raw: bytes) -> bool:
    """Base64 is of mixed case, which leaves out UUIDs and most other ids."""
    if raw.islower() or raw.isupper():
        return b"h" * 20 in raw.translate(_HEX_DIGITS)
    return b"d" * 12 in raw.translate(_DIGITS)


class Unwrapping:
    """One look through one value. Its work is bounded by a multiple of the value's size."""

    def __init__(self, names: Names, size: int) -> None:
        self._names = names
        self._allowance = min(300 * size + 2 * _ATTEMPT, 8 * size + 16_000_000)

    def secrets(self, text: str, layer: int = 0) -> list[Span]:
        """In order and apart."""
        self._allowance -= len(text)
        if self._allowance < 0 or layer > _MAX_LAYERS:
            return [(0, len(text))]
        utf8 = text.encode("utf-8", "replace")
        if not (_SIGN in utf8.translate(_SIGNS) or "--" in text or may_be_shaped(text)):
            return self._encoded(text, utf8, layer)  # most values end here
        spans = self._names.values(text) + shaped(text)
        binary = None if text.isprintable() else _BINARY.search(text)
        if binary and (_DEFLATED_IN_TEXT.search(text) or self._names.are_in(text)):
            spans.append((binary.start(), len(text)))
        if escaping := outermost(text):
            spans += escaping.trace(text, self.secrets(escaping.undo(text), layer + 1))
        else:
            spans += self._encoded(text, utf8, layer)
        return _merged(spans) if spans else spans

    def _encoded(self, text: str, utf8: bytes, layer: int) -> list[Span]:
        spans = []
        for run in _ENCODED.finditer(text) if _may_be_encoded(utf8) else ():
            for raw in _readings(run[0]):
                if self.holds_secret(raw, layer + 1):
                    spans.append(run.span())
                    break
        return spans

    def holds_secret(self, raw: bytes, layer: int = 0) -> bool:
        narrow = raw.replace(b"\0", b"")
        if layer > _MAX_LAYERS or self._names.are_in_noise(narrow):
            return True
        if _has_text(narrow) and self.secrets(_readable(narrow), layer + 1):
            return True
        for header in _COMPRESSED.finditer(raw):
            is_opened = header[0].startswith((b"\x1f", b"x"))
            if not is_opened or self._inflates_to_secret(raw, header.start(), layer + 1):
                return True
        return False

    def _inflates_to_secret(self, raw: bytes, start: int, layer: int) -> bool:
        inflater, pieces = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32), []
        place, step = start, 16
        self._allowance -= _ATTEMPT
        try:
            # In growing steps, so that what comes before a damaged part is still seen.
            while place < len(raw) and not inflater.eof:
                pieces.append(inflater.decompress(raw[place : place + step]))
                place, step = place + step, min(step + 16, _LARGEST_STEP)
                self._allowance -= len(pieces[-1]) + step
                if self._allowance < 0:
                    return True
        except zlib.error:
            # Noise often begins like zlib, but then seldom gives text.
            if raw.startswith(b"\x1f", start):
                return True
            if start > _HEAD and not _has_text(b"".join(pieces)):
                return False
        if self.holds_secret(b"".join(pieces), layer):
            return True
        # A stream that breaks off may have been escaped after it was compressed.
        text = raw[start : start + _LARGEST_STEP].decode(errors="surrogateescape")
        if inflater.eof or not (escaping := outermost(text)):
            return False
        self._allowance -= len(text)
        unescaped = escaping.undo(text).encode(errors="surrogateescape")
        return self._inflates_to_secret(unescaped, 0, layer + 1)


def _readings(run: str) -> Iterator[bytes]:
    """What a run of letters and digits may stand for."""
    has_hex = b"h" * 20 in run.encode().translate(_HEX_DIGITS)
    for digits in _HEX.findall(run) if has_hex else ():
        yield bytes.fromhex(digits[: len(digits) // 2 * 2])
        if len(digits) % 2 or digits != run:
            yield bytes.fromhex(digits[1 : (len(digits) - 1) // 2 * 2 + 1])
    if not (run.islower() or run.isupper() or run.isdigit()):
        # The base64 may follow a path or a prefix, so it can begin at any of four places.
        digits = "".join(run.split()).rstrip("=")
        if len(digits) <= _HEAD:  # four copies, each shifted by one, are read at once
            yield from_base64((digits + "/" * (4 + (1 - len(digits)) % 4)) * 4)
            return
        for start in range(4):
            head = from_base64(digits[start : 2 * _HEAD])
            is_packed = _COMPRESSED.search(head) or (not start and _MSGPACK_OR_PICKLE.match(head))
            if is_packed or _has_text(head.replace(b"\0", b"")):
                yield from_base64(digits[start:])
            elif not start:  # past its head, the likes of an image is not worth reading
                yield head


def _has_text(raw: bytes) -> bool:
    return b"p" * 10 in raw.translate(_PRINTABLE)


def _readable(raw: bytes) -> str:
    """The stretches of ASCII text in it."""
    classes, stretches, end = raw.translate(_PRINTABLE) + b" ", [], 0
    while (start := classes.find(b"p" * 10, end)) >= 0:
        end = classes.find(b" ", start)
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
