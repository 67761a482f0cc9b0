"""Base64, in the standard or the URL alphabet.

Most ids and many words are valid base64, so unless something declares it, it is decoded only where
what is inside can be recognised.
"""

import binascii
import re
from collections.abc import Sequence

import msgspec

from dashboard.messages.decoders.base import PARSE_BYTES, Decoded, Decoder, Hints, Undecodable
from dashboard.messages.decoders.signatures import (
    CAPITAL,
    LONG_SIGNATURES,
    MAY_BE_NESTED,
    MIN_DIGITS,
    RECOGNISABLE,
)

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_DIGIT = rb"[A-Za-z0-9+/_-]"
# JSON writers may escape a slash or a plus, once for each string that the run lies within.
_ESCAPED_DIGIT = rb"\\++(?:/|u002[bBfF])"
_ESCAPED_BREAK = re.compile(rb"\\++[rn]")
_WHOLE = re.compile(rb"(?:(?:%b{4}){15,}+\r?\n)*+%b*+={0,2}+(?:\r?\n)?+" % (_DIGIT, _DIGIT))
_ALL_DIGITS = bytes(byte for byte in range(256) if re.match(_DIGIT, bytes([byte])))
_NOT_DIGITS = bytes(set(range(256)).difference(_ALL_DIGITS))
_TO_URL = bytes.maketrans(b"+/", b"-_")
_HEAD = 40  # digits that show what is inside
_TEXT = re.compile(rb"[\t\n\r -~]{8}|(?:[ -~]|[\xc2-\xf4][\x80-\xbf]{1,3}){7}")
_READABLE = re.compile(b"%b|%b" % (RECOGNISABLE.pattern, _TEXT.pattern), re.S)
# An id such as User:4711 is text too, but has no spaces.
_PROSE = re.compile(r'[^\W\d]{3}[,.:]? \w|\w [^\W\d]{3}|\A<[\w?]{2}|\A\[?\{"\w|[^\0-\x7f]{6}')
_PACKED_WORD = re.compile(rb"[\xa4-\xbf][\w-]{4}")
_MIN_ARRAY_BYTES = 16
_from_json_strings = msgspec.json.Decoder(list[bytes]).decode


def from_runs(runs: Sequence[bytes]) -> list[bytes]:
    """What each stands for, as it lies in raw bytes, with any escapes and line breaks."""
    try:
        return _from_json_strings(b'["%b"]' % b'","'.join(runs)) if runs else []
    except msgspec.DecodeError:  # it takes only the standard form, but is four times as fast
        return list(map(_from_run, runs))


def _from_run(run: bytes) -> bytes:
    if ord("\\") in run:
        run = re.sub(_ESCAPED_DIGIT, lambda found: b"+" if found[0][-1] in b"bB" else b"/", run)
        run = _ESCAPED_BREAK.sub(b"", run)
    return from_digits(run.translate(None, _NOT_DIGITS))


def is_likely(inner: bytes) -> bool:
    """Whether what some digits stand for is worth decoding."""
    if _READABLE.match(inner):
        return True
    is_array = len(inner) >= _MIN_ARRAY_BYTES and 0x91 <= inner[0] <= 0x9F  # in MessagePack
    return is_array and bool(_PACKED_WORD.search(inner))


def text_in(value: str) -> str | None:
    """What it stands for, if it is base64 of text, even of an id that is not worth showing."""
    if not (MAY_BE_NESTED.match(value) and value.isascii()):
        return None
    inner = _undeclared(value.encode())
    is_text = inner and CAPITAL.search(value.encode()) and _TEXT.match(inner)
    return inner.decode(errors="replace") if inner and is_text else None


def from_digits(digits: bytes) -> bytes:
    """Accepts either alphabet, and digits that lack their padding or were cut short."""
    whole = digits.rstrip(b"=").translate(_TO_STANDARD)
    return binascii.a2b_base64(whole[: len(whole) - (len(whole) % 4 == 1)] + b"==")


def holds_readable(digits: bytes) -> bool:
    head = digits[:_HEAD].rstrip(b"=\r\n")
    if len(head) < MIN_DIGITS or head.translate(None, _ALL_DIGITS):
        return False
    return bool(_READABLE.match(from_digits(head)))


def _is_expected(hints: Hints) -> bool:
    """Whether headers or settings say that the body is base64, or something binary."""
    is_said = hints.named - {"charset"} or hints.formats.protobuf
    return bool(is_said) and all(each.gives_text for each in hints.outer)


def _undeclared(body: bytes) -> bytes | None:
    if not MIN_DIGITS <= len(body) <= PARSE_BYTES or not _WHOLE.fullmatch(body):
        return None
    digits = body.translate(None, b"\r\n=")
    return from_digits(digits) if len(digits) >= MIN_DIGITS else None


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    if (inner := _undeclared(body)) is None:
        return None
    is_taken = (CAPITAL.search(body) and is_likely(inner)) or _is_expected(hints)
    return Decoded((UNDECLARED,), inner) if is_taken else None


def _is_proved_by(inner: Decoded, hints: Hints) -> bool:
    raw, name = inner.unwrapped or b"", inner.layers[-1].name
    if "base64" in hints.named or any(each.wraps and not each.gives_text for each in inner.layers):
        return True
    if inner.note and raw.startswith(LONG_SIGNATURES):
        return True  # although it is damaged
    if isinstance(inner.value, str):
        start = inner.value[:200]
        is_text = len(inner.layers) == 1 or start.isascii()  # most bytes are valid in Latin-1
        return is_text and bool(_PROSE.search(start)) and "".join(start.split()).isprintable()
    if name == "protobuf":  # many ids would pass for it
        return bool(hints.formats.protobuf)
    if name == "msgpack" and isinstance(inner.value, list):
        return len(raw) >= _MIN_ARRAY_BYTES and bool(_PACKED_WORD.search(raw))
    return isinstance(inner.value, (dict, list)) and bool(RECOGNISABLE.match(raw))


def decode_declared(body: bytes, hints: Hints) -> Decoded:
    digits = b"".join(body.split()).rstrip(b"=")
    if digits.translate(None, _ALL_DIGITS):
        raise Undecodable("What should be base64 is not.", is_certain=True)
    return Decoded((DECLARED,), from_digits(digits))


def _wrap(inner: bytes, original: bytes, hints: Hints) -> bytes:
    """With the original's alphabet, padding and length of line, as far as it shows them."""
    digits = binascii.b2a_base64(inner, newline=False)
    if b"-" in original or b"_" in original:
        digits = digits.translate(_TO_URL)
    if len(b"".join(original.split())) % 4:
        digits = digits.rstrip(b"=")
    first, *others = original.splitlines() or [b""]
    line_end = b"\r\n" if b"\r" in original else b"\n"
    if others and (width := len(first)):
        digits = line_end.join(digits[at : at + width] for at in range(0, len(digits), width))
    return digits + line_end if original.endswith(b"\n") else digits


UNDECLARED = Decoder(
    "base64",
    _decode,
    first_bytes=_ALL_DIGITS,
    wraps=True,
    is_proved_by=_is_proved_by,
    wrap=_wrap,
)
DECLARED = Decoder("base64", decode_declared, wraps=True, wrap=_wrap)  # by an envelope
