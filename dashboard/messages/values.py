"""Decoding many plain payloads at once: JSON objects with nothing nested in them, and words.

Each gives what `decode` would, in a third of its time. None stands for one that needs more.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NoReturn, cast

import stringzilla

from dashboard.messages.decode import ENVELOPES, may_hold_nested
from dashboard.messages.decoders.base import MAX_DEPTH, PARSE_BYTES
from dashboard.messages.decoders.json import parse_json
from dashboard.messages.decoders.signatures import MAY_BE_BASE64
from dashboard.messages.labels import LABEL_FIELDS
from dashboard.model.message import Payloads

_TOGETHER = 64  # few enough that an odd one slows few others
_ENVELOPE_KEYS = frozenset(key for key, _ in ENVELOPES)
# No format can begin so, but base64. Other text that is not ASCII may be MessagePack.
_WORDS = re.compile(rb"\d[\w .:@+-]*+|[\w .@-]*+")


def plain_values(payloads: Payloads) -> list[Any]:
    """`payloads`: bodies, or for each stream entry its names and values."""
    if not payloads or isinstance(payloads[0], bytes):
        return _column(cast(Sequence[bytes], payloads))
    entries = cast(Sequence[Sequence[bytes]], payloads)
    names = entries[len(entries) // 2][::2]  # those of nearly every entry, in most streams
    is_plain = b"".join(names).isascii() and LABEL_FIELDS.isdisjoint(names)
    if not (names and is_plain and len(set(names)) == len(names)):
        return [None] * len(entries)
    unlike = [b"\0"] * 2 * len(names)
    alike = [each if each[::2] == names else unlike for each in entries]
    columns = [_column([each[at] for each in alike]) for at in range(1, len(unlike), 2)]
    rows = zip(*columns, strict=True)
    values: list[Any] = list(map(dict, map(zip, repeat([*map(bytes.decode, names)]), rows)))
    for column in columns:
        for index in [index for index, each in enumerate(column) if each is None]:
            values[index] = None
    return values


def _column(payloads: Sequence[bytes]) -> list[Any]:
    starts = range(0, len(payloads), _TOGETHER)
    return [value for start in starts for value in _some(payloads[start : start + _TOGETHER])]


def _some(payloads: Sequence[bytes]) -> list[Any]:
    joined = b" ".join(payloads)
    if len(joined) > PARSE_BYTES or may_hold_nested(joined):
        return [None if len(e) > PARSE_BYTES or may_hold_nested(e) else _plain(e) for e in payloads]
    if {each[:1] for each in payloads} == {b"{"} and _are_shallow(payloads):
        with suppress(ValueError):
            values = list(map(parse_json, payloads))
            if all(map(_ENVELOPE_KEYS.isdisjoint, values)):
                return values
    return list(map(_plain, payloads))


def _plain(raw: bytes) -> Any:
    if raw[:1] != b"{":
        return raw.decode() if _WORDS.fullmatch(raw) and not MAY_BE_BASE64.match(raw) else None
    try:
        value = parse_json(raw) if _are_shallow([raw]) else {}
        is_envelope = any(opened(value, _refuse) for key, opened in ENVELOPES if key in value)
    except ValueError:
        return None
    return None if is_envelope else value or None


def _refuse(inner: bytes) -> NoReturn:
    raise ValueError("An envelope asked for its content to be decoded")


def _are_shallow(objects: Sequence[bytes]) -> bool:
    return bool(max(map(stringzilla.count_byteset, objects, repeat(b"[{"))) <= MAX_DEPTH)
