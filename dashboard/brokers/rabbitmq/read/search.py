"""Searching many RabbitMQ queues. Nobody weighs each look, so only harmless ones are taken."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.scans import Batches
from dashboard.brokers.searching import (
    News,
    Scanner,
    Searching,
    Wanted,
    search_scan,
    search_states,
)
from dashboard.model.errors import Unavailable
from dashboard.model.message import MessageState
from dashboard.model.queue import Queue
from dashboard.model.search import NOT_LOOKED_AT
from dashboard.model.wording import listed

_MAX_WITHHELD = 5000  # a look at so many takes about a second
_ELSEWHERE = "Its own page can search it."
# The RabbitMQ queue that holds the messages of a state, if they are in one.
HolderOf = Callable[[Queue, MessageState], Queue | None]


def search_queues(
    endpoint: Endpoint, queues: Sequence[Queue], wanted: Wanted, scan: Scanner, holder_of: HolderOf
) -> Searching:
    def search_state(queue: Queue, state: MessageState) -> Iterator[News]:
        read = partial(scan, queue, wanted.selection(queue, state))
        if not (holder := holder_of(queue, state)):
            yield from search_scan(queue, state, read(), wanted.scans)
        elif why := _why_closed(holder, wanted):
            yield News(queue, skipped=why)
        elif _type_of(holder) == "stream":
            yield from search_scan(queue, "history", read(), wanted.scans)
        else:
            ready, consumers = depths.of(holder)
            yield News(queue, skipped=_why_hidden(holder, ready, consumers))
            if ready and (harm := _harm_of_looking(holder, ready, consumers)):
                yield News(queue, skipped=harm)
            elif ready:
                batches = _to_the_end(read()) if _type_of(holder) == "quorum" else read()
                yield from search_scan(queue, state, batches, wanted.scans)

    ids = {queue.id for queue in queues}
    with closing(_Depths(endpoint)) as depths:
        for queue in sorted(queues, key=lambda each: (each.scope, each.figures.length or 0)):
            if queue.part_of in ids:  # its messages are found as that queue's tasks
                yield News(queue, is_done=True)
            else:
                yield from search_states(queue, partial(search_state, queue))


def _type_of(queue: Queue) -> str | None:
    return queue.policy.type if queue.policy else None


def _why_closed(queue: Queue, wanted: Wanted) -> str | None:
    """Why it may not be read at all."""
    if not wanted.look:
        return NOT_LOOKED_AT
    if queue.is_down:
        return queue.error
    if not queue.policy:
        return "Its settings cannot be read, so a look could lose messages."
    if not queue.read_by and queue.policy.exclusive:
        return "It is exclusive to its connection."
    if unknown := queue.policy.unknown:
        return f"It has {listed([*unknown])}, whose effect on a look is not known."
    if wanted.is_read_only and queue.policy.type != "stream":
        return "A look touches the messages, and this broker is read-only."
    return None


def _why_hidden(queue: Queue, ready: int, consumers: int) -> str | None:
    """Why it may have messages besides the ready ones, which are all that a look can see."""
    figures = queue.figures
    if consumers:
        is_idle = figures.in_flight == 0 and not figures.out_rate and ready == figures.ready
        return None if is_idle else "RabbitMQ does not show the messages that consumers hold."
    if figures.length and figures.length > (figures.ready or 0):
        return "Some of its messages are held or delayed, and RabbitMQ does not show those."
    return None


def _harm_of_looking(queue: Queue, ready: int, consumers: int) -> str | None:
    """Harm short of losing a message. Every look already refuses where it could lose one."""
    if queue.read_by == "rotate":
        return "A look would count as a failed delivery. Its own page can search it by rotation."
    if queue.role == "delay" and queue.policy and queue.policy.ttl_ms is None:
        return f"A look would release messages that are overdue behind the head. {_ELSEWHERE}"
    if consumers and ready > _MAX_WITHHELD:
        return f"A look would keep its backlog from its consumers. {_ELSEWHERE}"
    if _type_of(queue) == "quorum" and (queue.figures.in_rate or ready > _MAX_WITHHELD):
        return f"A look could change the order of this quorum queue. {_ELSEWHERE}"
    return None


def _to_the_end(batches: Batches) -> Batches:
    """A quorum queue puts what is handed back last, so only a whole look keeps its order."""
    with closing(batches):
        try:
            for batch in batches:  # noqa: UP028 (`yield from` would close them first)
                yield batch
        except GeneratorExit:
            deque(batches, 0)


class _Depths:
    """Fresh counts over one connection, which spares each empty queue a connection of its own."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._open: tuple[str, Session] | None = None

    def of(self, queue: Queue) -> tuple[int, int]:
        """Messages ready, and consumers."""
        was_connected = self._open is not None
        try:
            return self._ask(queue)
        except Unavailable:
            self.close()
            if was_connected and len(self._endpoint.nodes.given) > 1:
                return self._ask(queue)  # another node may serve
            raise

    def _ask(self, queue: Queue) -> tuple[int, int]:
        if not (self._open and self._open[0] == queue.scope):
            self.close()
            self._open = queue.scope, Session(self._endpoint, queue.scope, heartbeat=False)
        return self._open[1].spare_channel().depth(queue.name)

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None
