"""The same messages through four kinds of queue, with the same crash in each."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from msgspec import Struct

from dashboard.demo.clients import Amqp

MESSAGES = range(1, 11)
CRASH_ON = 4
SENT_WHILE_DOWN = (5, 6, 7)
_NAME = "lab.compare"
Take = Callable[[], tuple[int, Callable[[], object]] | None]  # a message, and how to acknowledge it


class Transport(Struct):
    title: str
    why: str
    send: Callable[[int], object]
    connect: Callable[[], AbstractContextManager[Take]]


class Outcome(Struct):
    title: str
    why: str
    deliveries: Counter[int]
    finished: set[int]

    @property
    def lost(self) -> int:
        return len(set(MESSAGES) - self.finished)

    @property
    def repeated(self) -> int:
        return sum(count > 1 for count in self.deliveries.values())


def compare(redis: Any, amqp: Amqp | None) -> list[Outcome]:
    transports = [
        _pub_sub(redis),
        _list(redis),
        _stream(redis),
        *([_rabbitmq(amqp)] if amqp else []),
    ]
    try:
        return list(map(_crash_test, transports))
    finally:
        redis.delete(f"{_NAME}.list", f"{_NAME}.stream")
        if amqp:
            amqp.call("queue_delete", queue=_NAME)


def _crash_test(transport: Transport) -> Outcome:
    outcome = Outcome(transport.title, transport.why, Counter(), set())

    def handle_all(take: Take, crash_on: int | None) -> None:
        while taken := take():
            number, acknowledge = taken
            outcome.deliveries[number] += 1
            if number == crash_on:
                return
            outcome.finished.add(number)
            acknowledge()

    with transport.connect() as take:
        for number in MESSAGES[:CRASH_ON]:
            transport.send(number)
        handle_all(take, CRASH_ON)
    for number in SENT_WHILE_DOWN:
        transport.send(number)
    with transport.connect() as take:
        for number in MESSAGES[SENT_WHILE_DOWN[-1] :]:
            transport.send(number)
        handle_all(take, None)
    return outcome


def _pub_sub(redis: Any) -> Transport:
    @contextmanager
    def connect() -> Iterator[Take]:
        with redis.pubsub() as listener:
            listener.subscribe(_NAME)
            listener.get_message(timeout=5)
            yield (
                lambda: (m := listener.get_message(timeout=0.3)) and (int(m["data"]), lambda: None)
            )

    why = (
        "Nothing is stored, so what the consumer held and what was sent while it was down are gone."
    )
    return Transport("Pub/Sub", why, lambda number: redis.publish(_NAME, number), connect)


def _list(redis: Any) -> Transport:
    key = f"{_NAME}.list"

    @contextmanager
    def connect() -> Iterator[Take]:
        yield lambda: (popped := redis.rpop(key)) and (int(popped), lambda: None)

    why = "The list keeps what waits, but a popped job exists only in the consumer that crashed."
    return Transport("List", why, lambda number: redis.lpush(key, number), connect)


def _stream(redis: Any) -> Transport:
    key = f"{_NAME}.stream"
    redis.delete(key)
    redis.xgroup_create(key, "group", "0", mkstream=True)

    def take() -> tuple[int, Callable[[], object]] | None:
        for start in ("0", ">"):
            reply = redis.xreadgroup("group", "worker", {key: start}, count=1)
            for entry_id, fields in reply[0][1] if reply else ():
                return int(fields["n"]), partial(redis.xack, key, "group", entry_id)
        return None

    why = "The entry stays pending, and the restarted consumer reads its own pending entries first."
    return Transport("Stream", why, lambda n: redis.xadd(key, {"n": n}), lambda: nullcontext(take))


def _rabbitmq(amqp: Amqp) -> Transport:
    amqp.declare(_NAME)

    @contextmanager
    def connect() -> Iterator[Take]:
        with amqp.inbox(_NAME, prefetch=1) as inbox:
            yield lambda: (int(d.body), partial(inbox.ack, d)) if (d := inbox.take(1)) else None

    why = "The broker requeues an unacknowledged message as soon as its connection closes."
    return Transport("RabbitMQ", why, lambda number: amqp.publish(_NAME, str(number)), connect)
