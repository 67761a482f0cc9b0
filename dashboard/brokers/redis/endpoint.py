"""What a Redis URL asks for."""

from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

import redis
from msgspec import Struct
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from dashboard.model.errors import StartupError
from dashboard.model.urls import addresses, default_name, split_url

_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 3, "socket_keepalive": True}
_BUFFER = {"socket_read_size": 131_072}  # each read gives up the interpreter, and waits for it
# A URL cannot change these: a retried write runs twice, and replies must keep their shape.
_FIXED = {
    "retry": Retry(NoBackoff(), 0),
    "retry_on_timeout": False,
    "retry_on_error": [],
    "protocol": 2,
    "decode_responses": False,
    "health_check_interval": 0,
    "driver_info": None,
}


class Endpoint(Struct, frozen=True, kw_only=True):
    label: str
    options: dict[str, Any]  # for a connection pool
    db: int | None
    commands_per_second: int | None = None  # 0: no limit. None: whatever the service needs
    service: str | None = None  # with Sentinel
    sentinels: list[dict[str, Any]] = []


def _connect_and_exchange(connection: Any) -> None:
    """Unread TLS 1.3 session tickets look like a stray reply, for which the pool would hang up."""
    connection.on_connect()
    connection.send_command("DBSIZE")
    with suppress(redis.ResponseError):
        connection.read_response()


def parse_endpoint(url: str, owner: str) -> Endpoint:
    parts = split_url(url, owner)
    query = dict(parse_qsl(parts.query))
    service, path, login = None, parts.path, {}
    if parts.scheme.endswith("+sentinel"):
        service, _, path = path.lstrip("/").partition("/")
        if not service:
            raise StartupError(f"The URL of {owner} needs Sentinel's name for the master: /name.")
        login = {key: query.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        first_host = parts.netloc.rsplit(",", len(addresses(parts)) - 1)[0]
        url = f"{parts.scheme.partition('+')[0]}://{first_host}/{path}?{urlencode(query)}"
    if parts.scheme != "unix" and path.strip("/") and not path.strip("/").isdecimal():
        raise StartupError(f"The URL of {owner} must end in a database number, or in none.")
    try:
        options = _TIMEOUTS | _BUFFER | parse_url(url) | _FIXED  # type: ignore[no-untyped-call]
        rate = options.pop("commands_per_second", None)
        if rate is not None and not (rate.isdecimal() and len(rate) < 10):
            raise ValueError("commands_per_second must be a whole number")
        if parts.scheme.startswith("rediss"):
            options["redis_connect_func"] = _connect_and_exchange
        if parts.scheme == "unix":
            del options["socket_keepalive"]
        redis.ConnectionPool(**options).make_connection()
    except (TypeError, ValueError, redis.RedisError) as error:
        reason = str(error).rpartition("() got an ")[2].rstrip(".")
        raise StartupError(f"The URL of {owner} has a bad option: {reason}.") from None
    db = options.pop("db", None)
    sentinels = [options | login | {"host": host, "port": port} for host, port in addresses(parts)]
    return Endpoint(
        label=default_name(parts),
        options=options,
        db=db,
        commands_per_second=None if rate is None else int(rate),
        service=service and unquote(service),
        sentinels=sentinels if service else [],
    )
