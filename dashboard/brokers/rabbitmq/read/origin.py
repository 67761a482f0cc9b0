"""Where a dead letter came from, by the headers that the broker or a framework put on it."""

from typing import Any
from urllib.parse import unquote

from dashboard.brokers.rabbitmq.watch.topology import Topology, display_name
from dashboard.model.message import Origin
from dashboard.model.queue import Role

_EXCEPTION_HEADERS = (
    "x-exception-message",
    "MT-Fault-ExceptionType",
    "NServiceBus.ExceptionInfo.ExceptionType",
    "x-exception",
    "exception",
)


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
