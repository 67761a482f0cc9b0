"""A message's properties as they are on the wire.

pika changes header types when it decodes and encodes again, and rejects for good a message whose
headers it cannot decode. So we keep the bytes, and only ever rename, add or remove a header.
"""

import struct
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

import pika
from pika import data, exceptions, spec

from dashboard.messages.fingerprint import fingerprint as fingerprint_of

_Headers = list[tuple[bytes, bytes]]  # each one's name and encoded value
_TYPE, _ENCODING, _HEADERS = 0x8000, 0x4000, 0x2000
_FIXED_SIZES = {
    tag: size
    for size, tags in ((0, b"V"), (1, b"tbB"), (2, b"Uus"), (4, b"Iif"), (5, b"D"), (8, b"LldT"))
    for tag in tags
}
# CC and BCC route copies. An old x-death makes the broker drop the message as a cycle.
_RENAMED = {b"CC": b"x-queuedeck-cc", b"BCC": b"x-queuedeck-bcc", b"x-death": b"x-queuedeck-death"}
RENAMED_NOTE = "x-death and CC headers would change the route, so they travel as x-queuedeck-…."
_PER_DELIVERY = (b"x-delivery-count", b"x-acquired-count")  # a quorum queue adds these
_DELIVERY_MODE, _PRIORITY, _USER_ID = 0x1000, 0x0800, 0x0010
_CORRELATION_ID, _REPLY_TO, _EXPIRATION, _MESSAGE_ID = 0x0400, 0x0200, 0x0100, 0x0080
_BROKER_HEADERS = (b"x-death", b"x-first-death-", b"x-last-death-", *_PER_DELIVERY)
_READABLE = frozenset((str, bool, int, type(None)))
_MAX_CACHED = 1000  # bytes of one header
_MAX_BYTES = 131_000  # properties must fit in one frame


class WireProperties(spec.BasicProperties):
    def __init__(self, wire: bytes = b"") -> None:
        self.wire = wire

    def decode(self, encoded: bytes, offset: int = 0) -> "WireProperties":
        self.wire = bytes(encoded[offset:])
        return self

    def encode(self) -> list[bytes]:
        return [self.wire]

    def __getattr__(self, name: str) -> Any:
        """pika's registry is shared by the whole process, so others still get what they expect."""
        if name not in _PLAIN:
            raise AttributeError(name)
        return getattr(spec.BasicProperties().decode(self.wire), name)


_PLAIN = vars(spec.BasicProperties())
spec.props[spec.BasicProperties.INDEX] = WireProperties


def _split(wire: bytes) -> tuple[int, bytes, _Headers, bytes]:
    """Flags, what precedes the headers, the headers, and the rest."""
    flags, at = int.from_bytes(wire[:2]), 2
    for flag in (_TYPE, _ENCODING):
        at += 1 + wire[at] if flags & flag else 0
    before, headers = wire[2:at], []
    if flags & _HEADERS:
        end = at + 4 + int.from_bytes(wire[at : at + 4])
        at += 4
        while at < end:
            value = at + 1 + wire[at]
            size = _FIXED_SIZES.get(wire[value])
            size = 4 + int.from_bytes(wire[value + 1 : value + 5]) if size is None else size
            headers.append((wire[at + 1 : value], wire[value : value + 1 + size]))
            at = value + 1 + size
    return flags, before, headers, wire[at:]


def _join(flags: int, before: bytes, headers: _Headers, rest: bytes) -> bytes:
    table = b"".join([bytes([len(name)]) + name + value for name, value in headers])
    if not table:
        return (flags & ~_HEADERS).to_bytes(2) + before + rest
    return flags.to_bytes(2) + before + len(table).to_bytes(4) + table + rest


def _republished(headers: _Headers, drop_delivery_count: bool) -> _Headers:
    names = {name for name, _ in headers}
    left_out = {new for old, new in _RENAMED.items() if old in names}
    left_out.update(_PER_DELIVERY if drop_delivery_count else ())
    return [(_RENAMED.get(name, name), value) for name, value in headers if name not in left_out]


def for_republishing(wire: bytes, *, drop_delivery_count: bool) -> bytes:
    """The same properties, with the headers renamed that would change the message's route."""
    if not wire[0] & _HEADERS >> 8:
        return wire
    flags, before, headers, rest = _split(wire)
    changed = _republished(headers, drop_delivery_count)
    return wire if changed == headers else _join(flags, before, changed, rest)


def text_value(text: str) -> bytes:
    """As the value of a header."""
    return b"S" + len(raw := text.encode()).to_bytes(4) + raw


def with_headers(wire: bytes, added: dict[str, bytes], removed: tuple[str, ...]) -> bytes:
    """`added`: encoded values. `removed`: how the names to leave out begin. Raises `ValueError`."""
    flags, before, headers, rest = _split(wire)
    new = {name.encode(): value for name, value in added.items()}
    starts = tuple(each.encode() for each in removed)
    every = [*(each for each in headers if each[0] not in new), *new.items()]
    kept = [each for each in every if not each[0].startswith(starts)]
    changed = _join(flags | _HEADERS, before, kept, rest)
    return validated(changed) if added else changed


