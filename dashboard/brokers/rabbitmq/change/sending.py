"""Publishing with confirms, so that we know of each message whether it arrived."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct
from pika import spec

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.private_exchanges import PrivateExchanges, private_name
from dashboard.brokers.rabbitmq.change.targets import Target, Targets
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.session import Session, amqp_name

T = TypeVar("T")
WINDOW = 200  # the most that are unconfirmed at once, and so the most that a crash can repeat


class Outgoing(Struct, Generic[T], gc=False):
    item: T  # by which the caller knows this message
    exchange: str
    routing_key: Any
    body: bytes
    failure: Literal["unroutable", "rejected"] | None = None


class Sender(Generic[T]):
    def __init__(
        self,
        session: Session,
        on_confirm: Callable[[list[Outgoing[T]]], None],
        targets: Targets | None,
        observer: QueueObserver | None = None,
        window: int = WINDOW,
    ) -> None:
        """`on_confirm` is also given those that failed. It runs during any wait on the session."""
        self.unconfirmed: dict[int, Outgoing[T]] = {}  # by the number that the confirm will have
        self._on_confirm, self._targets, self._observer = on_confirm, targets, observer
        self._published, self._window = 0, window
        self._channel = session.channel("publishing")
        self._exchanges = PrivateExchanges(self._channel)
        self._channel.raw.add_on_return_callback(self._returned)
        self._channel.call("confirm_delivery", ack_nack_callback=self._confirmed)

    def send_to(
        self,
        target: Target,
        item: T,
        key: object,
        properties: bytes,
        body: bytes,
        is_followed: bool = True,
    ) -> None:
        """Publish to this queue and no other, with this routing key if the user's rights allow."""
        if self._observer and is_followed:
            self._observer.expect(target, key, properties, body)
        exchange, name = "", amqp_name(target.name)
        if key != name and target.keeps_keys:
            exchange = self._exchanges.to(target.name)
        target.note_sent(len(body))
        self.send(Outgoing(item, exchange, key if exchange else name, body), properties)

    def send(self, message: Outgoing[T], properties: bytes) -> None:
        if len(self.unconfirmed) >= self._window:
            self.drain(leave=self._window - 1)
        self._channel.check()
        self._published += 1
        self.unconfirmed[self._published] = message
        if self._targets and self._targets.forbidden_user_id(properties):
            properties = wire.user_id_as_header(properties)
        self._channel.publish(message.exchange, message.routing_key, properties, message.body)

    def drain(self, leave: int = 0) -> None:
        """Wait until no more than `leave` are unconfirmed."""
        self._channel.require(lambda: len(self.unconfirmed) <= leave)

    def remove_exchanges(self) -> None:
        """For a job that may now wait for minutes."""
        if self._observer:
            self._observer.once_counted(self._exchanges.remove)
        else:
            self._exchanges.remove()

    def finish(self, *, is_settled: bool) -> None:
        """`is_settled`: the session holds no message, so it can stay open for the observer."""
        if self._observer and is_settled:
            self._channel.session.outlives_block = True
            self.remove_exchanges()
            self._observer.once_counted(self._channel.session.close)
        else:
            self._exchanges.remove()

    def _returned(self, _: object, method: Any, __: object, body: bytes) -> None:
        """A return has no number, but precedes its confirm, so it is matched by its content."""
        returned = (method.exchange, method.routing_key, body)
        for each in self.unconfirmed.values():
            if not each.failure and (each.exchange, each.routing_key, each.body) == returned:
                each.failure = "unroutable"
                return

    def _confirmed(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        numbers = [last] if last in self.unconfirmed else []
        if frame.method.multiple:
            numbers = list(takewhile(lambda number: number <= last, self.unconfirmed))
        confirmed = [self.unconfirmed.pop(number) for number in numbers]
        if isinstance(frame.method, spec.Basic.Nack):
            for each in confirmed:
                each.failure = "rejected"
        self._on_confirm(confirmed)


def require_right_to_publish(session: Session) -> None:
    """Tests the right with an empty message to a queue that does not exist, which goes nowhere."""
    sender = Sender[None](session, lambda _: None, None)
    sender.send(Outgoing(None, "", private_name(), b""), wire.encode({}, {}))
    sender.drain()
