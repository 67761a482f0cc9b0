"""EasyNetQ publishes a JSON report, which holds the failed message with all its properties."""

import re
from typing import Any

import msgspec
import stringzilla

from dashboard.brokers.stacks.base import CannotReturn, Failure, Original, Stack, seconds_of
from dashboard.brokers.stacks.easynetq_properties import (
    from_base64,
    headers_of,
    in_pascal_case,
    properties_of,
)
from dashboard.brokers.stacks.exceptions import printed_error
from dashboard.model.message import Message

_QUEUE = "EasyNetQ_Default_Error_Queue"
_EARLY_TIME = re.compile(r"/Date\((\d{13})")
_SHORTEST_DOUBTFUL = 16  # a shorter text may look like base64 by chance


class _Report(msgspec.Struct, rename="pascal"):
    message: str
    queue: str | None = None  # the earliest versions do not name it
    exception: str | None = None
    exchange: str | None = None
    routing_key: str | None = None
    date_time: str | None = None
    basic_properties: dict[str, Any] | None = None


def _report(body: bytes) -> _Report | None:
    try:
        return msgspec.convert(in_pascal_case(msgspec.json.decode(body, type=dict)), _Report)
    except (ValueError, RecursionError):
        return None


def _read(message: Message, queue: str) -> Failure | None:
    is_expected = queue == _QUEUE or "SystemMessages.Error" in message.properties.get("type", "")
    may_be_report = is_expected or stringzilla.contains(message.body, b'xception"')
    if not may_be_report or not (report := _report(message.body)):
        return None
    exchange, key = report.exchange, report.routing_key
    route = None if exchange is None or key is None else (exchange, key)
    # An application's own message may well have fields called Queue, Message and Exception.
    if not (is_expected or (route and report.exception and report.basic_properties is not None)):
        return None
    early = _EARLY_TIME.match(report.date_time or "")
    return Failure(
        error=printed_error(report.exception) if report.exception else None,
        at=int(early[1]) / 1000 if early else seconds_of(report.date_time),
        queues=(report.queue,) if report.queue else (),
        route=route,
        routing_key=key,
    )


def _original(message: Message) -> Original:
    if (report := _report(message.body)) is None:
        raise CannotReturn("It is no longer an EasyNetQ report.")
    given = in_pascal_case(report.basic_properties or {})
    properties = properties_of(given)
    body = _body(report.message, properties)
    return Original(body=body, properties=properties, headers=headers_of(given))


def _body(text: str, properties: dict[str, Any]) -> bytes:
    """A report does not say whether it holds the body as text, which is the default, or base64."""
    if _is_json(body := text.encode()):
        return body
    if "\ufffd" in text:
        raise CannotReturn("EasyNetQ saved its binary body as text, which destroyed part of it.")
    if not (decoded := from_base64(text)):
        return body
    content_type = str(properties.get("content_type"))
    is_binary = re.search("octet|proto|msgpack|bson|avro", content_type)
    is_packed = properties.get("content_encoding") in ("gzip", "deflate", "br")
    if is_binary or is_packed or (decoded.startswith((b"{", b"[")) and _is_json(decoded)):
        return decoded
    if content_type.startswith("text/") or len(text) < _SHORTEST_DOUBTFUL:
        return body
    raise CannotReturn("Its EasyNetQ report does not show whether the body is text or base64.")


def _is_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


EASYNETQ = Stack(
    name="EasyNetQ",
    error_queues=(_QUEUE,),
    read=_read,
    original=_original,
    change="each is taken out of its report, with its own properties, headers and routing key",
    needs_change=True,
)
