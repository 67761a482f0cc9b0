"""Turn a body, or the fields of a stream entry, into a value, within bounds of size and depth."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from msgspec.structs import replace

from dashboard.messages.decoders import DECODERS, base64
from dashboard.messages.decoders.base import (
    BINARY,
    MAX_DEPTH,
    MAX_NESTED,
    Decoded,
    Decoder,
    Formats,
    Hints,
    NestedDict,
    NestedList,
    Opaque,
    Part,
    Path,
    Payload,
    Undecodable,
)
from dashboard.messages.decoders.json import JSON, STRING, is_deeper_than
from dashboard.messages.decoders.signatures import (
    BASE64_RUN,
    BYTE_CLASSES,
    MAY_BE_NESTED,
    QUOTED_BASE64,
    QUOTED_STRUCTURE,
    RECOGNISABLE,
)
from dashboard.messages.decoders.text import TEXT, UNREAD_TEXT
from dashboard.messages.labels import LABEL_FIELDS, hints_for
from dashboard.messages.paths import with_values
from dashboard.model.message import Message
from dashboard.model.names import to_text

MAX_WRAPPINGS = 8  # of compressions, encodings, strings and envelopes around one value
_TOO_MANY_LAYERS = f"Undecodable: There are more than {MAX_WRAPPINGS} layers of wrapping."
_TOO_DEEP = f"Undecodable: A value is nested more than {MAX_DEPTH} levels deep."
_TOO_MANY_VALUES = f"Only the first {MAX_NESTED:,} nested values were decoded."
_NO_FORMATS = Formats()
_STREAM_FIELDS = Decoder("fields", roots=dict.values)
_PLAIN = ((TEXT,), (JSON,))
ENVELOPES = [(each.envelope_key, each.open_envelope) for each in DECODERS if each.open_envelope]


def decode_message(message: Message, formats: Formats = _NO_FORMATS) -> Decoded:
    if not message.fields:
        return decode(message.body, hints_for(message, formats))
    said = {}
    for raw_name, raw in message.fields:
        if raw_name in LABEL_FIELDS:
            said[to_text(raw_name)] = to_text(raw)
    hints = hints_for(replace(message, headers=said) if said else message, formats)
    fields: dict[str, Any] = {}
    parts: dict[Path, Part] = {}
    note = None
    for raw_name, raw in message.fields:
        name = to_text(raw_name)
        while name in fields:  # Redis lets an entry repeat a name
            name += " (again)" if len(name) < 200 else f" ({len(fields)})"
        decoded = decode(raw, hints)
        fields[name] = decoded.value
        note = note or decoded.note
        if decoded.parts or decoded.layers not in _PLAIN:
            parts[(name,)] = Part(raw, decoded, hints)
    return Decoded((_STREAM_FIELDS,), fields, note, parts)


def decode(body: bytes, hints: Hints | None = None) -> Decoded:
    hints, refusal = hints or Hints(), None
    for attempt in _by_first_byte(hints.named)[body[0] if body else 0]:
        try:
            if (found := attempt(body, hints)) and (decoded := _completed(found, body, hints)):
                break
        except Undecodable as error:
            refusal = refusal or error
    else:
        decoded = Decoded((BINARY,), body)
    if refusal and not decoded.note:
        if decoded.layers == (BINARY,):
            return Decoded((BINARY,), body, f"Undecodable: {refusal.reason}")
        if decoded.layers == (TEXT,) and refusal.is_certain:
            return Decoded((UNREAD_TEXT,), decoded.value, f"Undecodable: {refusal.reason}")
    return decoded


@cache
def _by_first_byte(named: frozenset[str]) -> list[list[Callable[[bytes, Hints], Decoded | None]]]:
    tried = [each for each in DECODERS if not each.only_if_named or each.name in named]
    return [[e.decode for e in tried if e.decode and byte in e.first_bytes] for byte in range(256)]


def _completed(decoded: Decoded, body: bytes, hints: Hints) -> Decoded | None:
    """With all that lies within it decoded too. None if that shows a guess to have been wrong."""
    last = decoded.layers[-1]
    if last.wraps and isinstance(decoded.value, bytes):
        return _unwrapped(decoded, body, hints)
    if last is JSON:
        decoded = _opened(decoded, hints)
        if not decoded.payload and not may_hold_nested(body):
            return decoded
    if decoded.payload:
        return _with_payload(decoded, decoded.payload, hints)
    return _with_nested(decoded, hints) if isinstance(decoded.value, (dict, list)) else decoded


def within(hints: Hints, *layers: Decoder) -> Hints:
    """For the bytes inside these layers. A compression that a header names is undone only once."""
    named = hints.named
    if named:
        named -= {each.name for each in layers if not each.gives_text}
        if any(each.compression for each in layers):
            named &= {"charset"}
    return replace(hints, named=named, outer=hints.outer + layers)


def _unwrapped(outer: Decoded, body: bytes, hints: Hints) -> Decoded | None:
    is_proved_by = outer.layers[-1].is_proved_by
    if len(hints.outer) >= MAX_WRAPPINGS:
        return None if is_proved_by else Decoded((BINARY,), Opaque(body), _TOO_MANY_LAYERS)
    inner = decode(outer.value, within(hints, *outer.layers))
    if inner.unwrapped is None:
        inner = replace(inner, unwrapped=outer.value)
    if is_proved_by and not is_proved_by(inner, hints):
        return None
    value = _as_nested(inner.value) if is_proved_by else inner.value
    return replace(inner, layers=outer.layers + inner.layers, value=value)


def _opened(parsed: Decoded, hints: Hints) -> Decoded:
    value = parsed.value
    if type(value) is dict and len(hints.outer) < MAX_WRAPPINGS:
        for key, envelope in ENVELOPES:
            if key in value:
                opened = envelope(value, lambda raw: decode(raw, within(hints, JSON)))
                if opened:
                    return opened
    return parsed


def _with_payload(envelope: Decoded, payload: Payload, outer: Hints) -> Decoded:
    source = envelope.value[payload.key]
    layer = STRING if isinstance(source, str) else envelope.layers[-1]
    hints = hints_for(payload.labels, outer.formats)
    hints = replace(hints, outer=(*outer.outer, layer), budget=outer.budget)
    inner = _decode_payload(source, payload.is_base64, hints)
    parts: dict[Path, Part] = {(payload.key,): Part(source, inner, hints)}
    value = envelope.value | {payload.key: inner.value}
    return Decoded(envelope.layers, value, inner.note, parts, payload)


def _decode_payload(source: str | bytes, is_base64: bool, hints: Hints) -> Decoded:
    raw = source.encode() if isinstance(source, str) else source
    if len(hints.outer) > MAX_WRAPPINGS:
        return Decoded((BINARY,), Opaque(raw), _TOO_MANY_LAYERS)
    if not is_base64:
        inner = decode(raw, hints)
        return replace(inner, value=_as_nested(inner.value)) if hints.is_utf_8 else inner
    try:
        declared = base64.decode_declared(raw, hints)
    except Undecodable as error:
        return Decoded((UNREAD_TEXT,), source, f"Undecodable: {error.reason}")
    return _unwrapped(declared, raw, hints) or declared


def _with_nested(decoded: Decoded, outer: Hints) -> Decoded:
    """With the strings and binary values that hold more JSON, or the like, decoded in turn."""
    bare = hints_for(Message(), replace(outer.formats, protobuf=None))
    bare = replace(bare, outer=outer.outer, budget=outer.budget)
    for_text, for_bytes = within(bare, STRING), within(bare, BINARY)
    parts, note = {}, decoded.note
    for path, source in _candidates(decoded.value):
        if len(outer.outer) >= MAX_WRAPPINGS:
            note = note or _TOO_MANY_LAYERS
            break
        if outer.budget.nested_values <= 0:
            note = note or _TOO_MANY_VALUES
            break
        outer.budget.nested_values -= 1
        hints = for_text if isinstance(source, str) else for_bytes
        inner = decode(
            source.encode(errors="replace") if isinstance(source, str) else source, hints
        )
        if isinstance(inner.value, (dict, list)):
            if is_deeper_than(MAX_DEPTH - len(path), inner.value):
                note = note or _TOO_DEEP
            else:
                parts[path] = Part(source, replace(inner, value=_as_nested(inner.value)), hints)
        elif len(inner.layers) > 1 and not inner.note and not inner.layers[0].gives_text:
            parts[path] = Part(source, inner, hints)
        if path in parts or not inner.layers[-1].encode:  # text that is not quite JSON is just text
            note = note or inner.note
    value = with_values(decoded.value, {path: part.decoded.value for path, part in parts.items()})
    return replace(decoded, value=value, note=note, parts=parts)


def _candidates(value: Any, path: Path = ()) -> Iterator[tuple[Path, str | bytes]]:
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(each, str):
            if len(each) > 2 and may_be_nested(each):
                yield (*path, key), each
        elif isinstance(each, (dict, list)):
            if each:
                yield from _candidates(each, (*path, key))
        elif isinstance(each, bytes) and RECOGNISABLE.match(each):
            yield (*path, key), each


def may_be_nested(text: str) -> bool:
    if not MAY_BE_NESTED.match(text):
        return False
    is_plain = text[0] in '{["' or text[1] == ":"
    return is_plain or base64.holds_readable(text[:64].encode(errors="replace"))


def may_hold_nested(json: bytes) -> bool:
    """The same for any of its strings, so that most bodies need not be walked."""
    if QUOTED_STRUCTURE.search(json):
        return True
    heads = QUOTED_BASE64.findall(json) if BASE64_RUN.search(json.translate(BYTE_CLASSES)) else ()
    return any(ord("\\") in each or base64.holds_readable(each) for each in heads)


def _as_nested(value: Any) -> Any:
    if type(value) is dict:
        return NestedDict(value)
    return NestedList(value) if type(value) is list else value
