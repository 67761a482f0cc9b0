"""A queue's real settings: its arguments merged with its policy."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from dashboard.brokers.rabbitmq.known_settings import can_apply, unknown_among
from dashboard.brokers.rabbitmq.management import UNNAMEABLE, Management, Row
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused, Unavailable
from dashboard.model.names import to_bytes
from dashboard.model.queue import Refusal
from dashboard.model.routing import QueuePolicy

POLICY_COLUMNS = (
    *("name", "vhost", "type", "arguments", "effective_policy_definition", "delivery_limit"),
    *("auto_delete", "exclusive", "messages", "messages_ready", "message_bytes_ready"),
    *("messages_unacknowledged", "message_bytes_unacknowledged", "messages_dlx"),
    *("consumers", "policy", "messages_by_priority"),
)
TOTALS_ONLY = {"disable_stats": "true", "enable_queue_totals": "true"}
QUORUM_REPORT_SECONDS = 5.5  # a quorum queue reports its counts every five seconds
_STATISTICS_SECONDS = 15
_DEFAULT_DELIVERY_LIMIT = 20  # of a quorum queue, from 4.0


def merged_policy(row: Row, *definitions: Row, version: tuple[int, ...] = ()) -> QueuePolicy:
    """`definitions`: policies known to apply that the statistics may not show yet."""
    declared = (row.get("arguments") or {}).items()
    arguments = {name[2:]: v for name, v in declared if name.startswith("x-")}  # others are labels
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
    retries = quorum and version >= (4, 3)  # earlier ones accept the argument, and ignore it
    retry = first("delayed-retry-type", [*policies, arguments]) if retries else None
    has_default = version >= (4, 0) and not given("delivery-limit", [arguments, *policies])
    reported = row.get("delivery_limit", _DEFAULT_DELIVERY_LIMIT if has_default else None)
    is_safe = first("dead-letter-strategy", [arguments, *policies]) == "at-least-once"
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
        delivery_limit=lowest("delivery-limit", reported) if quorum else None,
        delayed_retry=None if retry == "disabled" else retry,
        consumer_timeout_ms=lowest("consumer-timeout"),
        dead_letter_exchange=first("dead-letter-exchange", [arguments, *policies]),
        dead_letter_key=first("dead-letter-routing-key", [arguments, *policies]),
        at_least_once=quorum and is_safe and overflow == "reject-publish",
        arguments=tuple(sorted(arguments)),
        unknown=unknown_among(row.get("type") or "classic", arguments, policies),
    )


def has_dead_letter_exchange(row: Row) -> bool:
    arguments, policy = row.get("arguments") or {}, row.get("effective_policy_definition") or {}
    return "x-dead-letter-exchange" in arguments or "dead-letter-exchange" in policy


class Policies:
    """The broker's lists of policies and operator policies, of one virtual host or of all."""

    def __init__(self, management: Management, vhost: str | None) -> None:
        self._about = management.about()
        self.users = management.listing("policies", vhost, ())
        self._operators = management.listing("operator-policies", vhost, ())

    def merged(self, queue: Row) -> QueuePolicy:
        """Raises `re.error` for a pattern that only the broker understands."""
        version = self._about.version
        own = [each for each in self.users if each["vhost"] == queue["vhost"]]
        # With statistics on, the row's policy name may be out of date, so it only settles a tie.
        # With them off it is current and decides alone, but not every release gives it.
        if self._about.has_statistics or not queue.get("policy"):
            own = _highest_priority(own, queue, version)
        own = [each for each in own if each["name"] == queue.get("policy")] or own
        chosen = (*_highest_priority(self._operators, queue, version), *own)
        return merged_policy(queue, *(each["definition"] for each in chosen), version=version)

    def in_force(self, queue: Row) -> tuple[Row | None, Row | None]:
        """Its policy and its operator policy, whether or not the queue exists yet."""
        own, operators = (
            next(iter(_highest_priority(each, queue, self._about.version)), None)
            for each in (self.users, self._operators)
        )
        return own, operators


def _highest_priority(policies: list[Row], queue: Row, version: tuple[int, ...]) -> list[Row]:
    """Among the policies that match the queue. There are several only in a tie."""
    kinds = ("all", "queues", f"{queue.get('type')}_queues", f"{queue.get('type')}s")
    matching = [
        each
        for each in policies
        if each["vhost"] == queue["vhost"]
        and each["apply-to"] in kinds
        and can_apply(each["definition"], queue.get("type"), version)
        and re.search(each["pattern"], queue["name"])
    ]
    highest = max((each["priority"] for each in matching), default=0)
    return [each for each in matching if each["priority"] == highest]


