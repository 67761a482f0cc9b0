"""Taking messages from the head of a queue, and settling them."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from msgspec import Struct
from pika import spec

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.policy import Inspection
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.session import REPLY_SECONDS, Channel, amqp_name
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.brokers.rabbitmq.watch.topology import display_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.names import to_text

IN_MEMORY_BYTES = 16_000_000  # about the most that a window of messages may take
_WIDEST_PREFETCH = 8000
_CATCH_UP_EVERY = 50  # deliveries
_PREFETCH_SECONDS = 0.1  # after so long with no delivery, none is taken to be on its way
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
        return origins.describe(self.undescribed(message_id))

    def undescribed(self, message_id: str = "") -> Message:
        """Without what it says of a failure."""
        headers, properties = wire.decode(self.wire)
        stamp, key = properties.get("timestamp", 0), self.routing_key
        count = headers.get("x-delivery-count")
        return Message(
            id=message_id,
            body=self.body,
            headers=headers,
            properties=properties,
            wire=self.wire,
            exchange=display_name(str(self.exchange)),
            routing_key=display_name(key) if isinstance(key, str) else to_text(key),
            at=stamp if 1e9 < stamp < 4e9 else None,
            deliveries=count if isinstance(count, int) else None,
        )


def subscribe(
    channel: Channel, queue: str, prefetch: int, receive: Callable[[Delivery], None], arguments: Any
) -> str:
    """Returns the consumer's tag, by which the watcher knows it for one of ours."""
    tag = f"{OWN_TAG}{uuid.uuid4().hex[:12]}"
    channel.call("basic_qos", prefetch_count=prefetch)
    channel.consume(queue, tag, lambda *parts: receive(Delivery(*parts)), arguments)
    return tag


