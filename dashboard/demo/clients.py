"""The demo's own clients. They are only ever given the addresses of its throwaway brokers."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pika
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from dashboard.brokers.rabbitmq.endpoint import parse_endpoint
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel, Session
from dashboard.demo.servers import RabbitServer, RedisServer
from dashboard.model.errors import NotFound, Problem

BROKER_ERRORS = (redis.RedisError, Problem)


def redis_client(server: RedisServer) -> Any:
    """Typed loosely, as redis-py's stubs say that every reply may be awaitable."""
    once = Retry(NoBackoff(), 0)
    return redis.Redis("127.0.0.1", server.port, protocol=2, decode_responses=True, retry=once)


def read_group(
    redis: Any,
    key: str,
    group: str,
    name: str,
    count: int = 1,
    starts: Iterable[str] = ("0", ">"),
    block: int | None = None,
) -> list[Any]:
    """Entries from the first start that has any: "0" is the consumer's own pending, ">" new."""
    replies = (redis.xreadgroup(group, name, {key: start}, count, block) for start in starts)
    return next((reply[0][1] for reply in replies if reply and reply[0][1]), [])


def last_delivered(redis: Any, key: str, group: str) -> str:
    """Raises, as Redis would, if a visitor has deleted the group."""
    for each in redis.xinfo_groups(key):
        if each["name"] == group:
            return str(each["last-delivered-id"])
    raise NotFound("no-such-group", f"{key} has no group {group}.")


class Inbox:
    """The deliveries to one RabbitMQ consumer, which has a connection of its own."""

    def __init__(self, channel: Channel, queue: str, prefetch: int, name: str) -> None:
        self.prefetched: deque[Delivery] = deque()
        self._channel = channel
        channel.call("basic_qos", prefetch_count=prefetch)
        channel.call(
            "basic_consume",
            queue=queue,
            consumer_tag=name,
            on_message_callback=lambda _, *parts: self.prefetched.append(Delivery.of(*parts)),
        )

    def take(self, seconds: float) -> Delivery | None:
        self.receive(seconds, until_one=True)
        return self.prefetched.popleft() if self.prefetched else None

    def receive(self, seconds: float, until_one: bool = False) -> None:
        self._channel.session.wait(lambda: until_one and self.prefetched, seconds)

    def ack(self, delivery: Delivery) -> None:
        self._channel.check()
        self._channel.raw.basic_ack(delivery.tag)

    def reject(self, delivery: Delivery, requeue: bool) -> None:
        self._channel.check()
        self._channel.raw.basic_reject(delivery.tag, requeue)


class Amqp:
    """For declaring and publishing from any thread."""

    def __init__(self, server: RabbitServer) -> None:
        self._endpoint = parse_endpoint(server.url, "the demo")
        self._endpoint.parameters.client_properties = {"connection_name": "demo"}
        self._lock = threading.Lock()
        self._session = Session(self._endpoint, "/", heartbeat=False)
        self._channel: Channel | None = None

    def call(self, method: str, **arguments: Any) -> Any:
        with self._lock:
            return self._open().call(method, **arguments)

    def declare(self, queue: str, **arguments: object) -> None:
        """An empty durable queue. `message_ttl` stands for x-message-ttl."""
        named = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
        self.call("queue_declare", queue=queue, durable=True, arguments=named)
        self.call("queue_purge", queue=queue)

    def bind(self, exchange: str, key: str, queue: str, kind: str = "direct") -> None:
        self.call("exchange_declare", exchange=exchange, exchange_type=kind, durable=True)
        self.call("queue_bind", queue=queue, exchange=exchange, routing_key=key)

    def publish(self, key: str, body: str, exchange: str = "", **properties: Any) -> None:
        with self._lock:
            channel = self._open()
            channel.raw.basic_publish(
                exchange, key, body.encode(), pika.BasicProperties(**properties)
            )
            channel.call("basic_qos", prefetch_count=0)  # a round trip, so that it has been sent

    def depth(self, queue: str) -> int:
        with self._lock:
            return self._open().depth(queue)[0]

    @contextmanager
    def inbox(self, queue: str, prefetch: int, name: str = "") -> Iterator[Inbox]:
        with Session(self._endpoint, "/", heartbeat=False) as session:
            yield Inbox(session.channel(), queue, prefetch, name or f"{queue}-worker")

    def close(self) -> None:
        with self._lock:
            self._session.close()

    def _open(self) -> Channel:
        """Opened on first use, and again after a refusal, for which RabbitMQ closes it."""
        if not self._channel or self._channel.refusal:
            self._channel = self._session.channel()
        return self._channel