def ids(wire: bytes) -> tuple[bytes | None, bytes | None]:
    """The correlation id and the message id."""
    flags, _, _, rest = _split(wire)
    texts = _short_texts(flags, rest)
    return texts.get(_CORRELATION_ID) or None, texts.get(_MESSAGE_ID) or None


def fingerprint(wire: bytes, routing_key: object, body: bytes) -> str:
    """Tells messages apart by their content. Neither a look nor a rotation changes it."""
    flags, before, headers, rest = _split(wire)
    lasting = sorted(_republished(headers, drop_delivery_count=True))
    return fingerprint_of(_join(flags, before, lasting, rest) + ascii(routing_key).encode() + body)


def identity(wire: bytes, body: bytes) -> tuple[int, int]:
    """Two hashes that dead-lettering leaves alone: of body and ids, and of those and headers."""
    headers, alike = _split(wire)[2], hash((body, ids(wire)))
    # The broker may encode a header again with another type, or a table in another order.
    values = ((name, value[0] in b"AF" or value[1:]) for name, value in headers)
    return alike, hash(
        (alike, frozenset(v for v in values if not v[0].startswith(_BROKER_HEADERS)))
    )


def ttl_ms(wire: bytes) -> int | None:
    if not wire[0] & _EXPIRATION >> 8:
        return None
    flags, _, _, rest = _split(wire)
    given = _short_texts(flags, rest)[_EXPIRATION]
    return int(given) if given.isdigit() else None


def _short_texts(flags: int, rest: bytes) -> dict[int, bytes]:
    texts, at = {}, bool(flags & _DELIVERY_MODE) + bool(flags & _PRIORITY)
    for flag in (_CORRELATION_ID, _REPLY_TO, _EXPIRATION, _MESSAGE_ID):
        if flags & flag:
            texts[flag], at = rest[at + 1 : at + 1 + rest[at]], at + 1 + rest[at]
    return texts


def _without_headers(wire: bytes) -> bytes:
    flags, before, _, rest = _split(wire)
    return _join(flags, before, [], rest)


def user_id(wire: bytes) -> str | None:
    if not wire[1] & _USER_ID:
        return None
    return str(spec.BasicProperties().decode(_without_headers(wire)).user_id)


def user_id_as_header(wire: bytes) -> bytes:
    plain = spec.BasicProperties().decode(_without_headers(wire))
    user, plain.user_id = str(plain.user_id).encode(), None
    flags, before, _, rest = _split(b"".join(plain.encode()))
    header = (b"x-queuedeck-user-id", b"S" + len(user).to_bytes(4) + user)
    return _join(flags | _HEADERS, before, [*_split(wire)[2], header], rest)


def has_priority(wire: bytes) -> bool:
    return bool(wire[0] & _PRIORITY >> 8 and decode(wire)[1]["priority"])


def decode(wire: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """Headers and the other properties, for reading. Their values are shared: change none."""
    flags, before, encoded, rest = _split(wire)
    headers: dict[str, Any] = {}
    try:
        for name, value in encoded:
            text, shown = (_header if len(value) > _MAX_CACHED else _usual_header)(name, value)
            headers[text] = shown
    except (exceptions.AMQPError, ValueError, struct.error, ArithmeticError):
        headers = {"(headers)": "These cannot be shown. A move keeps them as they are."}
    return headers, dict(_properties(_join(flags, before, [], rest)))


def _header(name: bytes, value: bytes) -> tuple[str, Any]:
    return _readable(name), _readable(data.decode_value(value, 0)[0])


# The messages of one queue have most of their headers in common, and pika decodes slowly.
_usual_header = lru_cache(maxsize=1024)(_header)


@lru_cache(maxsize=64)
def _properties(bare: bytes) -> dict[str, Any]:
    plain = vars(spec.BasicProperties().decode(bare))
    return {name: _readable(value) for name, value in plain.items() if value is not None}


def encode(headers: dict[str, Any], properties: dict[str, Any]) -> bytes:
    given = {"delivery_mode": 2, **properties, "headers": headers or None}
    for name, value in given.items():
        try:
            pika.BasicProperties(**{name: value}).encode()
        except (exceptions.AMQPError, ValueError, TypeError, AssertionError, struct.error):
            raise ValueError(f"AMQP has no property {name[:40]} that takes this value.") from None
    return b"".join(pika.BasicProperties(**given).encode())


def validated(wire: bytes) -> bytes:
    if len(wire) > _MAX_BYTES:
        raise ValueError(f"Headers may take {_MAX_BYTES // 1000} KB at most.")
    try:
        bare, headers = _without_headers(wire), _split(wire)[2]
        is_canonical = b"".join(spec.BasicProperties().decode(bare).encode()) == bare
        if is_canonical and all(name and value for name, value in headers):
            return wire
    except (IndexError, OverflowError, struct.error):
        pass
    raise ValueError("`wire` is not AMQP properties.")


def _readable(value: Any) -> Any:
    if type(value) in _READABLE:
        return value
    if isinstance(value, dict):
        return {_readable(key): _readable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_readable, value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime | Decimal):
        return str(value)
    return int(value) if isinstance(value, int) else value