class QueueReader:
    """Gives out at most `depth` messages. Each must then be held, or acknowledged.

    With a prefetch it subscribes, which is fastest. Without one, or where a subscription would do
    harm (its end deletes an auto-delete queue), it asks for each message by basic.get. Where that
    cannot be used, it subscribes for one message and cancels.
    """

    def __init__(
        self,
        channel: Channel,
        queue: str,
        seen: Inspection,
        depth: int,
        prefetch: int | None,
        may_widen: bool,
    ) -> None:
        """`may_widen`: the prefetch may grow while messages are held, as nothing relies on it."""
        policy, is_quorum = seen.policy, seen.policy.type == "quorum"
        is_timed, is_single = policy.consumer_timeout_ms is not None, policy.single_active_consumer
        # Only a consumer can lift a timeout. Where none can, nothing is fetched ahead.
        lifts_timeout = is_quorum and seen.version >= (4, 3)
        self._can_get = not ((is_quorum and is_single) or (is_timed and lifts_timeout))
        must_get = self._can_get and (policy.auto_delete or is_single or is_timed)
        self._prefetch = None if must_get else prefetch
        self._may_widen = may_widen and policy.type == "classic"
        self._typical_bytes, self._received_bytes = seen.typical_bytes or 0, 0
        self.taken = self._handed_back = 0
        self._is_idle_quorum = is_quorum and not seen.consumers
        self._channel, self._queue, self._depth = channel, queue, depth
        self._arguments = _NO_TIMEOUT if lifts_timeout else None
        self._arrived: deque[Delivery] = deque()
        self._unsettled: dict[int, None] = {}  # delivery tags, in order
        self._consumer: str | None = None
        self._credit = 1  # the present consumer's prefetch
        self._outstanding: set[int] = set()  # the delivery tags that use up that credit
        self._held = 0  # how many of those will not be acknowledged
        self._was_empty = False  # at the last basic.get
        channel.raw.add_callback(self._note_empty, [spec.Basic.GetEmpty], one_shot=False)

    @property
    def out_of_queue(self) -> int:
        """How many the broker has delivered to us, less those that were handed back."""
        return self._received - self._handed_back

    @property
    def _received(self) -> int:
        return self.taken + len(self._arrived)

    @property
    def upcoming(self) -> Iterable[Delivery]:
        """Those that have arrived, and that `next` has yet to give out."""
        return self._arrived

    def next(self, *, singly: bool = False) -> Delivery | None:
        """`singly`: take no more than this one, where the queue allows it."""
        if self.taken >= self._depth:
            return None
        if not self._arrived:
            if self._prefetch and not singly:
                self._await_delivery()
            elif self._can_get:
                self._get()
            else:
                self._await_delivery(credit=1)
                self._cancel()
        elif self._consumer and not self.taken % _CATCH_UP_EVERY:
            self._catch_up()
        if not self._arrived:
            self._depth = self.taken
            return None
        self.taken += 1
        return self._arrived.popleft()

    def hold(self, delivery: Delivery) -> None:
        """This one stays unacknowledged until `finish` hands it back."""
        self._held += delivery.tag in self._outstanding

    def ack(self, tags: list[int]) -> None:
        if not tags or not self._channel.raw.is_open:
            return
        if tags == list(islice(self._unsettled, len(tags))):
            self._channel.raw.basic_ack(tags[-1], multiple=True)
        else:
            for tag in tags:
                self._channel.raw.basic_ack(tag)
        self._outstanding.difference_update(tags)
        for tag in tags:
            del self._unsettled[tag]

    def await_prefetch(self) -> None:
        """Wait until no delivery is on its way, so that `out_of_queue` is exact."""
        before = None
        while before != (before := len(self._arrived)):
            self._channel.session.wait(
                lambda: not self._consumer or len(self._outstanding) >= self._credit,
                _PREFETCH_SECONDS,
            )

    def finish(self) -> None:
        """Hand back all the rest at once, which keeps a classic queue's order."""
        self._cancel()
        self._channel.check()
        ready, consumers = self._channel.depth(self._queue)  # proves that our acks have arrived
        if self._unsettled:
            self._channel.raw.basic_nack(max(self._unsettled), multiple=True, requeue=True)
            patience = 0.1 if consumers else 1.0
            # A quorum queue counts none of them until it has read them all back from its log,
            # and until then it may still count us as a consumer.
            if self._is_idle_quorum:
                patience = 1 + len(self._unsettled) / 1000
            self._await_return(ready + len(self._unsettled), patience)
            self._handed_back, self._unsettled = len(self._unsettled), {}

    def _await_return(self, expected: int, seconds: float) -> None:
        """The queue's count lags a requeue, so the next pass would stop short of the end."""
        highest, rose_at = 0, monotonic()
        while (ready := self._channel.depth(self._queue)[0]) < expected:
            if ready > highest:
                highest, rose_at = ready, monotonic()
            elif monotonic() - rose_at > seconds:  # taken by a consumer, or expired
                return
            self._channel.session.pause(0.005)

    def _get(self) -> None:
        self._channel.check()
        self._was_empty = False
        self._channel.raw.basic_get(
            amqp_name(self._queue), lambda _, *parts: self._receive(Delivery.of(*parts))
        )
        self._channel.require(lambda: self._arrived or self._was_empty)

    def _note_empty(self, _: object) -> None:
        self._was_empty = True

    def _receive(self, delivery: Delivery) -> None:
        self._arrived.append(delivery)
        self._received_bytes += len(delivery.body) + len(delivery.wire)
        self._unsettled[delivery.tag] = None
        self._outstanding.add(delivery.tag)

    def _await_delivery(self, credit: int | None = None) -> None:
        quiet_since, empty_since = monotonic(), None
        while not self._arrived:
            self._give_credit(credit)
            if self._channel.session.wait(lambda: self._arrived or self._is_starved(), 0.1):
                continue
            ready, consumers = self._channel.depth(self._queue)
            now = monotonic()
            empty_since = None if ready else empty_since or now
            # With no other consumer to take them, deliveries are more likely still on their way.
            if empty_since and now - empty_since >= (0.2 if consumers > 1 else 1):
                break
            if now - quiet_since > REPLY_SECONDS:
                detail = f"RabbitMQ hands out no messages from {self._queue}, though it has some."
                raise Refused("no-deliveries", detail)

    def _catch_up(self) -> None:
        """Give the broker work to do while we go through the deliveries that have arrived."""
        self._channel.session.pause(0)
        if self._received < self._depth:
            self._give_credit()

    def _is_starved(self) -> bool:
        return len(self._outstanding) >= self._credit and 2 * self._held >= self._credit

    def _give_credit(self, credit: int | None = None) -> None:
        """Held messages use up a consumer's prefetch. A new consumer starts with all of it."""
        if self._consumer and self._is_starved():
            self._cancel()
            self._widen()
        if self._consumer is None:
            self._credit = credit or max(1, min(self._prefetch or 1, self._depth - self._received))
            self._outstanding, self._held = set(), 0
            self._consumer = subscribe(
                self._channel, self._queue, self._credit, self._receive, self._arguments
            )

    def _widen(self) -> None:
        """A classic queue goes through all that is handed back once for each consumer that had any.

        So with a fixed prefetch, a look would cost the broker the square of its depth.
        """
        if self._may_widen and self._prefetch:
            size = max(1, self._typical_bytes, self._received_bytes // self._received)
            wider = min(2 * self._prefetch, _WIDEST_PREFETCH, IN_MEMORY_BYTES // size)
            self._prefetch = max(self._prefetch, wider)

    def _cancel(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            self._channel.cancel(consumer)
