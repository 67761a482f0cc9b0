"""Scenes on classic and quorum queues. Each consumer has a channel, and one loop serves all."""

import time
from contextlib import contextmanager

import pika
from pika.adapters.select_connection import IOLoop

from dashboard.demo.servers import RabbitServer
from tests.diagnoses.scene import Scene
from tests.diagnoses.worker import Delivery

_PATIENCE = 120  # real seconds
_RECOUNT_AFTER = 0.05


class RabbitMQ:
    def __init__(self, server, clock):
        self.url, self.clock = server.url, clock
        self._parameters = pika.URLParameters(f"{server.amqp_url}/%2F?heartbeat=0")
        self._loop, self._connections = IOLoop(), []
        self._loop.activate_poller()
        self.connection = self.connect()
        self.channel = self.open_channel(self.connection)
        self.busy = set()  # scenes that were delivered something
        self.touched = set()  # scenes that may have a delivery on its way

    @classmethod
    @contextmanager
    def started(cls, folder, clock):
        server = RabbitServer(folder)
        # A scheduler that sleeps does not notice a step. A sole one is woken by any traffic.
        server.env["RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS"] += " +S 1"
        with clock.serving(server):
            broker = cls(server, clock)
            try:
                yield broker
            finally:
                broker._close()

    def connect(self):
        connection = pika.SelectConnection(self._parameters, custom_ioloop=self._loop)
        self._connections.append(connection)
        self.run_until(lambda: connection.is_open)
        return connection

    def open_channel(self, connection):
        channel = connection.channel()
        self.run_until(lambda: channel.is_open)
        return channel

    def call(self, method, *arguments, **options):
        replies = []
        method(*arguments, **options, callback=replies.append)
        self.run_until(lambda: replies)
        return replies[0].method

    def run_until(self, condition, seconds=None):
        deadline = time.monotonic() + (seconds or _PATIENCE)
        while not condition() and time.monotonic() < deadline:
            alarm = self._loop.call_later(0.005, lambda: None)
            self._loop.poll()
            self._loop.process_timeouts()
            self._loop.remove_timeout(alarm)
        assert seconds or condition(), "RabbitMQ did not answer"

    def exchange(self):
        """Wait for the deliveries that are due, and return the scenes that had some."""

        def all_delivered():
            self.touched = {each for each in self.touched if each.expects_delivery}
            return not self.touched

        deadline = time.monotonic() + _PATIENCE
        self.call(self.channel.basic_qos)  # a round trip, behind what was published
        while not all_delivered():
            assert time.monotonic() < deadline, [each.name for each in self.touched]
            self.run_until(all_delivered, _RECOUNT_AFTER)
            for scene in list(self.touched):
                scene.recount()
        busy, self.busy = self.busy, set()
        return busy

    def _close(self):
        for connection in self._connections:
            if connection.is_open:
                connection.close()
        self.run_until(lambda: all(each.is_closed for each in self._connections), 10)
        self._loop.close()


class Classic(Scene):
    kind = "classic"
    has_dead_letter_queue = False
    has_own_connections = False  # otherwise its consumers share the fleet's
    delay = None  # seconds that messages first spend in a delay queue
    _ready = 0  # as far as we know; it only says whether a delivery is worth waiting for

    @property
    def dead_letter_queue(self):
        return f"{self.name}.dlq"

    @property
    def expects_delivery(self):
        return self._ready > 0 and any(each.room > 0 for each in self._subscribed)

    def create(self):
        self._channels, self._subscribed, self._entrance = {}, {}, self.name
        arguments = {}
        if self.has_dead_letter_queue:
            self._declare(self.dead_letter_queue)
            arguments = _dead_letters_to(self.dead_letter_queue)
        self._declare(self.name, arguments)
        if self.delay:
            self._entrance = f"{self.name}.wait"
            ttl = {"x-message-ttl": int(self.delay * 1000)}
            self._declare(self._entrance, _dead_letters_to(self.name) | ttl)

    def _declare(self, name, arguments=None):
        arguments = {"x-queue-type": self.kind, **(arguments or {})}
        broker = self.broker
        broker.call(broker.channel.queue_declare, name, durable=True, arguments=arguments)

    def recount(self):
        declared = self.broker.call(self.broker.channel.queue_declare, self.name, passive=True)
        self._ready = declared.message_count

    def publish(self, messages):
        properties = pika.BasicProperties(timestamp=int(self.broker.clock.now()))
        for message in messages:
            self.broker.channel.basic_publish("", self._entrance, message.body, properties)
        self._expect(0 if self.delay else len(messages))

    def connect(self, worker):
        broker = self.broker

        def deliver(_channel, method, _properties, body):
            worker.held.append(Delivery(self.message_in(body), method.delivery_tag, self.now))
            self._ready = max(0, self._ready - 1)
            broker.busy.add(self)

        connection = broker.connect() if self.has_own_connections else broker.connection
        channel = self._channels[worker] = broker.open_channel(connection)
        channel.add_on_close_callback(lambda *_: self._subscribed.pop(worker, None))
        broker.call(channel.basic_qos, prefetch_count=worker.prefetch)
        self._subscribed[worker] = broker.call(channel.basic_consume, self.name, deliver)
        self.recount()
        self._expect(0)

    def is_connected(self, worker):
        return self._channels[worker].is_open

    def retire(self, *workers):
        """A subscriber that stops hands back what it has not begun."""
        yield from ()
        self.kill(*workers)

    def disconnect(self, worker):
        channel = self._channels.pop(worker)
        if channel.is_open:
            channel.close()
            self.broker.run_until(lambda: channel.is_closed)
        self._expect(len(worker.holding))

    def settle_with_broker(self, worker, delivery, has_failed):
        channel, returns = self._channels[worker], has_failed and self.retries_failures
        if has_failed:
            channel.basic_reject(delivery.receipt, requeue=returns)
        else:
            channel.basic_ack(delivery.receipt)
        self._expect(int(returns))

    def purge(self, name=None):
        self.broker.call(self.broker.channel.queue_purge, name or self.name)
        self.recount()

    def delete(self, name=None):
        self.broker.call(self.broker.channel.queue_delete, name or self.name)

    def _expect(self, more):
        self._ready += more
        self.broker.touched.add(self)


class Quorum(Classic):
    kind = "quorum"


def _dead_letters_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
