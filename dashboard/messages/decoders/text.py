"""UTF-8 text."""

import codecs
from typing import Any

import msgspec

from dashboard.messages.decoders.base import BINARY, Decoded, Decoder, Hints
from dashboard.model.errors import BadRequest

CONTROLS = bytes(range(0x20)).translate(None, b"\t\n\f\r\x1b")  # that text does not have
_CONTROL_TO_ZERO = bytes(byte not in CONTROLS for byte in range(256))


def has_controls(raw: bytes) -> bool:
    return 0 in raw[:4096].translate(_CONTROL_TO_ZERO)


def decode_text(body: bytes, hints: Hints) -> Decoded | None:
    try:
        text = body.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return None
    # Control characters betray binary data that happens to be UTF-8, such as Protobuf.
    return Decoded((BINARY,), body) if has_controls(body) else Decoded((TEXT,), text)


def encode_text(value: Any, original: bytes, hints: Hints) -> bytes:
    """A string as it is, and any other value as JSON. A byte order mark is kept."""
    raw = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
    if hints.charset and not hints.is_utf_8 and not raw.isascii():
        detail = f"This could not be read as {hints.charset}, so an edit can hold only ASCII."
        raise BadRequest("not-editable", detail)
    return codecs.BOM_UTF8 + raw if original.startswith(codecs.BOM_UTF8) else raw


TEXT = Decoder("text", decode_text, encode=encode_text)
UNREAD_TEXT = Decoder("text")  # damaged or incomplete data of another format, so not editable
