"""Turn a body into a value or text, within fixed bounds of size and depth."""

import binascii
import zlib
from itertools import chain
from typing import Any

import msgspec

from dashboard.model.message import Message
from dashboard.model.names import to_text

PARSE_BYTES = 4_000_000  # larger bodies are treated as text; compressed ones are cut here
MAX_DEPTH = 100
_MAX_WRAPPINGS = 3

# Fractions stay as they were written, so that no digit is lost to a float.
json_decoder = msgspec.json.Decoder(float_hook=lambda digits: msgspec.Raw(digits.encode()))
_CONTROL = bytes(byte >= 0x20 or byte in b"\t\n\f\r\x1b" for byte in range(256))  # gives 0 for one
_MSGPACK_CONTAINERS = frozenset((*range(0x80, 0xA0), 0xDC, 0xDD, 0xDE, 0xDF))


class Decoded(msgspec.Struct, frozen=True):
    format: str
    value: Any  # JSON values, with `Raw` for fractions and `bytes` for what is not text
    note: str | None = None


def decode_message(message: Message) -> Decoded:
    if not message.fields:
        return decode(message.body)
    fields: dict[str, Any] = {}
    note = None
    for raw_name, raw in message.fields:
        name = to_text(raw_name)
        while name in fields:
            name += " (again)" if len(name) < 200 else f" ({len(fields)})"
        decoded = decode(raw)
        fields[name] = decoded.value
        note = note or decoded.note
    return Decoded("fields", fields, note)


def decode(body: bytes, wrappings: int = 0) -> Decoded:
    may_inflate = body.startswith((b"\x1f", b"x")) and wrappings < _MAX_WRAPPINGS
    if may_inflate and (inflated := _inflate(body, wrappings)):
        return inflated
    try:
        text = body.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return _from_msgpack(body) or Decoded("hex", body)
    if has_controls(body):  # binary that happens to be UTF-8, such as Protobuf
        return Decoded("hex", body)
    if not text[:64].lstrip().startswith(("{", "[")):
        return Decoded("text", text)
    if len(body) > PARSE_BYTES:
        return Decoded("text", text, "Too large to read as JSON.")
    try:
        value = json_decoder.decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except msgspec.DecodeError:
        return Decoded("text", text)
    except RecursionError:
        return Decoded("text", text, "Nested too deeply to read as JSON.")
    return _from_celery(value, wrappings) or Decoded("json", value)


def has_controls(raw: bytes) -> bool:
    return 0 in raw[:4096].translate(_CONTROL)


def _inflate(body: bytes, wrappings: int) -> Decoded | None:
    if body.startswith(b"\x1f\x8b"):
        name = "gzip"
    elif body.startswith(b"x") and int.from_bytes(body[:2]) % 31 == 0:
        name = "zlib"
    else:
        return None
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
    try:
        inflated = inflater.decompress(body, PARSE_BYTES)
    except zlib.error:
        return None
    if not inflater.eof:
        if len(inflated) < PARSE_BYTES:
            return None
        note = f"Only the first {PARSE_BYTES // 1_000_000} MB were unpacked."
        return Decoded(f"{name}+text", inflated.decode(errors="replace"), note)
    inner = decode(inflated, wrappings + 1)
    return Decoded(f"{name}+{inner.format}", inner.value, inner.note)


def _from_msgpack(body: bytes) -> Decoded | None:
    if body[0] not in _MSGPACK_CONTAINERS or len(body) > PARSE_BYTES:
        return None
    try:
        return Decoded("msgpack", _plain(msgspec.msgpack.decode(body)))
    except (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError):
        return None


def _from_celery(value: Any, wrappings: int) -> Decoded | None:
    match value:
        case {"body": str(body), "properties": {"body_encoding": "base64"}}:
            try:
                packed = binascii.a2b_base64(body)
            except ValueError:
                return None
            inner = decode(packed, wrappings + 1) if wrappings < _MAX_WRAPPINGS else None
            if inner:
                return Decoded("celery", value | {"body": inner.value}, inner.note)
    return None


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (each.values() if type(each) is dict else each for each in level)
        level = [each for each in filter(None, chain(*children)) if type(each) in (dict, list)]
        if not level:
            return False
    return True


def _plain(value: Any, depth: int = 0) -> Any:
    """The same value with only JSON's containers and keys. Refuses what later walks could not."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {
            to_text(key) if isinstance(key, bytes) else str(key): _plain(each, depth + 1)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_plain(each, depth + 1) for each in value]
    return bytes(value.data) if isinstance(value, msgspec.msgpack.Ext) else value
