"""Our own format: a message as one line of JSON."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from dashboard.messages.decode import decode_message
from dashboard.messages.decoders.base import Formats
from dashboard.messages.errors import encodable_error
from dashboard.messages.mask import MASK
from dashboard.messages.values import plain_values
from dashboard.messages.view import View, ViewRules, as_text
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message, Payloads, TaskTime
from dashboard.model.tasks import Error

MAX_FIELDS = 3000
CONTENT_KEYS = frozenset(("body", "fields"))
DELIVERY_KEYS = frozenset(("headers", "properties", "routing_key", "wire"))
_ESCAPED_MASK = json.dumps(MASK).strip('"')
_MASKED = (
    "it is from a masked export, which does not hold the original bytes. Use “Export unmasked”, "
    'or `"unmasked": true` in the API, and publish that file'
)
_PLAIN_LINE = b'{"id":%b,"masked":true,"body":%b}\n'
_PART_SECONDS, _UNMASKED_PART = 0.01, 1000
_NULL = msgspec.Raw(b"null")


class Binary(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes


Data = str | Binary


class Line(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str = ""
    masked: bool = False
    body: Data | None = None
    fields: list[tuple[Data, Data]] | dict[str, Data] | None = None
    routing_key: str = ""
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}
    wire: bytes = b""
    # What was known about it. These are for reading, and are not published.
    task: str | None = None
    task_id: str | None = None
    times: dict[TaskTime, float] = {}
    error: Error | None = None
    incomplete: str = ""  # alone on the last line of an export that lacks some messages


class ReadLine(Line, kw_only=True):
    """A line as people also write it, with any JSON in `body` or a field. That stays as written."""

    body: msgspec.Raw = _NULL  # type: ignore[assignment]
    fields: list[tuple[Data, Data]] | dict[str, msgspec.Raw] | None = None  # type: ignore[assignment]

    @property
    def has_json_body(self) -> bool:
        return _is_nested_json(self.body)

    def to_message(self, place: str) -> Message:
        """Raises `ValueError`."""
        if self.incomplete:
            raise ValueError("it marks an incomplete export. Remove it to publish the other lines")
        if self.masked or MASK in as_text(msgspec.structs.replace(self, error=None)):
            raise ValueError(_MASKED)
        if (self.body == _NULL) == (not self.fields):
            raise ValueError("it needs either `body` or `fields`")
        if self.body != _NULL and bytes(self.body)[:1] not in b'"{[':
            raise msgspec.ValidationError("`body` must be text, an object or an array")
        if isinstance(self.fields, dict):
            fields = tuple((name.encode(), _content(raw)) for name, raw in self.fields.items())
        else:
            fields = tuple((_bytes(name), _bytes(value)) for name, value in self.fields or ())
        return Message(
            id=place,
            body=b"" if fields else _content(self.body),
            fields=fields,
            routing_key=self.routing_key,
            headers=self.headers,
            properties=self.properties,
            wire=self.wire,
        )


KEYS = frozenset(Line.__struct_fields__)
decode_line = msgspec.json.Decoder(ReadLine).decode
_encode = msgspec.json.Encoder().encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_data = msgspec.json.Decoder(Data).decode


def to_line(message: Message, rules: ViewRules | None) -> bytes:
    """Without masks the line holds the exact bytes. With them it is for reading only."""
    if rules:
        return _masked_line(message, View(message, rules).value, rules)
    line = Line(id=message.id, routing_key=message.routing_key, times=message.times)
    line.headers, line.properties, line.wire = message.headers, message.properties, message.wire
    line.task, line.task_id = message.task, message.task_id
    line.error = message.error and encodable_error(message.error)
    if message.fields:
        line.fields = [(_data(name), _data(value)) for name, value in message.fields]
    else:
        line.body = _data(message.body)
    return _encode(line) + b"\n"


def to_lines(messages: Iterable[Message], rules: ViewRules | None) -> Iterator[list[bytes]]:
    """The same for many, a part at a time. The line of one that is gone is empty."""
    left = iter(messages)
    while not rules and (part := list(islice(left, _UNMASKED_PART))):
        yield [b"" if each.gone else to_line(each, None) for each in part]
    while rules and (decoded := _decode_for_a_while(left, rules.formats)):
        masked = rules.masks.apply_to_each([value for _, value in decoded])
        pairs = zip(decoded, masked, strict=True)
        yield [b"" if each.gone else _masked_line(each, value, rules) for (each, _), value in pairs]


def plain_lines(ids: Sequence[str], payloads: Payloads, rules: ViewRules) -> list[bytes | None]:
    """Masked, of messages that have nothing but these. None for each that is not plain."""
    if rules.formats.encoding or rules.formats.protobuf:
        return [None] * len(ids)
    bodies = rules.masks.apply_to_each(plain_values(payloads))
    return [
        None if body is None else _PLAIN_LINE % (_encode(id_), _encode(as_text(body)))
        for id_, body in zip(ids, bodies, strict=True)
    ]


def _decode_for_a_while(left: Iterator[Message], formats: Formats) -> list[tuple[Message, Any]]:
    """The time also bounds how much is held unpacked."""
    decoded, due = [], monotonic() + _PART_SECONDS
    for message in left:
        decoded.append((message, decode_message(message, formats).value))
        if monotonic() > due:
            break
    return decoded


def _masked_line(message: Message, masked: Any, rules: ViewRules) -> bytes:
    line = Line(id=message.id, masked=True, body=as_text(masked), times=message.times)
    has_labels = message.headers or message.properties or message.routing_key
    if has_labels or message.task or message.task_id or message.error:
        view = View(message, rules)
        line.headers, line.properties = view.headers, view.properties
        line.routing_key = view.routing_key
        line.task, line.task_id, line.error = message.task and view.task, view.task_id, view.error
    return _encode(line) + b"\n"


def incomplete_line(why: str) -> bytes:
    return _encode(Line(incomplete=why)) + b"\n"


def is_own(keys: Collection[str]) -> bool:
    """Whether an object with these keys is a line of ours."""
    is_end_mark = len(keys) == 1 and "incomplete" in keys
    return is_end_mark or (KEYS.issuperset(keys) and not CONTENT_KEYS.isdisjoint(keys))


def decode_known_keys(text: str) -> ReadLine:
    """Of any object, the keys that decide what is published."""
    members = _decode_members(text)
    kept = members.keys() & {*CONTENT_KEYS, *DELIVERY_KEYS, "masked", "incomplete"}
    return decode_line(msgspec.json.encode({key: members[key] for key in kept}))


def refuse_masked(text: str) -> None:
    if MASK in text or _ESCAPED_MASK in text:
        raise ValueError(_MASKED)


def fields_of(body: bytes) -> tuple[tuple[bytes, bytes], ...]:
    """A JSON object as a stream entry, with its numbers as written. Anything else has no fields."""
    try:
        members = _decode_members(body)
        fields = tuple((name.encode(), _field(bytes(raw))) for name, raw in members.items())
    except (ValueError, RecursionError):
        return ()
    if len(fields) > MAX_FIELDS:
        raise BadRequest("too-large", f"A stream entry may have {MAX_FIELDS:,} fields at most.")
    return fields


def with_line_number(message: Message, detail: str) -> str:
    """Why a broker cannot take a message, with its line if it came from a file."""
    return f"Line {message.id}: {detail} Nothing was published." if message.id else detail


def _field(raw: bytes) -> bytes:
    if raw.startswith(b'"'):
        return _bytes(_decode_data(raw))
    return msgspec.json.format(raw, indent=-1)


def _is_nested_json(raw: msgspec.Raw) -> bool:
    """An object or array, other than `{"base64": …}`."""
    first = bytes(raw)[:1]
    return first == b"[" or (first == b"{" and _decode_members(raw).keys() != {"base64"})


def _content(raw: msgspec.Raw) -> bytes:
    written = bytes(raw)
    if written[:1] in b'"{' and not _is_nested_json(raw):
        data = _decode_data(written)
        if isinstance(data, str) and MASK in data:
            raise ValueError(_MASKED)
        return _bytes(data)
    refuse_masked(written.decode())
    return written


def _data(raw: bytes) -> Data:
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return Binary(raw)
    return Binary(raw) if MASK in text else text


def _bytes(data: Data) -> bytes:
    return data.encode() if isinstance(data, str) else data.base64
