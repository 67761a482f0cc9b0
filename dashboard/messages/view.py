"""A message as a person may see it. Showing, searching and grouping all read only this."""

from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

import msgspec

from dashboard.messages.decode import decode_message
from dashboard.messages.mask import MASK, Masks
from dashboard.model.message import Message, Origin, Shown
from dashboard.model.wording import byte_size

SHOWN_CHARACTERS = 16_000
_SHOWN_PARTS = SHOWN_CHARACTERS // 3
_HEX_BYTES = 512


class View:
    def __init__(self, message: Message, masks: Masks, *, to_show: bool = False) -> None:
        self.message = message
        self.decoded = decode_message(message)
        value = self.decoded.value
        taken = count()
        self.value = masks.apply(_beginning(value, taken) if to_show else value)
        self.is_cut = next(taken) > _SHOWN_PARTS
        self.routing_key: str = message.routing_key and masks.apply(message.routing_key)
        self.headers: dict[str, Any] = message.headers and masks.apply(message.headers)
        self.properties: dict[str, Any] = message.properties and masks.apply(message.properties)
        origin = message.origin
        self.origin = origin and Origin(origin.queue, origin.reason, masks.apply(origin.exception))
        self.task: str | None = masks.apply(message.task) or self._named_task()

    def texts(self) -> Iterator[str]:
        """Every spelling in which someone might have seen it."""
        for part in (self.value, self.headers, self.properties):
            if isinstance(part, str):
                yield part
            elif part:
                compact = msgspec.json.encode(part)
                yield compact.decode()
                yield msgspec.json.format(compact, indent=0).decode()
                if b"\\" in compact:
                    yield from _strings(part)
        if isinstance(raw := self.decoded.value, bytes) and MASK not in self.value:
            yield raw.decode(errors="replace")
        yield self.routing_key

    def values_at(self, path: str) -> list[str]:
        """A dotted path from the body, from any stream field or argument, or from the headers."""
        if path.startswith("@"):
            origin = self.origin or Origin()
            known = {"@origin": origin.queue, "@reason": origin.reason, "@task": self.task}
            found = (known | {"@exception": origin.exception}).get(path)
            return [] if found is None else [found]
        for root in self._roots():
            if values := [as_text(each) for each in _follow(root, path)]:
                return values
        return []

    def _roots(self) -> Iterator[Any]:
        yield self.value
        if self.decoded.format == "fields":
            yield from self.value.values()
        elif self.decoded.format == "celery":
            yield from (self.value.get("body"), self.value.get("headers"))
        yield from (self.headers, self.properties)
        yield {"headers": self.headers, "properties": self.properties}

    def _named_task(self) -> str | None:
        match self.value, self.headers:
            case {"headers": {"task": str(task)}}, _ if self.decoded.format == "celery":
                return task
            case ({"actor_name": str(task)}, _) | (
                _,
                {"task": str(task)},
            ):  # Dramatiq; Celery on AMQP
                return task
        return None


def show(message: Message, masks: Masks) -> Shown:
    view = View(message, masks, to_show=True)
    text, format_, note = laid_out(view.value), view.decoded.format, view.decoded.note
    masked = MASK in text or MASK in as_text([view.headers, view.properties, view.routing_key])
    limit = _HEX_BYTES * 3 if format_.endswith("hex") else SHOWN_CHARACTERS
    if message.gone:
        note = "The entry was trimmed or deleted; only its id is left."
    elif len(text) > limit or view.is_cut:
        note = f"{note or ''} Cut; the whole message is {byte_size(message.size)}.".strip()
    editable = format_ in ("json", "fields") or (
        format_ == "text" and view.value == view.decoded.value
    )
    return Shown(
        id=message.id,
        text=text[:limit],
        size=message.size,
        format=format_,
        note=note,
        masked=masked,
        editable=editable and not note,
        headers=view.headers,
        properties=view.properties,
        routing_key=view.routing_key,
        at=message.at,
        consumer=message.consumer,
        deliveries=message.deliveries,
        idle_ms=message.idle_ms,
        origin=view.origin,
        task=view.task,
    )


def laid_out(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(as_text(value))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _beginning(value: Any, taken: Iterator[int]) -> Any:
    """More of it than can be shown, without all the rest that would have to be masked."""
    if isinstance(value, dict | list):
        parts = takewhile(lambda _: next(taken) < _SHOWN_PARTS, value)
        if isinstance(value, dict):
            return {key: _beginning(value[key], taken) for key in parts}
        return [_beginning(each, taken) for each in parts]
    return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _follow(value: Any, path: str) -> Iterator[Any]:
    """A key may itself hold dots, and a list is entered by index or through every element."""
    if isinstance(value, list):
        if path.partition(".")[0].isdecimal():
            yield from _follow({str(index): each for index, each in enumerate(value)}, path)
        else:
            for each in value:
                yield from _follow(each, path)
    elif isinstance(value, dict):
        if path in value:
            yield from value[path] if isinstance(value[path], list) else [value[path]]
        dot = -1
        while (dot := path.find(".", dot + 1)) > 0:
            if path[:dot] in value:
                yield from _follow(value[path[:dot]], path[dot + 1 :])
