"""Protobuf: by name where the settings give a queue's message type, and otherwise by number."""

from dashboard.messages.decoders.base import BINARY, Decoded, Decoder, Hints, Opaque, Undecodable
from dashboard.messages.decoders.objects.graph import (
    MAX_VALUES,
    Unreadable,
    like_json,
    reading,
    text_or_bytes,
)
from dashboard.messages.decoders.objects.names import secret_names
from dashboard.messages.decoders.objects.protobuf_wire import ByNumber, without_prefix
from dashboard.messages.decoders.text import has_controls
from dashboard.model.settings import ProtobufSettings

_WHAT = "Protobuf message"
_NAMES_A_SECRET = "It looks like Protobuf, but without descriptors its secret cannot be told apart."
_NO_NAMES = (
    "Its fields have no names, so what could be a secret is masked, and is not searched. "
    "To see it, give this queue's descriptors in the `protobuf` setting."
)
_UNKNOWN_FIELDS = "What the descriptors do not describe is withheld."


def _decode(body: bytes, hints: Hints) -> Decoded | None:
    if hints.formats.protobuf:
        return _by_name(body, hints, hints.formats.protobuf) if body else None
    is_declared = "proto" in str(hints.message.properties.get("content_type", ""))
    if not is_declared and (body[:1] >= b"\x80" or _is_text(body)):
        return None
    try:
        with reading(_WHAT, body):
            reader = ByNumber(without_prefix(body), secret_names(hints))
            if not body or not (root := reader.read() if is_declared else reader.guess()):
                return None
            if reader.names_a_secret:
                return Decoded((BINARY,), body, _NAMES_A_SECRET)
            note = _NO_NAMES if reader.has_possible_secret else None
            return Decoded((PROTOBUF,), like_json(root, len(body), hints), note)
    except Undecodable as error:
        return _withheld(body, error) if is_declared or body.startswith(b"\n") else None


def _withheld(body: bytes, error: Undecodable) -> Decoded | None:
    """In hex, it would show the very values that are masked when it can be read."""
    note = f"Undecodable: {error.reason}"
    return None if _is_text(body) else Decoded((BINARY,), Opaque(body), note)


def _is_text(body: bytes) -> bool:
    return not has_controls(body) and (body.isascii() or isinstance(text_or_bytes(body), str))


def _by_name(body: bytes, hints: Hints, settings: ProtobufSettings) -> Decoded | None:
    from google.protobuf.message import DecodeError

    from dashboard.messages.decoders.objects.protobuf_types import ByName

    data, names = without_prefix(body), secret_names(hints)
    try:
        with reading(_WHAT, body):
            if len(data) > 2 * MAX_VALUES:  # the library would build them all before we counted
                ByNumber(data, names).read()
            reader = ByName(settings.descriptors, names)
            try:
                root = reader.read(settings.message, data)
            except DecodeError:
                raise Unreadable(f"is damaged, or is not a {settings.message}") from None
            if reader.has_unknown_fields and _is_text(body):
                return None  # such as another field of the same stream entry
            note = _UNKNOWN_FIELDS if reader.has_unknown_fields else None
            return Decoded((PROTOBUF,), like_json(root, len(body), hints), note)
    except Undecodable as error:
        return _withheld(body, error)


PROTOBUF = Decoder(
    "protobuf",
    _decode,
    first_bytes=bytes(range(256)).translate(None, b"{["),
)
