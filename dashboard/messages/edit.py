"""Change a message on its way back. What was masked keeps its real value."""

import difflib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.messages.decode import json_decoder
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.view import View, as_text, show
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from dashboard.model.names import to_bytes

_raw_object = msgspec.json.Decoder(dict[str, msgspec.Raw])


def edit(message: Message, typed: str, masks: Masks) -> Message:
    """`typed` is the shown text, changed."""
    if not show(message, masks).editable:
        raise BadRequest("not-editable", "Only whole JSON, text and stream fields can be edited.")
    view = View(message, masks)
    if view.decoded.format == "text":
        if "\r\n" in view.value and "\r" not in typed:  # a browser's text box drops them
            typed = typed.replace("\n", "\r\n")
        return replace(message, body=refuse_mask(typed).encode())
    try:
        value = _unmask(json_decoder.decode(typed), view.value, view.decoded.value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest("bad-json", f"The edited text is not JSON: {error}.") from None
    if view.decoded.format == "json":
        return replace(message, body=msgspec.json.encode(value))
    if not isinstance(value, dict) or not value:
        raise BadRequest("bad-fields", "A stream entry is a JSON object with at least one field.")
    before = dict(zip(view.decoded.value, message.fields, strict=True))
    fields = tuple(
        before[name]
        if name in before and each is view.decoded.value[name]
        else (to_bytes(name), as_text(each).encode())
        for name, each in value.items()
    )
    return replace(message, fields=fields)


def refuse_mask(text: str) -> str:
    if MASK in text:
        raise BadRequest(
            "masked-value",
            f"The mask {MASK} would be published in place of a real value. "
            "Leave a masked field where and as it is, or type a whole new value.",
        )
    return text


def _unmask(edited: Any, shown: Any, real: Any) -> Any:
    if as_text([edited]) == as_text([shown]):
        return real
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {
            key: _unmask(each, shown[key], real[key]) if key in shown else _typed(each)
            for key, each in edited.items()
        }
    if isinstance(edited, list) and isinstance(shown, list) and len(edited) == len(shown):
        # Elements pair up by position only if they cannot have traded places.
        moved = [a for a, b in zip(edited, shown, strict=True) if a != b and MASK in as_text(a)]
        if len(moved) <= 1 and not any(each in shown for each in moved):
            return [_unmask(*each) for each in zip(edited, shown, real, strict=True)]
    return _typed(edited)


def _typed(value: Any) -> Any:
    refuse_mask(as_text(value))
    return value


def difference(before: Message, after: Message, masks: Masks) -> list[str]:
    """Lines of a unified diff between the masked texts."""
    old, new = (show(each, masks).text.split("\n") for each in (before, after))
    return list(difflib.unified_diff(old, new, lineterm=""))[2:]


def reset_fields(message: Message, values: Mapping[str, Any]) -> Message | None:
    """Set fields of a JSON body, keeping every other value's bytes. None if one is missing."""
    body = message.body
    try:
        for path, value in values.items():
            body = _with_value(body, path, msgspec.json.encode(value))
    except (msgspec.DecodeError, KeyError, RecursionError, UnicodeDecodeError):
        return None
    return replace(message, body=body)


def _with_value(body: bytes, path: str, value: bytes) -> bytes:
    members = _raw_object.decode(body)
    if path not in members:
        path, _, rest = path.partition(".")
        value = _with_value(bytes(members[path]), rest, value)
    return msgspec.json.encode(members | {path: msgspec.Raw(value)})
