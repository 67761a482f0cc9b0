"""Write an edited value back in the wrappings that it came in."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from dashboard.messages.decode import within
from dashboard.messages.decoders import base64
from dashboard.messages.decoders.base import BINARY, Budget, Decoded, Decoder, Hints, Part, Path
from dashboard.messages.decoders.json import JSON
from dashboard.messages.decoders.text import TEXT
from dashboard.messages.mask import MASK
from dashboard.messages.pairing import is_same, paired
from dashboard.messages.paths import by_first_key, value_at, with_values
from dashboard.model.errors import BadRequest

ONE_CHANGE_AT_A_TIME = (
    "An encoded or binary value was added, moved or renamed, so it cannot be told how to write it. "
    "Change such values in their places."
)


def encode(value: Any, part: Part, name: str = "A value that was changed") -> bytes:
    """`value` is the part's decoded value, as edited. What is unchanged keeps its bytes."""
    decoded = part.decoded
    if is_same(value, decoded.value):
        return part.raw
    if not decoded.is_editable:
        raise refusal(name, part)
    value = _with_parts_encoded(value, decoded.value, decoded.parts, bool(decoded.payload))
    return _wrapped(value, decoded.layers, part.raw, replace(part.hints, budget=Budget()))


def without_masked_base64(decoded: Decoded, masked: Any) -> Decoded:
    """With base64 under a mask left as a string, since nobody was shown that it is base64."""
    parts, values = {}, {}
    for path, part in decoded.parts.items():
        shown = value_at(masked, path)
        is_guessed = isinstance(part.source, str) and part.decoded.layers[0] is base64.UNDECLARED
        if is_guessed and shown == MASK:
            values[path] = part.source
        else:
            parts[path] = replace(part, decoded=without_masked_base64(part.decoded, shown))
            values[path] = parts[path].decoded.value
    return replace(decoded, value=with_values(decoded.value, values), parts=parts)


def refusal(name: str, part: Part) -> BadRequest:
    kind = "binary" if part.decoded.layers == (BINARY,) else part.decoded.format
    detail = f"{name} is {kind}, and this edit could not be written back that way."
    return BadRequest("not-editable", f"{detail} Leave it as it is.")


def is_plain(decoded: Decoded) -> bool:
    return decoded.layers in ((TEXT,), (JSON,)) and not decoded.parts


def _wrapped(value: Any, layers: tuple[Decoder, ...], original: bytes, hints: Hints) -> bytes:
    layer = layers[0]
    if layer.encode:
        return layer.encode(value, original, hints)
    opened = layer.decode and layer.decode(original, hints)
    assert opened and layer.wrap, "only what was decoded and is editable gets this far"
    inner = _wrapped(value, layers[1:], opened.value, within(hints, layer))
    return layer.wrap(inner, original, hints)


def _with_parts_encoded(new: Any, old: Any, parts: Mapping[Path, Part], is_payload: bool) -> Any:
    """The value with each part as the string or bytes that stand for it."""
    if not parts:
        return new
    if part := parts.get(()):
        if not isinstance(part.source, str):
            return encode(new, part)
        # A string that merely held a structure, and is replaced by a simple value, becomes that.
        is_replaced = isinstance(old, (dict, list)) and not isinstance(new, (dict, list))
        return new if is_replaced and not is_payload else encode(new, part).decode()
    below = by_first_key(parts)
    if isinstance(new, dict) and isinstance(old, dict):
        _refuse_unpaired(new.keys() - old.keys(), below.keys() - new.keys())
        return {
            key: _with_parts_encoded(new[key], old.get(key), below.get(key, {}), is_payload)
            for key in new
        }
    if isinstance(new, list) and isinstance(old, list):
        places = paired(new, old)
        # Whether a new element should be wrapped as its neighbours are cannot be known.
        _refuse_unpaired([at for at in places if at is None], below)
        return [
            _with_parts_encoded(
                each, None if at is None else old[at], below.get(at, {}), is_payload
            )
            for each, at in zip(new, places, strict=True)
        ]
    _refuse_unpaired([new] if isinstance(new, (dict, list)) else [], parts)
    return new


def _refuse_unpaired(added: Iterable[Any], encoded: Iterable[Any]) -> None:
    if list(added) and list(encoded):
        raise BadRequest("not-editable", ONE_CHANGE_AT_A_TIME)
