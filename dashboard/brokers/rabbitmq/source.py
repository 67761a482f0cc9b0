"""A queue that we are about to take messages from, and how that can be done without harm."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.policy import Inspection
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.read.taking import Method, Taker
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
            raise Refused("exclusive", f"{self.name} is exclusive to the connection that made it.")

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
        if self.is_nearly_full(ready):
            return (
                f"{self.name} is at or near its length limit, so handing messages back could drop "
                "some. Move them to a queue with room, and look there."
            )
        return None

    def is_nearly_full(self, ready: int) -> bool:
        policy, arriving = self.policy, 30 * (self.queue.in_rate or 0)
        size = self.inspection.size_bytes + arriving * (self.inspection.typical_bytes or 0)
        limits = ((ready + arriving, policy.max_length), (size, policy.max_bytes))
        near = any(most is not None and used >= _NEARLY_FULL * most for used, most in limits)
        return near and ready > 0 and policy.overflow == "drop-head"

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
        method: Method = "consume" if window and not policy.auto_delete else "get"
        if policy.single_active_consumer and policy.type == "quorum":
            if consumers:
                raise Refused(
                    "single-active-consumer",
                    f"{self.name} gives messages only to its active consumer. Stop that one first.",
                )
            method = "consume" if window else "single"
        elif policy.single_active_consumer:
            method = "get"
        return Taker(channel, self.name, method, window, depth)
