"""Publishing with confirms, so that we know of each message whether it arrived."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from msgspec import Struct
from pika import spec

from dashboard.brokers.rabbitmq.change.private_exchanges import PrivateExchanges, private_name
from dashboard.brokers.rabbitmq.session import ChannelClosed, Session, amqp_name
from dashboard.brokers.rabbitmq.wire import WireProperties, encode, user_id, user_id_as_header

WINDOW = 200  # the most that a crash can repeat


class Parcel(Struct, gc=False):
    ticket: Any  # the caller's own
    exchange: str
    routing_key: Any
    body: bytes
    refusal: str | None = None  # unroutable, or rejected


def may_keep_routing_keys(session: Session, queue: str) -> bool:
    """Whether this user may make and bind an exchange. Undoing what is not there needs as much."""
    channel, exchange = session.channel(), private_name()
    try:
        channel.call("exchange_delete", exchange=exchange)
        channel.call("exchange_unbind", destination=exchange, source=exchange)
        channel.call("queue_unbind", queue=amqp_name(queue), exchange=exchange, routing_key="")
    except ChannelClosed:
        return False
    return True


def require_right_to_publish(session: Session) -> None:
    """An empty message to a queue that does not exist goes nowhere, and is refused without it."""
    sender = Sender(session, lambda _: None, lambda _: True)
    sender.send(Parcel(None, "", private_name(), b""), encode({}, {}))
    sender.drain()


class Sender:
    def __init__(
        self,
        session: Session,
        settled: Callable[[list[Parcel]], None],
        may_send_as: Callable[[str], bool],
    ) -> None:
        self.unconfirmed: dict[int, Parcel] = {}
        self._settled = settled
        self._may_send_as = may_send_as
        self._number = 0
        self._channel = session.channel("publishing")
        self._exchanges = PrivateExchanges(self._channel)
        self._channel.raw.add_on_return_callback(self._returned)
        self._channel.call("confirm_delivery", ack_nack_callback=self._confirmed)

    def route_to(self, queue: str, routing_key: Any, keep_key: bool) -> tuple[str, Any]:
        """An exchange and key that reach this queue and no other."""
        name = amqp_name(queue)
        if routing_key == name or not keep_key:
            return "", name
        return self._exchanges.to(queue), routing_key

    def send(self, parcel: Parcel, wire: bytes) -> None:
        if len(self.unconfirmed) >= WINDOW:
            self.drain(leave=WINDOW - 1)
        self._channel.check()
        self._number += 1
        self.unconfirmed[self._number] = parcel
        user = user_id(wire)  # another user's would have the broker close the channel
        properties = WireProperties(
            user_id_as_header(wire) if user and not self._may_send_as(user) else wire
        )
        self._channel.raw.basic_publish(
            parcel.exchange, parcel.routing_key, parcel.body, properties, mandatory=True
        )

    def drain(self, leave: int = 0) -> None:
        self._channel.require(lambda: len(self.unconfirmed) <= leave)

    def remove_exchanges(self) -> None:
        self._exchanges.remove()

    def _returned(self, _: object, method: Any, __: object, body: bytes) -> None:
        """A return carries no number, but comes before its confirm."""
        returned = (method.exchange, method.routing_key, body, None)
        for parcel in self.unconfirmed.values():
            if (parcel.exchange, parcel.routing_key, parcel.body, parcel.refusal) == returned:
                parcel.refusal = "unroutable"
                return

    def _confirmed(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        numbers = [last] if last in self.unconfirmed else []
        if frame.method.multiple:
            numbers = list(takewhile(lambda number: number <= last, self.unconfirmed))
        parcels = [self.unconfirmed.pop(number) for number in numbers]
        if isinstance(frame.method, spec.Basic.Nack):
            for parcel in parcels:
                parcel.refusal = "rejected"
        self._settled(parcels)
