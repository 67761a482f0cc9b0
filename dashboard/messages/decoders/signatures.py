"""How data begins that is worth decoding although nothing declares it, as within a string."""

import re
from string import ascii_lowercase, ascii_uppercase, digits

from dashboard.messages.decoders.text import CONTROLS

MIN_DIGITS = 11  # as in {"id":1}; shorter base64 is never decoded unless an envelope declares it
# Nor is any without this, which hex, UUIDs and most words lack. A search finds base64 by it.
CAPITAL = re.compile(rb"[A-Z][a-z0-9]")

_FIXED = (
    b"\x1f\x8b\x08",  # gzip
    *(b"x\x01", b"x^", b"x\x9c", b"x\xda"),  # zlib
    b"(\xb5/\xfd",  # zstd
    b'\x04"M\x18',  # LZ4
    *(b"\xff\x06\x00\x00sNaPpY", b"\x82SNAPPY\x00"),
    *(b"BZh", b"\xfd7zXZ"),
    b"\x89BIN",  # FastStream
    *(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),  # pickle
    b"\xac\xed\x00\x05",  # Java
    *(b"a:", b"O:"),  # PHP
)
LONG_SIGNATURES = tuple(each for each in _FIXED if len(each) > 2)  # seldom there by chance
_JSON = rb'\{\s*+"|\[\s*+(?:[\[{"\d-]|true|false|null)|"[{\[]'
_MSGPACK_MAP = rb"[\x81-\x8f](?:\xa1\w|[\xa2-\xbf][\w$@][\w.-])|\xde\0.[\xa1-\xbf]\w"
RECOGNISABLE = re.compile(b"|".join((*map(re.escape, _FIXED), _JSON, _MSGPACK_MAP)), re.S)


_DIGITS = f"{ascii_uppercase}{ascii_lowercase}{digits}+/"
_ASCII, _LEAD = bytes((9, 10, 13, *range(0x20, 0x7F))), bytes(range(0xC2, 0xF5))
_FOLLOWING = bytes(range(0x80, 0xC0))  # a lead, in UTF-8


def _in_base64(*allowed: bytes) -> str:
    """A pattern for the digits of up to three bytes, given what each may be. It takes some more."""
    first, second, third = (*allowed, *[bytes(range(256))] * 2)[:3]
    values = (
        {byte >> 2 for byte in first},
        _combined({byte % 4 * 16 for byte in first}, {byte >> 4 for byte in second}),
        _combined({byte % 16 * 4 for byte in second}, {byte >> 6 for byte in third}),
    )
    spelled = ("".join(_DIGITS[value] for value in sorted(each)) for each in values[: len(allowed)])
    return "".join(f"[{each}]" for each in spelled).replace("/", "/_").replace("+", r"+\-")


def _combined(high_bits: set[int], low_bits: set[int]) -> set[int]:
    return {high + low for high in high_bits for low in low_bits}


def _readable_in_base64() -> str:
    """How all that begins in base64, and how UTF-8 text does: far quicker than decoding to see."""
    starts = dict.fromkeys(_in_base64(*(bytes([b]) for b in each[:3])) for each in _FIXED)
    starts |= dict.fromkeys(
        (
            _in_base64(b"{[", b'\n -0["fnt{'),
            _in_base64(b'"', b"{["),
            _in_base64(bytes(range(0x81, 0x90)), b"\xa1\xb0"),
            _in_base64(b"\xde", b"\0"),
        )
    )
    three = _in_base64(_ASCII, _ASCII, _ASCII)
    wide = "|".join(
        (
            _in_base64(_LEAD, _FOLLOWING),
            _in_base64(_ASCII, _LEAD, _FOLLOWING),
            f"{_in_base64(_ASCII, _ASCII, _LEAD)}.{_in_base64(_FOLLOWING)}",
        )
    )
    return "|".join((*starts, wide, f"{three}.(?:{three}|{wide})"))


NOT_ASCII = 0x80  # the class of every such byte


def _class_of(byte: int) -> int:
    character = bytes([byte])
    if character.isalnum():
        return ord("A" if character.isupper() else "a")
    if character in b"+/-_=\\\r\n":
        return ord("-")
    if character in b"\"'":
        return ord('"')
    if not character.isascii():
        return NOT_ASCII
    return 0 if character in CONTROLS else ord(":" if character == b":" else " ")


# A pattern is quick only if it starts with fixed bytes, so bytes are first turned into classes.
BYTE_CLASSES = bytes(map(_class_of, range(256)))
# A run of base64's digits from its first `CAPITAL`, if it is long or ends a value and not a
# key. A long one is taken whatever follows, since failing on it would take quadratic time.
BASE64_RUN = re.compile(rb'Aa[Aa-]{0,40}+[Aa"-][^:](?<=[Aa-]{%d}..)[Aa-]*+' % MIN_DIGITS)


# A JSON writer may have escaped one of the first digits.
_BASE64 = rf"(?=[\w+/\\-]{{{MIN_DIGITS}}})(?:{_readable_in_base64()}|.{{0,6}}\\)"
_ARRAY = _in_base64(bytes(range(0x91, 0xA0)))  # of MessagePack
MAY_BE_BASE64 = re.compile(rf"{_BASE64}|{_ARRAY}".encode())
_STRUCTURE = r'[{\[]|\\?"[{\[]|[aO]:\d'
MAY_BE_NESTED = re.compile(f"{_STRUCTURE}|{_BASE64}", re.ASCII)  # a string that begins so
# The same within JSON. The first tests one byte before it tries the rest, which is quicker.
QUOTED_STRUCTURE = re.compile(rf'"[{{\[\\"aO](?<=(?={_STRUCTURE}).)'.encode())
QUOTED_BASE64 = re.compile(rf'"(?={_BASE64})([^"]{{0,64}})'.encode())
