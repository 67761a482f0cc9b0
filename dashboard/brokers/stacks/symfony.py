"""Symfony Messenger sends a failure to its failure transport, with stamps that say why.

The stamps are in the body with the PHP serializer, and in headers with the JSON one. The Redis
transport keeps that body and those headers in one field of a stream entry.
"""

import json
import re
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from dashboard.brokers.stacks.base import (
    CannotReturn,
    Failure,
    Original,
    Stack,
    seconds_of,
    text_in,
)
from dashboard.brokers.stacks.php_envelope import without_stamps
from dashboard.messages.decoders.base import PARSE_BYTES, Hints, Undecodable
from dashboard.messages.decoders.objects import symfony as envelope
from dashboard.model.message import Message
from dashboard.model.names import to_text
from dashboard.model.queue import Role
from dashboard.model.tasks import Error

GROUP = "symfony"  # of a stream, unless the application names another
_NAMESPACE = "Symfony\\Component\\Messenger\\Stamp\\"
_HEADER = f"X-Message-Stamp-{_NAMESPACE}"
_SENT = "SentToFailureTransportStamp"
# With the first left on, a message that fails again is not sent to the failure transport: it goes.
_REMOVED = (_SENT, "RedeliveryStamp", "DelayStamp", "ErrorDetailsStamp")
_REMOVED_CLASSES = frozenset((_NAMESPACE + each).encode() for each in _REMOVED)
_PHP_BODY = (b'O:36:\\"Symfony', b"TzozNjpcIlN5bWZv")  # the second is the same in base64
_PHP_STRING = re.compile(rb's:\d+:"(.*)";', re.S)
_FAILURE_STREAM = re.compile(r"failed[:._-].+|(.+[:._-])?(failed|failures?|dead|dlq)", re.I)
_SIGNED = "Symfony has signed it, so it cannot be changed. Use messenger:failed:retry."


def _read(message: Message, queue: str) -> Failure | None:
    if _HEADER + _SENT not in message.headers and not message.body.startswith(_PHP_BODY):
        return None  # this is asked of every message that is read or moved
    stamps = _last_stamps(message)
    if not (transport := text_in(stamps.get(_SENT, {}), "originalReceiverName")):
        return None
    redelivery = stamps.get("RedeliveryStamp", {})
    return Failure(
        error=_error(stamps.get("ErrorDetailsStamp") or redelivery),  # before 5.2, the latter
        at=_time(redelivery.get("redeliveredAt")),
        # On AMQP it is sent under the name of the queue that it was taken from.
        clues=(message.routing_key, transport),
        transport=transport,
    )


def _last_stamps(message: Message) -> dict[str, dict[str, Any]]:
    """The latest stamp of each class that tells of a failure."""
    headers, body, stamps = message.headers, message.body, dict[str, Any]()
    with suppress(ValueError, RecursionError, Undecodable):
        if _HEADER + _SENT in headers:
            stamps = {
                each: msgspec.json.decode(str(headers.get(_HEADER + each, 0))) for each in _REMOVED
            }
        elif body.startswith(_PHP_BODY) and len(body) <= PARSE_BYTES:
            may_have_failed = body.startswith(b"T") or _SENT.encode() in body
            decode = envelope.SYMFONY.decode
            decoded = decode(body, Hints()) if decode and may_have_failed else None
            stamps = decoded.value[envelope.STAMPS] if decoded else {}
    lists = ((name, each) for name, each in stamps.items() if each and isinstance(each, list))
    return {name: each[-1] for name, each in lists if isinstance(each[-1], dict)}


def _error(stamp: dict[str, Any]) -> Error | None:
    causes, each = [], stamp.get("flattenException")
    while isinstance(each, dict):
        if not str(each.get("class")).endswith("\\HandlerFailedException"):
            causes.append(each)
        each = each.get("previous")
    # Early versions report the HandlerFailedException, and not what the handler threw.
    first = causes[0] if causes else {}
    kind = text_in(first, "class") or text_in(stamp, "exceptionClass")
    said = text_in(first, "message") or text_in(stamp, "exceptionMessage")
    traceback = "\nCaused by: ".join(map(_printed, causes))
    return Error(kind, said, traceback or None) if kind or said else None


def _printed(flat: dict[str, Any]) -> str:
    frames = text_in(flat, "traceAsString") or text_in(flat, "trace_as_string") or ""
    place = f"{flat.get('file')}:{flat.get('line')}"
    return f"{flat.get('class')}: {flat.get('message')}\n  at {place}\n{frames}".rstrip()


def _time(value: object) -> float | None:
    """The JSON serializer writes ISO 8601, and PHP a local time with the name of its zone."""
    match value:
        case {"date": str(date), "timezone": str(zone)} if zone.startswith(("+", "-")):
            return seconds_of(date + zone)
        case {"date": str(date), "timezone": str(zone)} if as_utc := seconds_of(date):
            with suppress(LookupError, ValueError, OSError):
                return datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(zone)).timestamp()
            return as_utc if zone == "Z" else None
    return seconds_of(value)


def _original(message: Message) -> Original:
    if "Body-Sign" in message.headers:
        raise CannotReturn(_SIGNED)
    if not message.body.startswith(_PHP_BODY):
        return Original(body=message.body)
    body, content = without_stamps(message.body, _REMOVED_CLASSES)
    return Original(body=body, content=content)


SYMFONY = Stack(
    name="Symfony Messenger",
    error_queues=("failed", "failed_default", "failed_{}"),
    read=_read,
    failure_headers=tuple(_HEADER + each for each in _REMOVED),
    original=_original,
    change="their stamps of failure, error, delay and retry count are removed",
    needs_change=True,
    rejects=True,
)


def _unpacked(payload: bytes) -> Message | None:
    """The body and headers in a stream entry's field, which phpredis may have serialized."""
    serialized = _PHP_STRING.fullmatch(payload)
    with suppress(ValueError, RecursionError):
        match msgspec.json.decode(serialized[1] if serialized else payload):
            case {"body": str(body), "headers": dict() | [] as headers}:
                return Message(body=body.encode(), headers=dict(headers))
    return None


def is_failure_stream(name: str, groups: list[str], role: Role | None) -> bool:
    """`role`: that in the settings, if any."""
    if groups != [GROUP]:
        return False
    return role == "dead-letter" if role else bool(_FAILURE_STREAM.fullmatch(name))


def with_failure(entry: Message) -> Message:
    """A stream entry with its error, if it is a failure. Its origin is its transport's name."""
    match entry.fields:
        case [(b"message", payload)] if _SENT.encode() in payload or _PHP_BODY[1] in payload:
            if (message := _unpacked(payload)) and (failure := _read(message, "")):
                return failure.noted_on(entry, to_text(str(failure.transport).encode()))
    return entry


def original_entry(entry: Message) -> Message:
    """Of an entry in which `with_failure` finds a failure. Raises `CannotReturn`."""
    name, payload = entry.fields[0]
    if len(entry.fields) > 1 or not (message := _unpacked(payload)):
        raise CannotReturn("It is no longer a Symfony message.")
    kept = {k: v for k, v in message.headers.items() if not k.startswith(SYMFONY.failure_headers)}
    packed = json.dumps({"body": _original(message).body.decode(), "headers": kept or []}).encode()
    if payload.startswith(b"s:"):
        packed = b's:%d:"%s";' % (len(packed), packed)
    return replace(entry, fields=((name, packed),))
