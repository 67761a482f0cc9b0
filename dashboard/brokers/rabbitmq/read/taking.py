"""Taking messages from the head of a queue, and settling them."""

import uuid
from collections import deque
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from pika import spec

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.session import REPLY_SECONDS, Channel, amqp_name
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.brokers.rabbitmq.watch.topology import text
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.names import to_text

# consume: fastest. get: one at a time, and leaves an auto-delete queue alone.
# single: one at a time, where basic.get is refused.
Method = Literal["consume", "get", "single"]
_PREFETCH_SECONDS = 0.1  # after which the queue has no more to give
# From 4.3 a quorum queue takes back what is held past its timeout, and then ignores the
# acknowledgement without a word. A consumer's own timeout replaces the queue's.
_NO_TIMEOUT = {"x-consumer-timeout": 7 * 86_400_000}


class Delivery(Struct, gc=False):
    tag: int
    exchange: str
    routing_key: Any  # as pika gives it: text, or bytes if it is not UTF-8
    wire: bytes
    body: bytes

    @classmethod
    def of(cls, method: Any, properties: Any, body: bytes) -> "Delivery":
        return cls(method.delivery_tag, method.exchange, method.routing_key, properties.wire, body)

    def fingerprint(self) -> str:
        return wire.fingerprint(self.wire, self.routing_key, self.body)

    def message(self, origins: Origins, message_id: str = "") -> Message:
        headers, properties = wire.decode(self.wire)
        stamp, key = properties.get("timestamp", 0), self.routing_key
        count = headers.get("x-delivery-count")
        return Message(
            id=message_id,
            body=self.body,
            headers=headers,
            properties=properties,
            wire=self.wire,
            exchange=text(str(self.exchange)),
            routing_key=text(key) if isinstance(key, str) else to_text(key),
            at=stamp if 1e9 < stamp < 4e9 else None,
            deliveries=count if isinstance(count, int) else None,
            origin=origins.of(headers)[0],
        )


class Taker:
    """Gives out at most `depth` messages. Each must then be held, or acknowledged."""

    def __init__(
        self,
        channel: Channel,
        queue: str,
        method: Method,
        window: int,
        depth: int,
        *,
        single_method: Method,
        lifts_timeout: bool,
    ) -> None:
        self.channel = channel
        self.taken = self._handed_back = 0
        self._queue, self._method, self._depth = queue, method, depth
        self._window = self._full_window = max(1, min(window, depth))
        self._single_method = single_method
        self._arguments = _NO_TIMEOUT if lifts_timeout else None
        self._arrived: deque[Delivery] = deque()
        self._unsettled: dict[int, None] = {}
        self._consumer: str | None = None
        self._credited: set[int] = set()  # what the present consumer has outstanding
        self._held = 0  # of those, how many will not be acknowledged
        self._got: bool | None = None
        channel.raw.add_callback(self._empty, [spec.Basic.GetEmpty], one_shot=False)

    @property
    def received(self) -> int:
        """And not handed back."""
        return self.taken + len(self._arrived) - self._handed_back

    def next(self, *, singly: bool = False) -> Delivery | None:
        """`singly`: take no more than this one, where the queue allows it."""
        if self.taken >= self._depth:
            return None
        if not self._arrived:
            method = self._single_method if singly else self._method
            self._get() if method == "get" else self._await_delivery(method)
        if not self._arrived:
            self._depth = self.taken
            return None
        self.taken += 1
        return self._arrived.popleft()

    def hold(self, delivery: Delivery) -> None:
        self._held += delivery.tag in self._credited

    def ack(self, tags: list[int]) -> None:
        if not tags or not self.channel.raw.is_open:
            return
        if tags == list(islice(self._unsettled, len(tags))):
            self.channel.raw.basic_ack(tags[-1], multiple=True)
        else:
            for tag in tags:
                self.channel.raw.basic_ack(tag)
        self._credited.difference_update(tags)
        for tag in tags:
            del self._unsettled[tag]

    def await_prefetch(self) -> None:
        """Until no delivery is on its way, so that `received` agrees with the queue's length."""
        self.channel.session.wait(
            lambda: not self._consumer or len(self._credited) >= self._window, _PREFETCH_SECONDS
        )

    def finish(self) -> None:
        """Hand back all the rest at once, which keeps a classic queue's order."""
        self._cancel()
        self.channel.check()
        ready, consumers = self.channel.depth(self._queue)  # proves that our acks have arrived
        if self._unsettled:
            self.channel.raw.basic_nack(max(self._unsettled), multiple=True, requeue=True)
            self._await_return(ready + len(self._unsettled), patience=0.1 if consumers else 1)
            self._handed_back, self._unsettled = len(self._unsettled), {}

    def _await_return(self, expected: int, patience: float) -> None:
        """The broker counts before it requeues, and the next pass would stop short of the end."""
        highest, rose_at = 0, monotonic()
        while (ready := self.channel.depth(self._queue)[0]) < expected:
            if ready > highest:
                highest, rose_at = ready, monotonic()
            elif monotonic() - rose_at > patience:  # taken by a consumer, or expired
                return
            self.channel.session.wait(lambda: False, 0.005)

    def _get(self) -> None:
        self.channel.check()
        self._got = None
        self.channel.raw.basic_get(amqp_name(self._queue), self._receive)
        self.channel.require(lambda: self._got is not None)

    def _empty(self, _: object) -> None:
        self._got = False

    def _receive(self, _: object, method: Any, properties: Any, body: bytes) -> None:
        tag = method.delivery_tag
        self._arrived.append(Delivery.of(method, properties, body))
        self._unsettled[tag] = None
        self._credited.add(tag)
        self._got = True

    def _await_delivery(self, method: Method) -> None:
        self._window = 1 if method == "single" else self._full_window
        quiet_since, empty_since = monotonic(), None
        while not self._arrived:
            self._give_credit()
            if self.channel.session.wait(lambda: self._arrived or self._is_starved(), 0.1):
                continue
            ready, consumers = self.channel.depth(self._queue)
            now = monotonic()
            empty_since = None if ready else empty_since or now
            # With no other consumer to take them, deliveries are more likely still on their way.
            if empty_since and now - empty_since >= (0.2 if consumers > 1 else 1):
                break
            if now - quiet_since > REPLY_SECONDS:
                detail = f"RabbitMQ hands out no messages from {self._queue}, though it has some."
                raise Refused("no-deliveries", detail)
        if method == "single":
            self._cancel()

    def _is_starved(self) -> bool:
        return len(self._credited) >= self._window and 2 * self._held >= self._window

    def _give_credit(self) -> None:
        """Held messages use up a consumer's prefetch. A new consumer starts with all of it."""
        if self._consumer and self._is_starved():
            self._cancel()
        if self._consumer is None:
            self._credited, self._held = set(), 0
            self._consumer = f"{OWN_TAG}{uuid.uuid4().hex[:12]}"
            self.channel.call("basic_qos", prefetch_count=self._window)
            self.channel.call(
                "basic_consume",
                queue=amqp_name(self._queue),
                on_message_callback=self._receive,
                consumer_tag=self._consumer,
                arguments=self._arguments,
            )

    def _cancel(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer in self.channel.raw.consumer_tags:
            self.channel.call("basic_cancel", consumer_tag=consumer)
