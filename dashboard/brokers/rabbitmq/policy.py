"""A queue's real settings: its arguments merged with its policy."""

import re
import time
from typing import Any

from msgspec import Struct

from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.model.errors import Refused, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.routing import QueuePolicy

POLICY_COLUMNS = (
    *("name", "vhost", "type", "arguments", "effective_policy_definition", "delivery_limit"),
    *("auto_delete", "exclusive", "messages", "messages_ready", "message_bytes_ready"),
)
_STATISTICS_SECONDS = 15


def merged_policy(row: Row, *definitions: Row) -> QueuePolicy:
    """`definitions`: policies known to apply that the statistics may not show yet."""
    arguments = {name.removeprefix("x-"): v for name, v in (row.get("arguments") or {}).items()}
    policies = [*definitions, row.get("effective_policy_definition") or {}]
    quorum = row.get("type") == "quorum"

    def given(name: str, sources: list[Row]) -> list[Any]:
        return [source[name] for source in sources if name in source]

    def lowest(name: str, *more: object) -> int | None:
        values = [*given(name, [arguments, *policies]), *more]
        return min((v for v in values if isinstance(v, int) and v >= 0), default=None)

    def first(name: str, sources: list[Row]) -> str | None:
        return next(map(str, given(name, sources)), None)

    overflow = first("overflow", [*policies, arguments] if quorum else [arguments, *policies])
    if quorum and overflow == "reject-publish-dlx":
        overflow = None
    return QueuePolicy(
        type=row.get("type") or "classic",
        ttl_ms=lowest("message-ttl"),
        expires_ms=lowest("expires"),
        auto_delete=bool(row.get("auto_delete")),
        exclusive=bool(row.get("exclusive")),
        single_active_consumer=bool(arguments.get("single-active-consumer")),
        max_priority=lowest("max-priority") or None,
        max_length=lowest("max-length"),
        max_bytes=lowest("max-length-bytes"),
        overflow=overflow or "drop-head",
        delivery_limit=lowest("delivery-limit", row.get("delivery_limit")) if quorum else None,
        dead_letter_exchange=first("dead-letter-exchange", [arguments, *policies]),
        dead_letter_key=first("dead-letter-routing-key", [arguments, *policies]),
    )


class Inspection(Struct, frozen=True):
    policy: QueuePolicy
    ready: int  # as the statistics have it
    size_bytes: int  # of those
    typical_bytes: int | None  # of one message


def inspect(management: Management | None, vhost: str, name: str) -> Inspection | None:
    """The settings as they are now, or None if there is no such queue."""
    if management is None:
        raise Refused(
            "settings-unknown",
            f"Without the management API the settings of {name} cannot be read, so touching its "
            "messages could lose some. Enable the plugin, and give its address as ?management=.",
        )
    deadline = time.monotonic() + _STATISTICS_SECONDS
    while (row := _row(management, vhost, name)) and "effective_policy_definition" not in row:
        if time.monotonic() > deadline:
            detail = f"RabbitMQ has not reported the policy of {name} yet. Try again in a moment."
            raise Refused("settings-unknown", detail)
        time.sleep(0.25)
    if row is None:
        return None
    size, count = row.get("message_bytes_ready") or 0, row.get("messages_ready") or 0
    policy = merged_policy(row, *_newest_policy(management, vhost, row))
    return Inspection(policy, count, size, size // count if count else None)


def _row(management: Management, vhost: str, name: str) -> Row | None:
    if {name, vhost} & {".", ".."}:  # no URL can name these
        wanted = (to_bytes(vhost).decode(), to_bytes(name).decode())
        rows = management.listing("queues", None, POLICY_COLUMNS)
        return next((row for row in rows if (row["vhost"], row["name"]) == wanted), None)
    row: Row | None = management.get("queues", vhost, name, columns=POLICY_COLUMNS)
    return row


def _newest_policy(management: Management, vhost: str, queue: Row) -> list[Row]:
    """The statistics show a new policy only after several seconds; the list of policies at once."""
    try:
        listed = management.get("policies", vhost) or []
        kinds = ("all", "queues", f"{queue.get('type')}_queues")
        matching = [
            p for p in listed if p["apply-to"] in kinds and re.search(p["pattern"], queue["name"])
        ]
    except (Unavailable, re.error):
        return []
    return [max(matching, key=lambda each: each["priority"])["definition"]] if matching else []
