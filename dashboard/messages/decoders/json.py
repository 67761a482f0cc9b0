"""A JSON object or array, or a string that holds one. What cannot be parsed is left as text."""

import re
from itertools import chain
from typing import Any

import msgspec

from dashboard.messages.decoders.base import MAX_DEPTH, PARSE_BYTES, Decoded, Decoder, Hints
from dashboard.messages.decoders.text import TEXT, decode_text, encode_text

# Fractions stay as they were written, so that no digit is lost to a float.
parse_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
_SURELY_JSON = re.compile(r'[\s\[]{0,64}+\{\s{0,64}+"')


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    plain = decode_text(body, hints)
    text = plain and plain.value
    if not isinstance(text, str) or not text[:64].lstrip().startswith(("{", "[")):
        return None
    if len(body) > PARSE_BYTES:
        return Decoded((TEXT,), text, "Too large to read as JSON.")
    try:
        value = parse_json(text)
        may_be_deep = len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH
        if may_be_deep and is_deeper_than(MAX_DEPTH, value):
            raise RecursionError
    except msgspec.DecodeError as error:
        if not _SURELY_JSON.match(text):
            return plain
        reason = str(error).removeprefix("JSON is malformed: ")
        return Decoded((TEXT,), text, f"Not valid JSON: {reason[:1].lower()}{reason[1:]}.")
    except RecursionError:
        return Decoded((TEXT,), text, "Nested too deeply to read as JSON.")
    return Decoded((JSON,), value)


def _unquote(body: bytes, hints: Hints) -> Decoded | None:
    try:
        text = msgspec.json.decode(body, type=str) if len(body) <= PARSE_BYTES else None
    except ValueError:
        return None
    return Decoded((STRING,), text.encode()) if text else None


def is_deeper_than(depth: int, value: Any) -> bool:
    level = [value]
    for _ in range(depth):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in filter(None, chain(*children)) if isinstance(each, (dict, list))]
        if not level:
            return False
    return True


# White space or a byte order mark may come before the bracket.
JSON = Decoder("json", _decode, first_bytes=b"{[ \t\r\n\xef", encode=encode_text)
STRING = Decoder(
    "string",
    _unquote,
    first_bytes=b'"',
    wraps=True,
    gives_text=True,
    is_proved_by=lambda inner, _: isinstance(inner.value, (dict, list)),
    wrap=lambda inner, original, hints: msgspec.json.encode(inner.decode()),
)
