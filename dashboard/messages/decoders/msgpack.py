"""A MessagePack map or array."""

import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, msgpack

from dashboard.messages.decoders.base import (
    MAX_DEPTH,
    PARSE_BYTES,
    Decoded,
    Decoder,
    Hints,
    Undecodable,
    one_by_one,
)
from dashboard.messages.decoders.signatures import RECOGNISABLE
from dashboard.messages.decoders.text import has_controls
from dashboard.messages.pairing import is_same, paired
from dashboard.model.errors import BadRequest
from dashboard.model.names import to_text

_CONTAINERS = bytes((*range(0x80, 0xA0), *range(0xDC, 0xE0)))
# Other binary data seldom begins as a map with a word for a key, or as nested or huge arrays.
_LIKELY = re.compile(rb"[\x81-\x8f][\xa2-\xbf]\w\w|[\x91-\x9f]{4}|[\xdd\xdf]\0")
_MAX_CONTAINERS = 1_000_000
_FLOAT_32, _ARRAY_32 = b"\xca", b"\xdd"
_skip = msgpack.Decoder(Raw).decode  # comes first, as it allocates nothing for false lengths
_parse = msgpack.Decoder().decode
_json, _from_json = msgspec.json.Encoder(), msgspec.json.Decoder().decode
_members = msgpack.Decoder(dict[Any, Raw]).decode
_elements = msgpack.Decoder(list[Raw]).decode


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    problem = "is too large to read"
    try:
        if len(body) <= _MAX_CONTAINERS or _is_within_limits(body):
            _skip(body)
            return Decoded((MSGPACK,), _like_json(_parse(body)))
    except RecursionError:
        problem = "is nested too deeply"
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError):
        problem = "is damaged or breaks off"
    if _LIKELY.match(body) or "msgpack" in str(hints.message.properties.get("content_type")):
        raise Undecodable(f"The MessagePack data {problem}.")
    return None


def _as_searched(bodies: Sequence[bytes], room: int) -> Sequence[bytes | None]:
    """As JSON, which spells out their numbers. They are read as one array, if all are sound."""
    joined = b"".join(bodies)
    try:
        if len(joined) > min(room, _MAX_CONTAINERS):
            raise ValueError("They are too large to read together")
        deque(map(_skip, bodies), 0)
        values = _parse(_ARRAY_32 + len(bodies).to_bytes(4) + joined)
        texts = _json.encode_lines(values).split(b"\n")[:-1]
        # JSON has binary values in base64. Only a body with a byte that begins one can have any.
        for index, body in enumerate(bodies):
            if (0xC4 in body or 0xC5 in body or 0xC6 in body) and (
                _from_json(texts[index]) != values[index]
            ):
                texts[index] = _json.encode(_like_json(values[index], binary=_as_hex))
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError):
        return (
            one_by_one(lambda b: _as_searched([b], room)[0], bodies, room) if bodies[1:] else [None]
        )
    return texts


def _as_hex(binary: bytes) -> str:
    if RECOGNISABLE.match(binary):
        raise ValueError("It must be decoded in its turn")
    return binary.hex(" ")


def _is_within_limits(body: bytes) -> bool:
    """An empty array takes one byte, and over a hundred once read. This may count too many."""
    containers = len(body) - len(body.translate(None, _CONTAINERS))
    return len(body) <= PARSE_BYTES and containers <= _MAX_CONTAINERS


def _like_json(value: Any, depth: int = 0, binary: Callable[[bytes], Any] = bytes) -> Any:
    """The same value with only JSON's containers and keys, and no deeper than masks can walk."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        members = zip(_names(value), value.values(), strict=True)
        return {name: _like_json(each, depth + 1, binary) for name, each in members}
    if isinstance(value, list):
        return [_like_json(each, depth + 1, binary) for each in value]
    if isinstance(value, bytes):
        return _text_in(value) or binary(value)
    return binary(bytes(value.data)) if isinstance(value, msgpack.Ext) else value


def _text_in(binary: bytes) -> str | None:
    """Some writers, and all of Python 2's, give text the type that is meant for bytes."""
    try:
        return None if has_controls(binary) else binary.decode()
    except UnicodeDecodeError:
        return None


def _names(keys: Iterable[Any]) -> Iterator[str]:
    """Keys as text. Those that would read alike, as 1 and "1" do, are told apart."""
    seen: set[str] = set()
    for key in keys:
        name = to_text(key) if isinstance(key, bytes) else str(key)
        while name in seen:
            name += f" ({len(seen)})"
        seen.add(name)
        yield name


def _encode(value: Any, original: bytes, hints: Hints) -> bytes:
    try:
        return msgpack.encode(_in_place_of(value, original))
    except (OverflowError, ValueError) as error:
        detail = f"A value does not fit its type in MessagePack: {error}."
        raise BadRequest("not-editable", detail) from None


def _in_place_of(value: Any, raw: bytes | Raw | None) -> Any:
    """What to write: the old bytes for all that is unchanged, and the old type where it fits."""
    old = None if raw is None else msgpack.decode(raw)
    if raw is not None and is_same(value, _like_json(old)):
        return Raw(bytes(raw))
    if isinstance(value, dict):
        members = _members(raw) if raw is not None and isinstance(old, dict) else {}
        keys = dict(zip(_names(members), members, strict=True))
        has_numbers_as_keys = bool(members) and all(type(key) is int for key in members)
        for name in value.keys() - keys.keys():
            keys[name] = int(name) if has_numbers_as_keys and name.isdecimal() else name
        return {keys[name]: _in_place_of(value[name], members.get(keys[name])) for name in value}
    if isinstance(value, list):
        if raw is None or not isinstance(old, list):
            return [_in_place_of(each, None) for each in value]
        elements, places = _elements(raw), paired(value, _like_json(old))
        sources = (None if place is None else elements[place] for place in places)
        return list(map(_in_place_of, value, sources))
    if isinstance(value, (Raw, float)) or (type(value) is int and isinstance(old, float)):
        number = float(bytes(value) if isinstance(value, Raw) else value)
        is_short = raw is not None and bytes(raw).startswith(_FLOAT_32)
        return Raw(_FLOAT_32 + struct.pack(">f", number)) if is_short else number
    if isinstance(value, str) and isinstance(old, datetime):
        return msgspec.convert(value, datetime)
    if isinstance(value, str) and isinstance(old, bytes) and _text_in(old):
        return value.encode()
    if isinstance(value, (str, bytes)) and isinstance(old, (bytes, msgpack.Ext)):
        data = bytes.fromhex(value) if isinstance(value, str) else value
        return msgpack.Ext(old.code, data) if isinstance(old, msgpack.Ext) else data
    return value


MSGPACK = Decoder(
    "msgpack",
    _decode,
    first_bytes=_CONTAINERS,
    encode=_encode,
    has_legible_names=True,
    as_searched=_as_searched,
)
