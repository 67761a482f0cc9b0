"""A message decoded and masked. Searching, grouping and showing all read only this."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from dashboard.messages.decode import decode, decode_message, may_be_nested
from dashboard.messages.decoders import DECODERS, base64
from dashboard.messages.decoders.base import Decoded, Formats
from dashboard.messages.errors import error_signature, masked_error, quoted_secrets, without
from dashboard.messages.lazy import Lazy
from dashboard.messages.mask import MASK, Masks
from dashboard.messages.parked import parking_of
from dashboard.messages.paths import follow, visible_parts
from dashboard.model.message import Message, Origin
from dashboard.model.tasks import Error

_LONGEST_ID = 1000
_to_json = msgspec.json.Encoder(enc_hook=bytes).encode  # the hook is for `Opaque`
_TASK_NAMES = [each.task_name for each in DECODERS if each.task_name]


class ViewRules(msgspec.Struct, frozen=True):
    """How one queue's messages are decoded, and what is hidden in them."""

    masks: Masks
    formats: Formats = Formats()


class View:
    """Each part is decoded and masked when it is first asked for."""

    def __init__(self, message: Message, rules: ViewRules) -> None:
        self.message, self._masks, self._formats = message, rules.masks, rules.formats

    @Lazy
    def decoded(self) -> Decoded:
        return decode_message(self.message, self._formats)

    @Lazy
    def value(self) -> Any:
        return self._masks.apply(self._unmasked())

    def _unmasked(self) -> Any:
        return self.decoded.value

    @Lazy
    def headers(self) -> dict[str, Any]:
        headers = self.message.headers and self._masks.apply(self.message.headers)
        if not self.message.error:
            return headers
        return {name: self._without_quoted(each) for name, each in headers.items()}

    @Lazy
    def properties(self) -> dict[str, Any]:
        return self.message.properties and self._masks.apply(self.message.properties)

    @Lazy
    def error(self) -> Error | None:
        return self._own_error and masked_error(self._own_error, self._masks)

    @Lazy
    def _own_error(self) -> Error | None:
        return self.message.error and without(self._quoted_secrets, self.message.error)

    @Lazy
    def _quoted_secrets(self) -> re.Pattern[str] | None:
        """Those of its body that its error repeats. A task's adapter has decoded the body."""
        message = self.message
        if not message.error:
            return None
        is_plain = message.state or message.task or isinstance(self.decoded.value, bytes)
        body = message.body if is_plain else as_text(self.decoded.value).encode(errors="replace")
        return quoted_secrets(body, message.error, self._masks)

    def _without_quoted(self, value: Any) -> Any:
        """For the places that its error was read from."""
        secrets = self._quoted_secrets if isinstance(value, str) else None
        return secrets.sub(MASK, value) if secrets else value

    @property
    def routing_key(self) -> str:
        return self.message.routing_key and self._masks.apply(self.message.routing_key)

    @property
    def origin(self) -> Origin | None:
        parking = parking_of(self.message.fields)
        origin = parking.origin if parking else self.message.origin
        if not origin:
            return None
        exception = self._masks.apply(self._without_quoted(origin.exception))
        return Origin(origin.queue, origin.reason, exception)

    @property
    def task_id(self) -> str | None:
        return self.message.task_id and self._masks.apply(self.message.task_id)

    @property
    def task(self) -> str | None:
        if self.message.task:
            return as_text(self._masks.apply(self.message.task))
        for task_name in _TASK_NAMES:
            name = task_name(self.decoded.layers[-1], self.value, self.headers)
            if isinstance(name, str):
                return name
        return None

    def texts(self) -> Iterator[str]:
        """What a search looks in. JSON comes compact, spaced and unescaped, as it may be typed."""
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
        if self.decoded.parts or len(self.decoded.layers) > 1:
            yield from self._undecoded_texts()
        yield self.routing_key
        yield from filter(None, (self.message.task and self.task, self.task_id))
        if error := self.error:
            yield ": ".join(filter(None, (error.type, error.message)))
            yield error.traceback or ""
        # Base64 of a word or an id is shown as it is, but can be found by what it stands for.
        strings = _strings([self.value, self.headers, self.properties])
        yield from map(self._masks.apply, filter(None, map(base64.text_in, strings)))

    def _undecoded_texts(self) -> Iterator[str]:
        """The text in binary parts, and base64 as it stands, which may serve as an id."""
        parts = visible_parts(self.decoded, self.value)
        whole = (self.message.body, self.decoded, self.value)
        for raw, decoded, shown in (whole, *((p.raw, p.decoded, shown) for _, p, shown in parts)):
            if isinstance(decoded.value, bytes) and MASK not in as_text(shown):
                yield decoded.value.decode(errors="replace")
            is_id = decoded.layers[0] is base64.UNDECLARED and len(raw) <= _LONGEST_ID
            if is_id and MASK not in as_text(shown):
                yield self._masks.apply(raw.decode())

    @property
    def is_read_whole(self) -> bool:
        """Otherwise, that a search finds nothing in it proves nothing."""
        decoded = self.decoded
        payloads = [part.decoded for part in decoded.parts.values()] or [decoded]
        return not (decoded.note or any(isinstance(each.value, bytes) for each in payloads))

    def holds(self, path: str, wanted: str) -> bool:
        """Whether a field has this value, which may be given as it was before it was decoded."""
        if wanted == MASK:  # it would pass for one secret, and select them all
            return False
        values = self.values_at(path)
        if wanted in values:
            return True
        if not (may_be_nested(wanted) and self.decoded.parts):
            return False
        decoded = as_text(decode(wanted.encode(errors="replace")).value)
        return MASK not in decoded and decoded in values

    def values_at(self, path: str) -> list[str]:
        """A dotted path from any of the roots. A field that is missing counts as empty."""
        if path.startswith("@"):
            return [self._known(path[1:]) or ""]
        for root in self._roots():
            if values := [as_text(each) for each in follow(root, path)]:
                return values
        return [""]

    def _known(self, name: str) -> str | None:
        """What is known about a message, as against what it holds."""
        match name:
            case "task":
                return self.task
            case "error":
                return error_signature(self._own_error, self._masks)
            case "id":
                return self.task_id
            case "worker":
                return self.message.consumer
            case "origin" | "reason" | "exception":
                origin = self.origin or Origin()
                return {"origin": origin.queue, "reason": origin.reason}.get(name, origin.exception)
        at = next((at for event, at in self.message.times.items() if event == name), None)
        return None if at is None else time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(at))

    def _roots(self) -> Iterator[Any]:
        """The body, any stream field or envelope's payload, and then the headers."""
        yield self.value
        yield from roots_of(self.decoded, self.value)
        for _, part, value in visible_parts(self.decoded, self.value):
            yield from roots_of(part.decoded, value)
        yield from (self.headers, self.properties)
        yield {"headers": self.headers, "properties": self.properties}


def roots_of(decoded: Decoded, masked: Any) -> Iterable[Any]:
    """An envelope may have been masked whole, and then has none."""
    return () if isinstance(masked, str) else decoded.layers[-1].roots(masked)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _to_json(value).decode()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
