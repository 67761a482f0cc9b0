"""Celery repeats a task's arguments as text in two headers, for its logs, events and monitors."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from dashboard.messages.decoders.base import Decode, Decoded
from dashboard.messages.decoders.msgpack import MSGPACK
from dashboard.model.message import Message

_NAMES = "argsrepr", "kwargsrepr"
_MAX_CHARACTERS = 1024
_EDITED = "(edited)"


def reprs(args: list[Any], kwargs: dict[str, Any]) -> dict[str, str]:
    texts = repr(tuple(args)), repr(kwargs)
    return {
        name: text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "..."
        for name, text in zip(_NAMES, texts, strict=True)
    }


def renewed_reprs(before: Message, after: Message, decode: Decode) -> dict[str, str]:
    """New texts for the headers that an edit has left describing the old arguments."""
    if not (_NAMES[0] in after.headers or _NAMES[0].encode() in after.body):
        return {}
    (old_headers, old), (headers, new) = (_read(m, decode(m)) for m in (before, after))
    return {
        # A producer may set a text of its own, to keep the arguments out of the logs.
        name: new[name] if _describes(text, old.get(name, "")) else _EDITED
        for name in new
        if isinstance(text := headers.get(name), str)
        and text == old_headers.get(name)
        and new[name] != old.get(name)
    }


def _read(message: Message, decoded: Decoded) -> tuple[Mapping[str, Any], dict[str, str]]:
    """Its headers, and what they would say of the arguments that its body has."""
    raw, headers = message.body, message.headers
    if len(decoded.layers) == 1 and (payload := decoded.payload):  # as on Redis
        part = decoded.parts[(payload.key,)]
        decoded, raw, headers = part.decoded, part.raw, payload.labels.headers
    parse = msgspec.msgpack.decode if decoded.layers[-1] is MSGPACK else json.loads
    try:
        match parse(decoded.unwrapped or raw):
            case [list(args), dict(kwargs), *_]:
                return headers, reprs(args, kwargs)
    except (ValueError, RecursionError):
        pass
    return headers, {}


def _describes(header: str, arguments: str) -> bool:
    """Celery's own text may differ in its brackets and quotes, and be cut short."""
    start, cut, _ = header.partition("...")
    said, real = (re.sub(r"\W", "", each) for each in (start, arguments))
    return bool(said) and real.startswith(said) if cut else said == real
