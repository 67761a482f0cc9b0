"""Pipelines to one database of one server, with raw replies."""

import re
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Literal, TypeVar

import redis
from redis.exceptions import AuthenticationError, BusyLoadingError, ResponseError

from dashboard.brokers.redis.pacing import Pacer
from dashboard.brokers.redis.pacing import SlowCommand as SlowCommand
from dashboard.brokers.redis.pipelining import Command as Command
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Refused, Unavailable
from dashboard.model.urls import ENCODING_HINT

T = TypeVar("T")
HostPort = tuple[str, int]
ErrorKind = Literal[
    "wrong-type",
    "no-such-key",
    "no-group",
    "no-permission",
    "unknown-command",
    "cross-slot",
    "other",
]
_ERROR_KINDS: dict[str, ErrorKind] = {
    "WRONGTYPE": "wrong-type",
    "no such key": "no-such-key",
    "NOGROUP": "no-group",
    "NOPERM": "no-permission",
    "unknown command": "unknown-command",
    "CROSSSLOT": "cross-slot",
}
_GONE: dict[ErrorKind, str] = {
    "no-group": "That consumer group, or its stream, no longer exists.",
    "no-such-key": "That queue no longer exists.",
}
# What reads elements in place, and from which kind of queue.
ELEMENT_READS: dict[object, str] = {
    **dict.fromkeys(("LRANGE", "LINDEX"), "list"),
    **dict.fromkeys(("ZRANGE", "ZREVRANGE", "ZRANGEBYSCORE", "ZREVRANGEBYSCORE"), "schedule"),
}
_DENIED_REST_SECONDS = 60


class CommandRefused(Refused):
    """Redis answered a command with an error."""

    def __init__(self, reply: object, detail: str) -> None:
        super().__init__("broker-refused", detail)
        self.kind = classify(reply)


class Node:
    def __init__(self, options: dict[str, Any]) -> None:
        self.pool = redis.ConnectionPool(**options)
        self.host = options.get("host", "localhost")
        self.label = options.get("path") or f"{self.host}:{options.get('port', 6379)}"
        # Those that we have sent, so that other clients' can be told from the server's total.
        self.element_reads = dict.fromkeys(ELEMENT_READS.values(), 0)
        self.pacer = Pacer()
        self._skip_until = 0.0

    def ask(self, commands: Sequence[Command], *, writing: bool = False) -> list[Any]:
        """One reply for each command. An error reply is returned, as a `ResponseError`."""
        connection = self.connect()
        for kind in filter(None, map(ELEMENT_READS.get, map(itemgetter(0), commands))):
            self.element_reads[kind] += 1
        try:
            return self.pacer.exchange(connection, commands)
        except redis.RedisError as error:
            connection.disconnect()
            if writing and not isinstance(error, AuthenticationError | BusyLoadingError):
                raise OutcomeUnknown(
                    f"Outcome unknown: {self.label} did not answer the last write. "
                    "It may have been carried out, and it was not sent again."
                ) from None
            raise self._unavailable(error) from None
        finally:
            self.pool.release(connection)

    def ask_if_up(self, commands: Sequence[Command]) -> list[Any] | None:
        """None if the server is unavailable. It is then not asked for a while, to save the wait."""
        began = monotonic()
        try:
            return self.ask(commands) if began >= self._skip_until else None
        except Unavailable as error:
            rest = 10 * (monotonic() - began)
            self._skip_until = began + (_DENIED_REST_SECONDS if error.state == "denied" else rest)
            return None

    def connect(self) -> Any:
        try:
            return self.pool.get_connection()
        except (redis.RedisError, OSError) as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> Unavailable:
        if isinstance(error, AuthenticationError):
            wrong = (
                "needs a password" if "required" in str(error) else "refused the user or password"
            )
            return Unavailable("denied", f"Redis at {self.label} {wrong}. {ENCODING_HINT}")
        if isinstance(error, ResponseError):
            return Unavailable("denied", f"Redis at {self.label} refused us: {reason(error)}")
        if isinstance(error, redis.TimeoutError):
            return Unavailable("unreachable", f"Redis at {self.label} did not answer in time.")
        # redis-py wraps the system's words in its own, which repeat the address.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        why = reason(getattr(cause, "strerror", None) or cause)
        return Unavailable("unreachable", f"Cannot reach Redis at {self.label}: {why}")


def failed(reply: object) -> bool:
    return isinstance(reply, ResponseError)


def classify(error: object) -> ErrorKind:
    """The first known code decides: a script's name may precede it, and a key's name may follow."""
    found = re.search("|".join(_ERROR_KINDS), f"{getattr(error, 'status_code', '')} {error}")
    return _ERROR_KINDS[found[0]] if found else "other"


def reason(error: object) -> str:
    """Redis's words, less the arguments that it repeats for an unknown command."""
    text = error.decode(errors="replace") if isinstance(error, bytes) else str(error)
    return text.partition(", with args")[0].partition(" script: ")[0].rstrip(". ") + "."


def checked(reply: T) -> T:
    if isinstance(reply, ResponseError):
        raise refusal(reply)
    return reply


def refusal(error: object) -> CommandRefused:
    return CommandRefused(error, _GONE.get(classify(error)) or f"Redis refused: {reason(error)}")


def parse_info(sections: list[bytes]) -> dict[str, str]:
    lines = b"\n".join(sections).decode(errors="replace").splitlines()
    return dict(line.partition(":")[::2] for line in lines)


def as_dict(flat: list[Any]) -> dict[bytes, Any]:
    items = iter(flat)
    return dict(zip(items, items, strict=True))
