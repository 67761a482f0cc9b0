"""A queue that we are about to take messages from, and how that can be done without harm."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dashboard.brokers.rabbitmq import known_settings, refusals
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.policy import inspect
from dashboard.brokers.rabbitmq.read.origin import Origins
from dashboard.brokers.rabbitmq.read.taking import IN_MEMORY_BYTES, Delivery, QueueReader
from dashboard.brokers.rabbitmq.session import Channel, Session
from dashboard.brokers.rabbitmq.watch.topology import Topology
from dashboard.brokers.rabbitmq.watch.watcher import Watcher
from dashboard.model.clock import monotonic
from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.queue import Queue
from dashboard.model.wording import listed

JOB_WAIT_SECONDS = 130  # for its source, since a look in progress ends within this
_UNSEEN_BYTES = 100_000  # what to allow for a message where the statistics give no size
_NEARLY_FULL = 0.8  # of a length limit
_HOLD_SECONDS = 30  # a queue must have room for what arrives in this time
_PLAIN_PRIORITY = 4  # of a message with none, in a quorum queue
_PRIORITIES_SECONDS = 10


class Source:
    def __init__(
        self,
        queue: Queue,
        endpoint: Endpoint,
        management: Management | None,
        watcher: Watcher,
        lock: threading.Lock,
        describe: Callable[[Queue, Message], Message] | None = None,
    ) -> None:
        """`describe` adds what a job framework tells of a message."""
        self.queue, self.name, self._describe = queue, queue.name, describe
        self._endpoint, self._management = endpoint, management
        self._watcher, self._lock = watcher, lock
        roles = {q.name: q.role for q in watcher.queues.values() if q.scope == queue.scope}
        topology = watcher.statistics.topologies.get(queue.scope) or Topology()
        self.origins = Origins(queue.name, topology, roles)
        self.inspect_again()

    @property
    def is_reordered_by_looks(self) -> bool:
        return self.policy.type == "quorum"

    def message(self, delivery: Delivery, message_id: str = "") -> Message:
        message = delivery.message(self.origins, message_id)
        return self._describe(self.queue, message) if self._describe else message

    def require_reachable(self) -> None:
        self._watcher.require_reachable(self.queue.scope, self.name)

    def inspect_again(self) -> None:
        self.require_reachable()
        if (inspection := inspect(self._management, self.queue.scope, self.name)) is None:
            raise Refused("gone", f"{self.name} no longer exists.")
        self.inspection, self.policy = inspection, inspection.policy
        if self.policy.exclusive:
            raise Refused(*refusals.exclusive(self.name))
        if self.policy.type not in known_settings.TYPES:
            raise Refused(*refusals.unknown_type(self.name, self.policy.type))

    @contextmanager
    def opened(self, wait_seconds: float = 8) -> Iterator[Channel]:
        """For one scan or job at a time, as the messages that one holds are hidden from another."""
        if not self._lock.acquire(timeout=wait_seconds):
            detail = f"A search or a job is working on {self.name}. Try again shortly."
            raise Refused("busy", detail)
        try:
            self.note_own_use()
            with Session(self._endpoint, self.queue.scope) as session:
                yield session.channel()
        finally:
            self.note_own_use()
            self._lock.release()

    def note_own_use(self, acks: int = 0) -> None:
        """So that the watcher does not take our deliveries and acks for a consumer's."""
        self._watcher.note_own_use(self.queue.id, acks)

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
        if policy.unknown:
            return (
                f"{self.name} has {listed([*policy.unknown])}, whose effect on a returned message "
                "is not known. Search it by rotation, or move its messages: those keep copies."
            )
        return self._danger_of_dropping(ready)

    def may_have_low_priorities(self, ready: int, *, wait: bool) -> bool:
        """Whether some of these may rank below a message that has no priority, as from 4.3.

        Only the statistics can rule that out. `wait`: give them time to count all that are ready.
        """
        if self.policy.type != "quorum" or self.inspection.version < (4, 3):
            return False
        has_statistics = self.inspection.size_bytes is not None
        deadline = monotonic() + (_PRIORITIES_SECONDS if wait and has_statistics else 0)
        while sum((counts := self.inspection.by_priority).values()) < ready:
            if monotonic() >= deadline:
                return True
            time.sleep(0.25)
            self.inspect_again()
        return any(count and int(level) < _PLAIN_PRIORITY for level, count in counts.items())

    def survives_return(self, delivery: Delivery) -> bool:
        """Whether handing this one back is sure to leave it, and all others, in the queue."""
        policy = self.policy
        if policy.unknown or (policy.is_limited and policy.overflow == "drop-head"):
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
        policy, arriving = self.policy, _HOLD_SECONDS * (self.queue.figures.in_rate or 0)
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
        """Also true if its size is unknown, as it is with the statistics off."""
        most, size = self.policy.max_bytes, self.inspection.size_bytes
        if most is None or size is None:
            return most is not None
        return size + arriving * (self.inspection.typical_bytes or 0) >= _NEARLY_FULL * most

    @property
    def _fullness(self) -> str:
        if self.policy.max_bytes is not None and self.inspection.size_bytes is None:
            return f"This broker's statistics are off, and {self.name} may be at its limit in bytes"
        return f"{self.name} is at or near its length limit"

    def prefetch(self, most: int) -> int:
        guess = _UNSEEN_BYTES if self.inspection.size_bytes is None else 1
        return max(1, min(most, IN_MEMORY_BYTES // (self.inspection.typical_bytes or guess)))

    def require_deliveries(self, consumers: int) -> None:
        if self.policy.single_active_consumer and self.policy.type == "quorum" and consumers:
            detail = f"{self.name} gives messages only to its active consumer. Stop that one first."
            raise Refused("single-active-consumer", detail)

    def reader(
        self,
        channel: Channel,
        depth: int,
        consumers: int,
        prefetch: int | None,
        *,
        may_widen: bool = False,
    ) -> QueueReader:
        self.require_deliveries(consumers)
        return QueueReader(channel, self.name, self.inspection, depth, prefetch, may_widen)
