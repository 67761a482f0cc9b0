"""Reading many short queues whole, so that round trips go by bytes and not by queues."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command, failed
from dashboard.brokers.redis.read.ahead import ReadAhead
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.redis.read.schedules import schedule_batch
from dashboard.brokers.redis.read.sizes import SHORT_LENGTH, weigh_short
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.scans import BATCH_BYTES, Batch
from dashboard.model.names import to_bytes
from dashboard.model.queue import Queue

_MEASURED_AT_ONCE = 250
_ITEM_BYTES = 100  # what an item costs beyond its payload, to Redis and to us
_ROUND_BYTES, _ROUND_QUEUES = 2 * BATCH_BYTES, 1000
_ROUNDS_AHEAD = 2  # so that Redis prepares one reply while we go through another
_SPARE = 8  # items that may arrive between measuring a queue and reading it
_Round = list[tuple[Queue, int]]  # queues, each with the count of items to ask for


def is_plain(queue: Queue) -> bool:
    return queue.kind in SHORT_LENGTH and not (queue.framework or queue.tasks)


def read_short_queues(
    keyspace: Keyspace, queues: Sequence[Queue]
) -> Iterator[list[tuple[Queue, Batch]]]:
    """Those that were read whole, a round trip at a time. The others need a scan."""
    deployment = keyspace.deployment
    asked: deque[tuple[_Round, ReadAhead]] = deque()

    def receive() -> list[tuple[Queue, Batch]]:
        each, ahead = asked.popleft()
        with closing(ahead):
            replies = ahead.receive() or keyspace.ask([_read(*pair) for pair in each])
        return _batches(keyspace, each, replies)

    try:
        for each in _rounds(keyspace, queues):
            asked.append((each, ahead := ReadAhead(deployment.primaries(keyspace.db)[0])))
            if not deployment.clustered:
                ahead.send([_read(*pair) for pair in each])
            if len(asked) > _ROUNDS_AHEAD:
                yield receive()
        while asked:
            yield receive()
    finally:
        for _, ahead in asked:
            ahead.close()


def _rounds(keyspace: Keyspace, queues: Sequence[Queue]) -> Iterator[_Round]:
    together: _Round = []
    total = 0
    for start in range(0, len(queues), _MEASURED_AT_ONCE):
        for queue, length, size in _measured(keyspace, queues[start : start + _MEASURED_AT_ONCE]):
            total += size + length * _ITEM_BYTES
            # A reply with fewer items than were asked for shows that it is the whole queue.
            together.append((queue, length + _SPARE))
            if total >= _ROUND_BYTES or len(together) == _ROUND_QUEUES:
                yield together
                together, total = [], 0
    if together:
        yield together


def _measured(keyspace: Keyspace, queues: Sequence[Queue]) -> list[tuple[Queue, int, int]]:
    """Those that fit in a round trip, with their lengths and bytes."""
    by_key = {to_bytes(queue.name): queue for queue in queues}
    short = weigh_short(keyspace, [(key, queue.kind) for key, queue in by_key.items()])
    return [(by_key[key], n, size) for key, (n, size) in short.items() if size <= _ROUND_BYTES]


def _read(queue: Queue, count: int) -> Command:
    key = to_bytes(queue.name)
    if queue.kind == "list":
        return "LRANGE", key, 0, count - 1
    if queue.kind == "schedule":
        return "ZRANGE", key, 0, count - 1, "WITHSCORES"
    return "XRANGE", key, "-", "+", "COUNT", count


def _batches(keyspace: Keyspace, asked: _Round, replies: list[Any]) -> list[tuple[Queue, Batch]]:
    read = (
        (queue, count, _batch(keyspace, queue, reply))
        for (queue, count), reply in zip(asked, replies, strict=True)
        if not failed(reply)
    )
    return [(queue, batch) for queue, count, batch in read if len(batch.items) < count]


def _batch(keyspace: Keyspace, queue: Queue, items: list[Any]) -> Batch:
    if queue.kind == "list":
        return ListReader(keyspace, to_bytes(queue.name), push=queue.push).whole(items)
    if queue.kind == "schedule":
        return schedule_batch(items)
    return StreamReader(keyspace, queue.name).batch(items, last=True)
