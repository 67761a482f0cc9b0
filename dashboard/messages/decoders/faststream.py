"""FastStream's messages on Redis, where it puts headers and data in an envelope of its own.

The binary form is a signature, a version, the offsets of the headers and of the data, and then
the number of headers and each name and value after its length. Older versions wrote JSON.
"""

import re
import struct
from functools import partial
from typing import Any

import msgspec

from dashboard.messages.decoders.base import (
    Decoded,
    Decoder,
    Hints,
    Payload,
    Undecodable,
    one_by_one,
)
from dashboard.messages.decoders.text import encode_text
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message

_SIGNATURE = b"\x89BIN\r\n\x1a\n"
_START = struct.Struct(">8sHII")
_LONGEST = 0xFFFF
_MAY_NAME_AN_ENCODING = re.compile(rb"ncoding|ompression|charset|base64|proto")


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    return _with_payload(BINARY_FORM, _split(body)) if body.startswith(_SIGNATURE) else None


def _split(body: bytes) -> dict[str, Any]:
    _, version, headers_at, data_at = _START.unpack(body[: _START.size].ljust(_START.size, b"\0"))
    if not _START.size <= headers_at <= data_at - 2 <= len(body) - 2:
        raise Undecodable("The FastStream message is damaged or breaks off.")
    if version != 1:
        raise Undecodable(f"Version {version} of FastStream's format is not known.")
    return {"data": body[data_at:], "headers": _headers(body[headers_at:data_at])}


def _as_searched(body: bytes) -> bytes | None:
    """Its data and then its headers, unless it takes more to read the data than its bytes."""
    try:
        envelope = _split(body) if body.startswith(_SIGNATURE) else None
    except Undecodable:
        return None
    if not envelope or isinstance(envelope["headers"], bytes) or envelope["data"][:1] in b'"s':
        return None
    headers = msgspec.json.encode(envelope["headers"])
    return (
        None
        if _MAY_NAME_AN_ENCODING.search(headers)
        else b'%b", data, headers: %b' % (envelope["data"], headers)
    )


def _headers(block: bytes) -> dict[str, str] | bytes:
    """The bytes as they are, if they do not add up: FastStream miscounts text that is not ASCII."""
    texts, place = [], 2
    for _ in range(2 * int.from_bytes(block[:2])):
        start, place = place + 2, place + 2 + int.from_bytes(block[place : place + 2])
        if place > len(block):
            return block
        texts.append(block[start:place].decode(errors="replace"))
    return dict(zip(texts[::2], texts[1::2], strict=True)) if place == len(block) else block


def _encode(value: Any, original: bytes, hints: Hints) -> bytes:
    _, version, headers_at, data_at = _START.unpack_from(original)
    block = original[headers_at:data_at]
    match value:
        case {"data": bytes(data), "headers": headers} if len(value) == 2:
            if headers != _headers(block):
                block = _header_block(headers)
            return (
                _START.pack(_SIGNATURE, version, _START.size, _START.size + len(block))
                + block
                + data
            )
    raise BadRequest("not-editable", "A FastStream message has `data` and `headers`, and no more.")


def _header_block(headers: Any) -> bytes:
    if isinstance(headers, dict) and all(isinstance(each, str) for each in headers.values()):
        texts = [text.encode() for pair in headers.items() for text in pair]
        if max(map(len, (headers, *texts))) <= _LONGEST:
            counted = (len(text).to_bytes(2) + text for text in texts)
            return len(headers).to_bytes(2) + b"".join(counted)
    raise BadRequest("not-editable", "Each of FastStream's headers is text, of up to 64 kB.")


def _open(value: Any, _: object) -> Decoded | None:
    match value:
        case {"data": str(), "headers": {"correlation_id": _}} if len(value) == 2:
            return _with_payload(JSON_FORM, value)
    return None


def _with_payload(form: Decoder, value: dict[str, Any]) -> Decoded:
    headers = value["headers"] if isinstance(value["headers"], dict) else {}
    labels = Message(headers=headers, properties={"content_type": headers.get("content-type")})
    return Decoded((form,), value, payload=Payload("data", labels))


def _roots(envelope: dict[str, Any]) -> tuple[Any, ...]:
    return envelope.get("data"), envelope.get("headers")


BINARY_FORM = Decoder(
    "faststream",
    _decode,
    first_bytes=b"\x89",
    encode=_encode,
    roots=_roots,
    as_searched=partial(one_by_one, _as_searched),
)
JSON_FORM = Decoder(
    "faststream", open_envelope=_open, envelope_key="headers", encode=encode_text, roots=_roots
)
