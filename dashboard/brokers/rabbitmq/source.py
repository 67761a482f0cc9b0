"""A queue that we are about to take messages from, and how that can be done without harm."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dashboard.brokers.rabbitmq import refusals
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.policy import Inspection
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.read.taking import Delivery, Method, Taker
from dashboard.brokers.rabbitmq.session import Channel, Session
from dashboard.model.errors import Refused
from dashboard.model.queue import Queue

_WINDOW_BYTES = 16_000_000
_NEARLY_FULL = 0.8


class Source:
    def __init__(
        self,
        queue: Queue,
        inspect: Callable[[], Inspection | None],
        endpoint: Endpoint,
        origins: Origins,
        turn: threading.Lock,
        touch: Callable[[str, int], None],
    ) -> None:
        self.queue, self.name, self.endpoint = queue, queue.name, endpoint
        self.origins = origins
        self._inspect, self._turn, self._touch = inspect, turn, touch
        self.inspect_again()

    @property
    def is_reordered_by_looks(self) -> bool:
        return self.policy.type == "quorum"

    def inspect_again(self) -> None:
        if (inspection := self._inspect()) is None:
            raise Refused("gone", f"{self.name} no longer exists.")
        self.inspection, self.policy = inspection, inspection.policy
        if self.policy.exclusive:
            raise Refused(*refusals.exclusive(self.name))

    @contextmanager
    def opened(self, patience: float = 8) -> Iterator[Channel]:
        """One at a time: what one of us holds, another would take to be missing."""
        if not self._turn.acquire(timeout=patience):
            raise Refused(
                "busy", f"A search or a job is working on {self.name}. Try again shortly."
            )
        try:
            self.touch()
            with Session(self.endpoint, self.queue.scope) as session:
                yield session.channel()
        finally:
            self.touch()
            self._turn.release()

    def touch(self, acks: int = 0) -> None:
        self._touch(self.queue.id, acks)

    def harm_of_handing_back(self, ready: int) -> str | None:
        policy = self.policy
        if policy.delivery_limit is not None:
            return (
                f"{self.name} drops a message after {policy.delivery_limit} returns, and a look "
                "is one. Search it by rotation, or move its messages: those never hand one back."
            )
        if policy.delays_what_is_handed_back:
            return (
                f"{self.name} delays a message that is returned, and a look returns each one. "
                "Search it by rotation, or move its messages: those never hand one back."
            )
        return self._danger_of_dropping(ready)

    def survives_return(self, delivery: Delivery) -> bool:
        """Whether handing this one back is sure to leave it, and all others, in the queue."""
        policy = self.policy
        if policy.is_limited and policy.overflow == "drop-head":
            return False
        if policy.delivery_limit is None or self.inspection.version >= (4, 3):
            return True  # from 4.3 a nack uses up no delivery
        return (delivery.message(self.origins).deliveries or 0) < policy.delivery_limit

    def harm_of_rotating(self, ready: int) -> str | None:
        """Why a message that is taken might not fit in again at the tail."""
        policy = self.policy
        if policy.overflow == "drop-head" or not ready:
            return self._danger_of_dropping(ready)
        # A quorum queue lets in more than its limit, and then nothing until it is well below it.
        waiting = ready + self.inspection.withheld
        over = policy.max_length is not None and waiting > policy.max_length
        if policy.type == "quorum" and (over or self._is_near_byte_limit(0)):
            return (
                f"{self._fullness}, so might not take back a message that was taken out. "
                "Raise its limit, or move its messages to a queue with room and search there."
            )
        return None

    def _danger_of_dropping(self, ready: int) -> str | None:
        policy, arriving = self.policy, 30 * (self.queue.figures.in_rate or 0)
        waiting = ready + self.inspection.withheld + arriving
        near = policy.max_length is not None and waiting >= _NEARLY_FULL * policy.max_length
        near = near or self._is_near_byte_limit(arriving)
        if near and ready and policy.overflow == "drop-head":
            return (
                f"{self._fullness}, so handing messages back could drop some. "
                "Move them to a queue with room, and look there."
            )
        return None

    def _is_near_byte_limit(self, arriving: float) -> bool:
        """Or may be, since with statistics off nothing tells a queue's size."""
        most, size = self.policy.max_bytes, self.inspection.size_bytes
        if most is None or size is None:
            return most is not None
        return size + arriving * (self.inspection.typical_bytes or 0) >= _NEARLY_FULL * most

    @property
    def _fullness(self) -> str:
        if self.policy.max_bytes is not None and self.inspection.size_bytes is None:
            return f"This broker's statistics are off, and {self.name} may be at its limit in bytes"
        return f"{self.name} is at or near its length limit"

    def window(self, most: int) -> int:
        return max(1, min(most, _WINDOW_BYTES // (self.inspection.typical_bytes or 1)))

    def looker(self, channel: Channel, most: int) -> tuple[Taker, int]:
        """A taker whose messages may be handed back, and how many are ready."""
        ready, consumers = channel.depth(self.name)
        if harm := self.harm_of_handing_back(ready):
            raise Refused("look-would-harm", harm)
        return self.taker(channel, min(ready, most), consumers, self.window(1000)), ready

    def taker(self, channel: Channel, depth: int, consumers: int, window: int) -> Taker:
        """A window of 0 takes a message only when it is asked for."""
        policy = self.policy
        is_quorum, is_timed = policy.type == "quorum", policy.consumer_timeout_ms is not None
        if policy.single_active_consumer and is_quorum and consumers:
            raise Refused(
                "single-active-consumer",
                f"{self.name} gives messages only to its active consumer. Stop that one first.",
            )
        # Only a consumer can lift a timeout. Where none can, nothing is fetched ahead.
        lifts_timeout = is_quorum and self.inspection.version >= (4, 3)
        must_consume = is_quorum and (policy.single_active_consumer or (is_timed and lifts_timeout))
        must_get = not must_consume and (
            policy.auto_delete or policy.single_active_consumer or is_timed
        )
        single: Method = "single" if must_consume else "get"
        method: Method = "consume" if window and not must_get else single
        return Taker(
            channel,
            self.name,
            method,
            window,
            depth,
            single_method=single,
            lifts_timeout=lifts_timeout,
        )
