"""Where a dead letter came from, by the headers that the broker or a framework put on it."""

import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from dashboard.brokers.rabbitmq.watch.topology import Topology, display_name
from dashboard.model.message import Origin, TaskTime
from dashboard.model.queue import Role
from dashboard.model.tasks import Error

_EXCEPTION_HEADERS = (
    "x-exception-message",
    "MT-Fault-ExceptionType",
    "NServiceBus.ExceptionInfo.ExceptionType",
    "x-exception",
    "exception",
)
# The type, the message and the traceback, as Spring, MassTransit and NServiceBus name them.
_ERROR_HEADERS = (
    (None, "x-exception-message", "x-exception-stacktrace"),
    ("MT-Fault-ExceptionType", "MT-Fault-Message", "MT-Fault-StackTrace"),
    tuple(
        f"NServiceBus.ExceptionInfo.{each}" for each in ("ExceptionType", "Message", "StackTrace")
    ),
)
_RAISED = re.compile(
    r"^(?:Caused by: )?([\w.$]++(?:::\w++)*+)(?:(?<=Error)|(?<=Exception))(?:: (.*?))?\r?$", re.M
)


def error_of(headers: dict[str, Any]) -> Error | None:
    """Why a dead letter failed, if its consumer said."""
    if not headers:
        return None
    for names in _ERROR_HEADERS:
        kind, message, traceback = (_text(headers, name) for name in names)
        if kind or message:
            return Error(kind or _type_in(traceback or "", message or ""), message, traceback)
        if traceback:
            return _parsed(traceback)
    said = _text(headers, "x-exception") or _text(headers, "exception")
    return _parsed(said) if said else None


def times_of(headers: dict[str, Any]) -> dict[TaskTime, float]:
    """When a dead letter failed. RabbitMQ keeps the first time for each queue and reason."""
    match headers:
        case {"MT-Fault-Timestamp": str(stamp)} | {"x-death": [{"time": str(stamp)}, *_]}:
            pass
        case {"NServiceBus.TimeOfFailure": str(stamp)}:  # 2027-01-31 14:05:09:123456 Z
            stamp = stamp[:19]
        case _:
            return {}
    try:
        at = datetime.fromisoformat(stamp)
    except ValueError:
        return {}
    seconds = at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return {"failed": seconds} if 1e9 < seconds < 4e9 else {}


def _text(headers: dict[str, Any], name: str | None) -> str | None:
    value = headers.get(name) if name else None
    return None if value is None else str(value)


def _type_in(traceback: str, message: str) -> str | None:
    """Of the exception that has this message, which others may wrap."""
    raised = _RAISED.findall(traceback)
    first_line = message.partition("\n")[0].rstrip()
    kinds = [kind for kind, said in raised if said == first_line] or [kind for kind, _ in raised]
    return kinds[-1] if kinds else None


def _parsed(said: str) -> Error:
    """From one line or a whole traceback, of which the last exception is taken."""
    kind, message = (_RAISED.findall(said) or [(None, said.strip().partition("\n")[0])])[-1]
    return Error(kind, message or None, said if "\n" in said.strip() else None)


class Origins:
    def __init__(self, topology: Topology, roles: dict[str, Role | None]) -> None:
        self._topology, self._roles = topology, roles
        self._names = set(roles)

    def of(self, headers: dict[str, Any]) -> tuple[Origin | None, str | None]:
        """Also gives the routing key that it had there, if that is known."""
        if not headers:
            return None, None
        said = (str(headers[name]) for name in _EXCEPTION_HEADERS if name in headers)
        exception = next((each.partition("\n")[0][:200] for each in said), None)
        queue, key = self._from_framework(headers)
        if queue:
            return Origin(display_name(queue), "failed", exception), key
        if death := self._death(headers.get("x-death") or headers.get("x-queuedeck-death")):
            keys = death.get("routing-keys")
            key = str(keys[0]) if isinstance(keys, list) and keys else None
            return Origin(
                display_name(str(death["queue"])), str(death.get("reason")), exception
            ), key
        return (Origin(exception=exception) if exception else None), None

    def _from_framework(self, headers: dict[str, Any]) -> tuple[str | None, str | None]:
        match headers:
            case {"x-original-exchange": str(exchange), "x-original-routingKey": str(key)}:
                # Spring names no queue. If several are bound, we cannot tell which one failed.
                queues = self._topology.reach(display_name(exchange), key, self._names).queues
                return (queues[0] if len(queues) == 1 else None), key
            case {"MT-Fault-InputAddress": str(address)}:
                return unquote(address.partition("?")[0].rpartition("/")[2]), None
            case {"NServiceBus.FailedQ": str(address)}:
                return address.partition("@")[0], None
        return None, None

    def _death(self, deaths: Any) -> dict[str, Any] | None:
        """The latest that is not a delay queue's own expiry."""
        listed = deaths if isinstance(deaths, list) else []
        deaths = [each for each in listed if isinstance(each, dict) and "queue" in each]
        failed_elsewhere = any(each.get("reason") != "expired" for each in deaths)
        for death in deaths:
            role = self._roles.get(display_name(str(death["queue"])))
            is_delay = (role == "delay" and len(deaths) > 1) or (
                failed_elsewhere and role != "work"
            )
            if death.get("reason") != "expired" or not is_delay:
                return dict(death)
        return None
