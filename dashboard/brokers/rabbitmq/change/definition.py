"""A queue as it was declared and bound, from which it can be made again.

These are stored, so they may gain fields but never lose or change one.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from dashboard.brokers.rabbitmq.management import Management, Row
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY
from dashboard.brokers.rabbitmq.session import Channel, ChannelClosed, Session, amqp_name
from dashboard.brokers.rabbitmq.watch.topology import OWN_EXCHANGES, display_name

NOT_FOUND, PRECONDITION_FAILED = 404, 406
_COLUMNS = (
    *("name", "vhost", "type", "durable", "auto_delete", "arguments", "policy"),
    *("messages", "messages_ready", "messages_unacknowledged"),
)


class Binding(Struct, frozen=True):
    source: str
    destination: str
    destination_type: str
    routing_key: str
    arguments: dict[str, Any]
    properties_key: str  # the management API's name for its key and arguments

    def bind(self, channel: Channel) -> None:
        route = {"routing_key": self.routing_key, "arguments": self.arguments}
        if self.destination_type == "queue":
            channel.call("queue_bind", queue=self.destination, exchange=self.source, **route)
        else:
            channel.call("exchange_bind", destination=self.destination, source=self.source, **route)


class Exchange(Struct, frozen=True):
    name: str
    type: str
    durable: bool
    auto_delete: bool
    internal: bool
    arguments: dict[str, Any]


class Definition(Struct, frozen=True, kw_only=True):
    name: str
    durable: bool
    auto_delete: bool
    arguments: dict[str, Any]
    policy: str | None = None
    bindings: list[Binding] = []
    exchanges: list[Exchange] = []  # auto-delete ones that go with the queue
    upstream: list[Binding] = []  # to those exchanges

    @classmethod
    def read(cls, management: Management, vhost: str, name: str) -> "Definition | None":
        """None if there is no such queue."""
        vhost, name = amqp_name(vhost), amqp_name(name)
        if not (row := queue_row(management, vhost, name)):
            return None
        rows = management.listing("bindings", vhost, ())
        rows = [
            each for each in rows if each["source"] and not each["source"].startswith(OWN_EXCHANGES)
        ]
        every = [msgspec.convert(_with_arguments(each), Binding) for each in rows]
        own = [b for b in every if (b.destination_type, b.destination) == ("queue", name)]
        rows = management.listing("exchanges", vhost, (), disable_stats="true") if own else []
        temporary = [
            msgspec.convert(_with_arguments(r), Exchange) for r in rows if r["auto_delete"]
        ]
        exchanges, upstream = _going_with(own, every, temporary)
        return cls(
            name=name,
            durable=row["durable"],
            auto_delete=row["auto_delete"],
            arguments=row.get("arguments") or {},
            policy=row.get("policy") or None,
            bindings=own,
            exchanges=exchanges,
            upstream=upstream,
        )

    @property
    def removable(self) -> list[Binding]:
        """The bindings whose removal takes no exchange with it."""
        going = {each.name for each in self.exchanges}
        return [each for each in self.bindings if each.source not in going]

    def is_declared_like(self, other: "Definition") -> bool:
        names = ("durable", "auto_delete", "arguments")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def require_rights(self, session: Session) -> None:
        """To delete or declare it, and to bind it. RabbitMQ checks those before anything else."""
        impossible = self.arguments | {"x-expires": -1}
        with passing_over(PRECONDITION_FAILED):
            call = session.spare_channel().call
            call("queue_declare", queue=self.name, durable=True, arguments=impossible)
        unknown = {"x-queuedeck-probe": uuid.uuid4().hex}
        for each in {each.source: each for each in self.bindings}.values():
            route = {"exchange": each.source, "routing_key": each.routing_key}
            session.spare_channel().call(
                "queue_unbind", queue=self.name, arguments=unknown, **route
            )

    def declare(self, session: Session) -> None:
        options = {"durable": self.durable, "auto_delete": self.auto_delete}
        call = session.spare_channel().call
        call("queue_declare", queue=self.name, arguments=self.arguments, **options)

    def bind(self, session: Session, present: list[Binding]) -> list[str]:
        """Make the bindings that are not `present`. Returns the exchanges that have since gone."""
        for exchange in self.exchanges:
            options = msgspec.structs.asdict(exchange)
            options |= {"exchange": options.pop("name"), "exchange_type": options.pop("type")}
            with passing_over(PRECONDITION_FAILED):  # it is back, with other settings
                session.spare_channel().call("exchange_declare", **options)
        gone = []
        for each in missing_from(present, self.bindings + self.upstream):
            gone.append(display_name(each.source))
            with passing_over(NOT_FOUND):
                each.bind(session.spare_channel())
                gone.pop()
        return list(dict.fromkeys(gone))


def missing_from(present: list[Binding], wanted: list[Binding]) -> list[Binding]:
    """The wanted bindings that are not present.

    The AMQP types of their arguments are ignored, as those may change when one is made again.
    """

    def route(binding: Binding) -> bytes:
        return msgspec.json.encode(
            msgspec.structs.replace(binding, properties_key=""), order="sorted"
        )

    routes = set(map(route, present))
    return [each for each in wanted if route(each) not in routes]


@contextmanager
def passing_over(reply_code: int) -> Iterator[None]:
    try:
        yield
    except ChannelClosed as refusal:
        if refusal.reply_code != reply_code:
            raise


def queue_row(management: Management, vhost: str, name: str) -> Row | None:
    """From a listing, which alone has a classic queue's counts as they are now."""
    rows = management.listing("queues", vhost, _COLUMNS, **TOTALS_ONLY)
    return next((row for row in rows if row["name"] == name), None)


def _with_arguments(row: Row) -> Row:
    """Some versions give an empty table as an empty list."""
    return row | {"arguments": row.get("arguments") or {}}


def _going_with(
    own: list[Binding], every: list[Binding], temporary: list[Exchange]
) -> tuple[list[Exchange], list[Binding]]:
    """An auto-delete exchange goes with its last binding, and takes the bindings to it along."""
    exchanges: list[Exchange] = []
    upstream: list[Binding] = []
    while True:
        going = set(map(id, own + upstream))
        losing = {each.source for each in own + upstream}
        losing -= {each.source for each in every if id(each) not in going}
        if not (more := [e for e in temporary if e.name in losing and e not in exchanges]):
            return exchanges, upstream
        exchanges += more
        ends = {("exchange", each.name) for each in more}
        upstream += [each for each in every if (each.destination_type, each.destination) in ends]
