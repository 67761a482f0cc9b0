"""The same messages through four kinds of queue, with the same crash in each."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from dashboard.demo.clients import Amqp, read_group

MESSAGES = range(1, 11)
CRASH_ON = 4
SENT_WHILE_DOWN = (5, 6, 7)
_NAME = "lab.compare"
_LIST, _STREAM = f"{_NAME}.list", f"{_NAME}.stream"

# A consumer connects, calls back to say so, and yields each message that it gets. It acknowledges
# a message when it is resumed, so closing it is a crash.
Connected = Callable[[], object]
Consumer = Callable[[Connected], Generator[int]]


class CrashTest:
    def __init__(self, title: str, why: str, send: Callable[[int], object], consumer: Consumer):
        self.title, self.why, self._send = title, why, send
        self.deliveries: Counter[int] = Counter()
        self.finished: set[int] = set()
        self._consume(consumer, MESSAGES[:CRASH_ON], crash_on=CRASH_ON)
        self._send_all(SENT_WHILE_DOWN)
        self._consume(consumer, MESSAGES[SENT_WHILE_DOWN[-1] :], crash_on=None)
        self.lost = len(set(MESSAGES) - self.finished)
        self.repeated = sum(count > 1 for count in self.deliveries.values())

    def _send_all(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._send(number)

    def _consume(self, consumer: Consumer, sent_meanwhile: range, crash_on: int | None) -> None:
        with closing(consumer(partial(self._send_all, sent_meanwhile))) as received:
            for number in received:
                self.deliveries[number] += 1
                if number == crash_on:
                    return
                self.finished.add(number)


def compare(redis: Any, amqp: Amqp | None) -> list[CrashTest]:
    try:
        tests = [_pub_sub(redis), _list(redis), _stream(redis)]
        return [*tests, _rabbitmq(amqp)] if amqp else tests
    finally:
        redis.delete(_LIST, _STREAM)
        if amqp:
            amqp.call("queue_delete", queue=_NAME)


def _pub_sub(redis: Any) -> CrashTest:
    def consumer(connected: Connected) -> Generator[int]:
        with redis.pubsub() as listener:
            listener.subscribe(_NAME)
            listener.get_message(timeout=5)  # Redis confirms the subscription
            connected()
            while message := listener.get_message(timeout=0.3):
                yield int(message["data"])

    why = (
        "Nothing is stored, so what the consumer held and what was sent while it was down are gone."
    )
    return CrashTest("Pub/Sub", why, partial(redis.publish, _NAME), consumer)


def _list(redis: Any) -> CrashTest:
    def consumer(connected: Connected) -> Generator[int]:
        connected()
        while popped := redis.rpop(_LIST):
            yield int(popped)

    why = "The list keeps what waits, but a popped job exists only in the consumer that crashed."
    return CrashTest("List", why, partial(redis.lpush, _LIST), consumer)


def _stream(redis: Any) -> CrashTest:
    def consumer(connected: Connected) -> Generator[int]:
        connected()
        while entries := read_group(redis, _STREAM, "group", "worker"):
            entry_id, fields = entries[0]
            yield int(fields["n"])
            redis.xack(_STREAM, "group", entry_id)

    redis.delete(_STREAM)
    redis.xgroup_create(_STREAM, "group", "0", mkstream=True)
    why = "The entry stays pending, and the restarted consumer reads its own pending entries first."
    return CrashTest("Stream", why, lambda number: redis.xadd(_STREAM, {"n": number}), consumer)


def _rabbitmq(amqp: Amqp) -> CrashTest:
    def consumer(connected: Connected) -> Generator[int]:
        with amqp.inbox(_NAME, prefetch=1) as inbox:
            connected()
            while delivery := inbox.take(1):
                yield int(delivery.body)
                inbox.ack(delivery)

    amqp.declare(_NAME)
    why = "The broker requeues an unacknowledged message as soon as its connection closes."
    return CrashTest("RabbitMQ", why, lambda number: amqp.publish(_NAME, str(number)), consumer)
