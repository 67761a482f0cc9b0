"""Hearing events on RabbitMQ, through a queue of our own that goes with its connection."""

import threading
import uuid
from typing import Any

from pika.exceptions import AMQPError

from dashboard.brokers.frameworks.celery.events import Events
from dashboard.brokers.frameworks.rabbitmq_base import Host
from dashboard.brokers.rabbitmq.session import Session
from dashboard.brokers.rabbitmq.watch.consumers import OWN_TAG
from dashboard.brokers.rabbitmq.watch.topology import OWN_EXCHANGES, OWN_QUEUES
from dashboard.model.errors import Problem, Refused

EXCHANGE = "celeryev"
_ARGUMENTS = {
    "x-queue-type": "classic",
    "x-max-length": 20_000,
    "x-max-length-bytes": 32_000_000,
    # Arguments beat a policy, which might have it refuse publishes or pass events on.
    "x-overflow": "drop-head",
    "x-dead-letter-exchange": f"{OWN_EXCHANGES}nowhere",
}
_PREFETCH = 200
_REFUSED_SECONDS = 60


class EventQueue:
    def __init__(self, host: Host, events: Events) -> None:
        self.since: float | None = None  # it has been listening since then
        self.problem: str | None = None
        self._host, self._events = host, events
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="events", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)

    def _run(self) -> None:
        rest = 0
        while not self._closing.wait(rest):
            rest = 2
            try:
                with Session(self._host.endpoint, self._host.vhost) as session:
                    self._listen(session)
            except Problem as error:
                self.problem = error.detail
                is_denied = isinstance(error, Refused) or getattr(error, "state", "") == "denied"
                rest = _REFUSED_SECONDS if is_denied else rest
            except (AMQPError, OSError):
                self.problem = "The AMQP connection was lost."
            self.since = None

    def _listen(self, session: Session) -> None:
        channel, name = session.channel(), f"{OWN_QUEUES}events.{uuid.uuid4().hex}"
        cancelled: list[object] = []
        channel.raw.add_on_cancel_callback(cancelled.append)
        channel.call("queue_declare", queue=name, exclusive=True, arguments=_ARGUMENTS)
        channel.call("queue_bind", queue=name, exchange=EXCHANGE, routing_key="#")
        channel.call("basic_qos", prefetch_count=_PREFETCH)
        consumer = {"consumer_tag": f"{OWN_TAG}events", "on_message_callback": self._receive}
        channel.call("basic_consume", queue=name, **consumer)
        self.since, self.problem = self._host.clock.now(), None
        while not (self._closing.is_set() or cancelled):
            session.pause(0.2)
            channel.check()

    def _receive(self, channel: Any, method: Any, _: object, body: bytes) -> None:
        self._events.hear(body, self._host.clock.now())
        if channel.is_open:
            channel.basic_ack(method.delivery_tag)