def policy_merger(management: Management, vhost: str | None) -> Callable[[Row], QueuePolicy]:
    """For polls. It trusts the statistics, and reads the lists of policies only if they are off."""
    about, policies = management.about(), None
    if not about.has_statistics:
        with suppress(Unavailable):
            policies = Policies(management, vhost)

    def merge(row: Row) -> QueuePolicy:
        if policies:
            with suppress(re.error):
                return policies.merged(row)
        return merged_policy(row, version=about.version)

    return merge


class Inspection(Struct, frozen=True):
    policy: QueuePolicy
    ready: int  # as the statistics have it
    size_bytes: int | None  # of those and of delayed ones; None if statistics are off
    typical_bytes: int | None  # of one message
    consumers: int | None = None
    is_polled: bool = False  # a consumer keeps asking with basic.get, which is no subscription
    in_flight: int = 0
    in_flight_bytes: int = 0
    withheld: int = 0  # delayed, or waiting to be dead-lettered; they count toward a limit
    version: tuple[int, ...] = ()  # the broker's
    by_priority: dict[str, int] = {}  # of a quorum queue's ready messages, from 4.3


def without_management(name: str) -> Refusal:
    return Refusal(
        "settings-unknown",
        f"Without the management API the settings of {name} cannot be read, so touching its "
        "messages could lose some. Enable the plugin, and give its address as ?management=.",
    )


def inspect(management: Management | None, vhost: str, name: str) -> Inspection | None:
    """The settings as they are now, or None if there is no such queue."""
    if management is None:
        raise Refused(*without_management(name))
    about = management.about()
    if about.has_statistics:
        row = _reported_row(management, vhost, name)
    else:  # only a listing then has the counts and the policy's name
        row = _listed_row(management, vhost, name, **TOTALS_ONLY)
    if row is None:
        return None
    policy = _policy_now(management, vhost, row)
    ready, withheld = row.get("messages_ready") or 0, withheld_of(row)
    size = (row.get("message_bytes_ready") or 0) if about.has_statistics else None
    typical = size // (ready + withheld) if size is not None and ready + withheld else None
    return Inspection(
        policy,
        ready,
        size,
        typical,
        consumers=row.get("consumers"),
        is_polled=(row.get("message_stats") or {}).get("get_empty", 0) > 2,
        in_flight=row.get("messages_unacknowledged") or 0,
        in_flight_bytes=row.get("message_bytes_unacknowledged") or 0,
        withheld=withheld,
        version=about.version,
        by_priority=row.get("messages_by_priority") or {},
    )


def withheld_of(row: Row) -> int:
    """How many of a quorum queue's messages are neither ready nor held by a consumer."""
    if row.get("type") != "quorum":
        return 0
    out = (row.get("messages_ready") or 0) + (row.get("messages_unacknowledged") or 0)
    return max(0, (row.get("messages") or 0) - out)


def _reported_row(management: Management, vhost: str, name: str) -> Row | None:
    deadline = monotonic() + _STATISTICS_SECONDS
    while (row := _row(management, vhost, name)) and "effective_policy_definition" not in row:
        if monotonic() > deadline:
            detail = f"RabbitMQ has not reported the policy of {name} yet. Try again in a moment."
            raise Refused("settings-unknown", detail)
        time.sleep(0.25)
    return row


def _row(management: Management, vhost: str, name: str) -> Row | None:
    if {name, vhost} & UNNAMEABLE:
        return _listed_row(management, vhost, name)
    columns = (*POLICY_COLUMNS, "message_stats.get_empty")
    row: Row | None = management.get("queues", vhost, name, columns=columns)
    return row


def _listed_row(management: Management, vhost: str, name: str, **options: str) -> Row | None:
    wanted = (to_bytes(vhost).decode(), to_bytes(name).decode())
    rows = management.listing("queues", vhost, POLICY_COLUMNS, **options)
    return next((row for row in rows if (row["vhost"], row["name"]) == wanted), None)


def _policy_now(management: Management, vhost: str, row: Row) -> QueuePolicy:
    """The statistics show a new policy only after several seconds; the lists of them at once."""
    try:
        return Policies(management, vhost).merged(row)
    except (Unavailable, re.error) as error:
        if "effective_policy_definition" in row:
            return merged_policy(row, version=management.about().version)
        why = error.detail if isinstance(error, Unavailable) else "A pattern cannot be understood."
        raise Refused(
            "settings-unknown",
            f"This broker's statistics are off, so the limits of {row['name']} must come from its "
            f"lists of policies. {why}",
        ) from None
