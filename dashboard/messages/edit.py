"""Change a message on its way back. What was masked keeps its real value."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from dashboard.messages.decode import decode, decode_message
from dashboard.messages.decoders import DECODERS, base64
from dashboard.messages.decoders.base import MAX_DEPTH, Formats, Hints, Part
from dashboard.messages.decoders.json import JSON, is_deeper_than, parse_json
from dashboard.messages.encode import (
    ONE_CHANGE_AT_A_TIME,
    encode,
    is_plain,
    refusal,
    without_masked_base64,
)
from dashboard.messages.labels import hints_for
from dashboard.messages.mask import MASK
from dashboard.messages.pairing import are_in_place, paired
from dashboard.messages.paths import exact_path, with_values
from dashboard.messages.show import SHOWN_CHARACTERS, indented, show
from dashboard.messages.view import View, ViewRules, as_text
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from dashboard.model.names import to_bytes

_Value = TypeVar("_Value")
_NO_FORMATS = Formats()
_raw_object = msgspec.json.Decoder(dict[str, msgspec.Raw])


def edit(message: Message, typed: str, rules: ViewRules) -> Message:
    """`typed` is the masked text that was shown, as the user has changed it."""
    if not show(message, rules).editable:
        detail = "Only whole JSON, MessagePack, text and stream fields can be edited."
        raise BadRequest("not-editable", detail)
    view = View(message, rules)
    view.decoded = without_masked_base64(view.decoded, view.value)
    whole = Part(message.body, view.decoded, hints_for(message, rules.formats))
    if isinstance(view.decoded.value, str):
        if "\r\n" in view.value and "\r" not in typed:  # a browser's text box drops them
            typed = typed.replace("\n", "\r\n")
        return replace(message, body=encode(refuse_mask(typed), whole))
    try:
        edited = parse_json(typed)
        if is_deeper_than(2 * MAX_DEPTH, [edited]):
            raise RecursionError("it is nested too deeply")
        value = _unmask(edited, view.value, view.decoded.value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest("bad-json", f"The edited text is not JSON: {error}.") from None
    if not message.fields:
        if isinstance(value, str) and view.decoded.layers[-1] is JSON:
            value = msgspec.Raw(msgspec.json.encode(value))  # it stays JSON, so keeps its quotes
        return _with_body(message, encode(value, whole), rules.formats)
    if not isinstance(value, dict) or not value:
        raise BadRequest("bad-fields", "A stream entry is a JSON object with at least one field.")
    return replace(message, fields=tuple(_fields(value, view, whole.hints)))


def _with_body(message: Message, body: bytes, formats: Formats) -> Message:
    """Headers that repeat the body are renewed, also where they are in its envelope."""
    edited = replace(message, body=body)
    renewed: dict[str, str] = {}
    for renew in filter(None, (each.renewed_headers for each in DECODERS)):
        renewed |= renew(message, edited, lambda each: decode_message(each, formats))
    if renewed and renewed.keys() <= message.headers.keys():
        return replace(edited, headers=message.headers | renewed)
    for name, text in renewed.items():
        body = _with_value(body, f"headers.{name}", msgspec.json.encode(text))
    return replace(edited, body=body)


def _fields(edited: dict[str, Any], view: View, hints: Hints) -> Iterator[tuple[bytes, bytes]]:
    real, parts = view.decoded.value, view.decoded.parts
    before = dict(zip(real, view.message.fields, strict=True))
    shown_names = dict(zip(real, view.value, strict=True))
    if edited.keys() - real.keys():  # a field that is missing beside a new name may be renamed
        for name in real.keys() - edited.keys():
            if (part := parts.get((name,))) and not is_plain(part.decoded):
                raise refusal(f"The field {shown_names[name]}", part)
    for name, each in edited.items():
        raw_name, raw = before.get(name) or (to_bytes(name), b"")
        if name not in real or each is not real[name]:
            part = parts.get((name,)) or Part(raw, decode(raw, hints), hints)
            if (
                part.decoded.layers[0] is base64.UNDECLARED
                and view.value[shown_names[name]] == MASK
            ):
                part = Part(b"", decode(b"", hints), hints)  # it was not shown to be base64
            raw = encode(each, part, f"The field {shown_names.get(name)}")
        yield raw_name, raw


def refuse_mask(value: _Value) -> _Value:
    if MASK in as_text(value):
        raise BadRequest(
            "masked-value",
            f"The mask {MASK} would be published in place of a real value. "
            "Leave a masked field where and as it is, or type a whole new value.",
        )
    return value


def _unmask(edited: Any, shown: Any, real: Any) -> Any:
    """The edited value, with the real value back wherever the shown one was left alone."""
    if as_text([edited]) == as_text([shown]):
        return real
    if isinstance(edited, dict) and isinstance(shown, dict):
        keys = dict(zip(shown, real, strict=True))  # a key may be masked too
        if edited.keys() - keys:
            _refuse_binary([real[keys[key]] for key in keys - edited.keys()])
        return dict(
            (keys[key], _unmask(each, shown[key], real[keys[key]]))
            if key in shown
            else (refuse_mask(key), refuse_mask(each))
            for key, each in edited.items()
        )
    if isinstance(edited, list) and isinstance(shown, list) and MASK not in as_text(edited):
        places = paired(edited, shown, key=lambda each: as_text([each]))
        if None in places:
            _refuse_binary([real[at] for at in set(range(len(real))).difference(places)])
        pairs = zip(edited, places, strict=True)
        return [each if at is None else _unmask(each, shown[at], real[at]) for each, at in pairs]
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        # Elements pair up by position only if they cannot have traded places.
        moved = [a for a, b in zip(edited, shown, strict=True) if a != b and MASK in as_text(a)]
        is_any_copied = any(each in shown for each in moved)
        if not is_any_copied and (len(moved) <= 1 or are_in_place(edited, shown)):
            return [_unmask(*each) for each in zip(edited, shown, real, strict=True)]
    return refuse_mask(edited)


def _refuse_binary(gone: Any) -> None:
    """What went may be what came, moved or renamed, and would be written as the text it shows."""
    if isinstance(gone, (bytes, datetime)):
        raise BadRequest("not-editable", ONE_CHANGE_AT_A_TIME)
    if isinstance(gone, (dict, list)):
        for each in gone.values() if isinstance(gone, dict) else gone:
            _refuse_binary(each)


def difference(before: Message, after: Message, rules: ViewRules) -> list[str]:
    """Lines of a unified diff between the masked texts."""
    old, new = View(before, rules), View(after, rules)
    kept = _still_masked(new.value, new.decoded.value, old.value, old.decoded.value)
    lines = (indented(each)[:SHOWN_CHARACTERS].split("\n") for each in (old.value, kept))
    return list(difflib.unified_diff(next(lines), next(lines), lineterm=""))[2:]


def _still_masked(shown: Any, real: Any, shown_before: Any, real_before: Any) -> Any:
    """A value that was masked for the name beside it stays so when only that name changes."""
    if real == real_before:
        return shown_before if MASK in as_text(shown_before) else shown
    if isinstance(shown, dict) and isinstance(shown_before, dict):
        before = dict(zip(real_before, shown_before.values(), strict=True))
        return {
            name: _still_masked(each, real[key], before[key], real_before[key])
            if key in before
            else each
            for (name, each), key in zip(shown.items(), real, strict=True)
        }
    if isinstance(shown, list) and isinstance(shown_before, list):
        kept = map(_still_masked, shown, real, shown_before, real_before)
        return [*kept, *shown[len(shown_before) :]]
    was_masked_as_text = isinstance(real_before, (dict, list)) and isinstance(shown_before, str)
    return MASK if was_masked_as_text and isinstance(shown, (dict, list)) else shown


def reset_fields(
    message: Message, values: Mapping[str, Any], formats: Formats = _NO_FORMATS
) -> Message | None:
    """Set fields of a JSON or MessagePack body. None if one is missing, or cannot be written."""
    hints = hints_for(message, formats)
    if not hints.named:
        with suppress(msgspec.DecodeError, KeyError, RecursionError, UnicodeDecodeError):
            body = message.body  # plain JSON keeps the bytes of every other value
            for path, value in values.items():
                body = _with_value(body, path, msgspec.json.encode(value))
            return replace(message, body=body)
    decoded = decode(message.body, hints)
    paths = [exact_path(decoded.value, path) for path in values]
    changes = {path: value for path, value in zip(paths, values.values(), strict=True) if path}
    if len(changes) < len(values):
        return None
    try:
        body = encode(with_values(decoded.value, changes), Part(message.body, decoded, hints))
    except BadRequest:
        return None
    return _with_body(message, body, formats)


def _with_value(body: bytes, path: str, value: bytes) -> bytes:
    members = _raw_object.decode(body)
    if path not in members:
        path, _, rest = path.partition(".")
        value = _with_value(bytes(members[path]), rest, value)
    return msgspec.json.encode(members | {path: msgspec.Raw(value)})
