"""Change a message on its way back. What was masked keeps its real value."""

import codecs
import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.messages.decode import decode, json_decoder
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.view import SHOWN_CHARACTERS, View, as_text, laid_out, show
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from dashboard.model.names import to_bytes

_raw_object = msgspec.json.Decoder(dict[str, msgspec.Raw])
_OTHER_CHARSET = re.compile(
    r"(?:^|charset=\W?)((?:iso|latin|windows|cp|gb|big5|shift|euc|koi)[\w-]*)"
)


def edit(message: Message, typed: str, masks: Masks) -> Message:
    """`typed` is the shown text, changed."""
    if not show(message, masks).editable:
        raise BadRequest("not-editable", "Only whole JSON, text and stream fields can be edited.")
    view = View(message, masks)
    if view.decoded.format == "text":
        if "\r\n" in view.value and "\r" not in typed:  # a browser's text box drops them
            typed = typed.replace("\n", "\r\n")
        return replace(message, body=_like(message.body, refuse_mask(typed), message))
    try:
        value = _unmask(json_decoder.decode(typed), view.value, view.decoded.value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest("bad-json", f"The edited text is not JSON: {error}.") from None
    if view.decoded.format == "json":
        return replace(message, body=_like(message.body, as_text([value])[1:-1], message))
    if not isinstance(value, dict) or not value:
        raise BadRequest("bad-fields", "A stream entry is a JSON object with at least one field.")
    return replace(message, fields=tuple(_fields(value, view)))


def _fields(edited: dict[str, Any], view: View) -> Iterator[tuple[bytes, bytes]]:
    real, message = view.decoded.value, view.message
    before = dict(zip(real, message.fields, strict=True))
    has_new_names = not edited.keys() <= real.keys()
    for name, shown_name in zip(real, view.value, strict=True):
        # One that is missing beside a new name may have been renamed.
        is_changed = edited[name] is not real[name] if name in edited else has_new_names
        if is_changed and (packing := decode(before[name][1]).format) not in ("json", "text"):
            raise BadRequest(
                "not-editable",
                f"The field {shown_name} is {'binary' if packing == 'hex' else packing}, and an "
                "edit could not be written back that way. Leave it as it is.",
            )
    for name, each in edited.items():
        raw_name, raw = before.get(name) or (to_bytes(name), b"")
        is_same = name in real and each is real[name]
        yield raw_name, raw if is_same else _like(raw, as_text(each), message)


def _like(original: bytes, text: str, message: Message) -> bytes:
    """The text in the encoding of what it replaces."""
    for name in ("content_type", "content_encoding"):
        declared = _OTHER_CHARSET.search(str(message.properties.get(name)).lower())
        if declared and not text.isascii():
            detail = f"This message declares {declared[1]}, so an edit can hold only ASCII."
            raise BadRequest("not-editable", detail)
    return text.encode("utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8")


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
        keys = dict(zip(shown, real, strict=True))  # a key may be masked too
        return dict(
            (keys[key], _unmask(each, shown[key], real[keys[key]]))
            if key in shown
            else (refuse_mask(key), _typed(each))
            for key, each in edited.items()
        )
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
    old, new = View(before, masks), View(after, masks)
    kept = _still_masked(new.value, new.decoded.value, old.value, old.decoded.value)
    lines = (laid_out(each)[:SHOWN_CHARACTERS].split("\n") for each in (old.value, kept))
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
        paired = map(_still_masked, shown, real, shown_before, real_before)
        return [*paired, *shown[len(shown_before) :]]
    return shown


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
