"""A message as a page or a terminal shows it, cut to a size that can be read."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import msgspec

from dashboard.messages.mask import MASK
from dashboard.messages.raw import applied, is_wrapped, raw_bytes
from dashboard.messages.view import View, ViewRules, as_text, roots_of
from dashboard.model.details import real_deliveries
from dashboard.model.message import Message, Shown
from dashboard.model.tasks import Error
from dashboard.model.wording import byte_size

SHOWN_CHARACTERS = 16_000
_PARTS_LEFT = range(SHOWN_CHARACTERS // 3, -1, -1)  # a countdown of the parts worth showing
_HEX_BYTES = 512
_CALL_CHARACTERS = 1000


class _CutView(View):
    """Its value is only the start of a large one."""

    is_cut = False  # known once `value` has been read

    def _unmasked(self) -> Any:
        parts_left = iter(_PARTS_LEFT)
        value = _truncated(self.decoded.value, parts_left)
        self.is_cut = next(parts_left, None) is None
        return value

    @property
    def arguments(self) -> str | None:
        """A task's, as they would be written in a call."""
        if not (task := self.task):
            return None
        if isinstance(self.value, str) and self.value.startswith(f"{task}("):
            return self.value[len(task) + 1 :].removesuffix(")")[:_CALL_CHARACTERS]
        for root in (self.value, *roots_of(self.decoded, self.value)):
            match root:
                case [list(args), dict(kwargs), dict()] | {
                    "args": list(args),
                    "kwargs": dict(kwargs),
                }:
                    return _as_call(args, kwargs)
                case {"args": list(args)}:
                    return _as_call(args, {})
        return None


def show(message: Message, rules: ViewRules) -> Shown:
    view = _CutView(message, rules)
    text, real, note = indented(view.value), view.decoded.value, view.decoded.note
    labels = (view.headers, view.properties, view.routing_key, view.error)
    limit = _HEX_BYTES * 3 if isinstance(real, bytes) else SHOWN_CHARACTERS
    is_cut = len(text) > limit or view.is_cut
    if message.gone:
        note = "The entry was trimmed or deleted; only its id is left."
    elif is_cut:
        note = f"{note or ''} Cut; the whole message is {byte_size(message.size)}.".strip()
    # In loose text, a mask could not be matched up again with the value that it hides.
    is_masked_text = isinstance(real, str) and view.value != real
    editable = bool(message.fields) or (view.decoded.is_editable and not is_masked_text)
    has_raw, raw = is_wrapped(view.decoded), None
    if has_raw and not (view.is_cut or MASK in text):
        raw = raw_bytes(message, view.decoded, rules.masks)
    return Shown(
        id=message.id,
        text=text[:limit],
        size=message.size,
        format=view.decoded.format,
        parts=applied(view.decoded, view.value) if view.decoded.parts else {},
        raw=raw,
        raw_withheld=has_raw and raw is None,
        note=note,
        masked=MASK in text or (any(labels) and MASK in as_text(labels)),
        editable=editable and not is_cut and not message.gone,
        headers=view.headers,
        properties=view.properties,
        routing_key=view.routing_key,
        at=message.at,
        consumer=message.consumer,
        deliveries=real_deliveries(message.deliveries),
        idle_ms=message.idle_ms,
        origin=view.origin,
        task=view.task,
        arguments=view.arguments,
        task_id=view.task_id,
        times=message.times,
        error=view.error and Error(*map(_abridged, msgspec.structs.astuple(view.error))),
    )


def _as_call(args: list[Any], kwargs: dict[str, Any]) -> str:
    named = (f"{name}={_spaced(value)}" for name, value in kwargs.items())
    text = ", ".join((*map(_spaced, args), *named))
    return text if len(text) <= _CALL_CHARACTERS else f"{text[:_CALL_CHARACTERS]}…"


def _spaced(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _abridged(text: str | None) -> str | None:
    """Both ends are kept: some languages put the cause of a traceback first, and some last."""
    if text is None or len(text) <= SHOWN_CHARACTERS:
        return text
    half = SHOWN_CHARACTERS // 2
    return f"{text[:half]}\n… {len(text) - 2 * half:,} characters left out …\n{text[-half:]}"


def indented(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(as_text(value))


def _truncated(value: Any, parts_left: Iterator[int]) -> Any:
    """The start of a value, more than can be shown, so that the rest need not be masked."""
    if isinstance(value, dict):
        members = {key: _truncated(value[key], parts_left) for key in compress(value, parts_left)}
        return members if type(value) is dict else type(value)(members)
    if isinstance(value, list):
        items = [_truncated(each, parts_left) for each in compress(value, parts_left)]
        return items if type(value) is list else type(value)(items)
    return value
