"""RabbitMQ queues and their dead-letter paths, as the user's own programs would use them."""

import json
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import pika
from pika.exceptions import NackError

from tests.support.deck import address
from tests.truth.ledger import Found, body, is_ours, number_in
from tests.truth.scenario import BACKLOG

TTL_MS = 2000
USER = "operator"
# The death that each of the job's messages has from before the scenario.
_OLD_DEATH = {
    "queue": "work",
    "reason": "rejected",
    "count": 1,
    "exchange": "",
    "routing-keys": ["work"],
    "time": datetime(2020, 1, 1, tzinfo=UTC),
}


class Node(NamedTuple):
    """The addresses of a running server, in a form that can be sent to another process."""

    amqp_url: str
    management_url: str


class RabbitQueues:
    rules = []
    selector = {}

    def __init__(self, scenario, ledger, vhost):
        self.scenario, self.ledger, self.vhost = scenario, ledger, vhost
        self.names = {"source": "work.dead", "work": "work"}
        if (place := self.failure_place()) is not None:
            self.names.setdefault(place, f"work.{place}")
        self._lock = threading.Lock()
        self._connection = self.connect()
        self._channel = self._connection.channel()
        self._channel.confirm_delivery()

    def connect(self):
        return pika.BlockingConnection(pika.URLParameters(f"{self.vhost.amqp_url}?heartbeat=0"))

    def close(self):
        self._connection.close()

    def url(self):
        if not self.scenario.few_rights:
            return self.vhost.url
        self.vhost.api("PUT", f"users/{USER}", {"password": USER, "tags": "monitoring"})
        own = r"^queuedeck\."
        self.vhost.allow(USER, own, rf"{own}|^work|^amq\.default$", f"{own}|^work")
        return self.vhost.url.replace("guest:guest", f"{USER}:{USER}")

    def address(self, place):
        return address(self.names[place], "rabbitmq", self.vhost.name)

    def failure_place(self):
        scenario = self.scenario
        if scenario.destroys and scenario.by != "full-path":
            return None
        return scenario.failures if scenario.failures in ("source", "retry") else "parked"

    def arrange(self, place, numbers):
        scenario = self.scenario
        kind = {} if scenario.queue == "classic" else {"x-queue-type": "quorum"}
        if scenario.queue == "quorum-limited":
            kind["x-delivery-limit"] = 2
        elif kind and not self.vhost.api("GET", "overview")["rabbitmq_version"].startswith("3."):
            kind["x-delivery-limit"] = -1
        full = {"x-max-length": 2, "x-overflow": "reject-publish"}
        arguments = {
            "source": {} if scenario.action == "edit" else kind,  # An edit needs a look.
            "work": kind | self._path() | self._bounds(),
            "parked": full if scenario.by == "full-path" else {},
            "retry": {"x-message-ttl": TTL_MS} | _dead_letters("", "work"),
        }
        for each, name in self.names.items():
            self._channel.queue_declare(name, durable=True, arguments=arguments[each])
        if scenario.by not in ("default-exchange", "no-exchange", "no-path", ""):
            self._channel.exchange_declare("dlx", "fanout" if scenario.by == "fanout" else "direct")
            if self.failure_place():
                self._channel.queue_bind(self.names[self.failure_place()], "dlx", "failed")
        self.put(place, numbers)

    def _path(self):
        if self.scenario.by in ("", "no-path"):
            return {}
        if self.scenario.by == "default-exchange":
            return _dead_letters("", self.names[self.failure_place()])
        return _dead_letters("dlx", "failed")

    def _bounds(self):
        scenario = self.scenario
        if scenario.is_limited:
            tight = scenario.seed % 2 and scenario.action != "restore"
            room = (8 if tight else scenario.count + 4) + BACKLOG * (scenario.around == "backlog")
            return {"x-max-length": room, "x-overflow": scenario.by}
        return {"x-message-ttl": TTL_MS} if scenario.failures == "expiry" else {}

    def put(self, place, numbers):
        """Returns those that the queue accepted."""
        accepted = []
        for number in numbers:
            headers = {"x-death": [_OLD_DEATH]} if place == "source" else None
            properties = pika.BasicProperties(delivery_mode=2, headers=headers)
            with self._lock, suppress(NackError):
                self._channel.basic_publish("", self.names[place], body(number), properties)
                accepted.append(number)
        return accepted

    def line(self, number):
        return json.dumps({"body": body(number)})

    def inbox(self, _):
        return RabbitInbox(self)

    def take_stock(self):
        """Empties the queues, and so returns what has reached them since the last call."""
        found = []
        for place, name in self.names.items():
            while (got := self._channel.basic_get(name, auto_ack=True))[0]:
                found.append(Found(number_in(got[2]), place, _death(got[1])))
        return found


def _dead_letters(exchange, key):
    return {"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key}


def _death(properties):
    for death in (properties.headers or {}).get("x-death", []):
        if death["queue"] == "work" and death != _OLD_DEATH:
            return death["reason"]
    return None


class RabbitInbox:
    def __init__(self, queues):
        self.scenario, self.ledger = queues.scenario, queues.ledger
        self._prefetched = deque()
        self._connection = queues.connect()
        self._channel = self._connection.channel()
        self._channel.basic_qos(prefetch_count=self.scenario.prefetch)
        self._channel.basic_consume("work", self._receive)

    def _receive(self, _channel, method, _properties, text):
        self.ledger.write(number_in(text), "took")
        self._prefetched.append((number_in(text), method.delivery_tag))

    def take(self):
        self._connection.process_data_events(0 if self._prefetched else 0.2)
        return self._prefetched.popleft() if self._prefetched else None

    def wait(self, seconds):
        self._connection.sleep(seconds)

    def finish(self, _, tag):
        self._channel.basic_ack(tag)

    def fail(self, number, tag):
        self._channel.basic_reject(tag, requeue=self.scenario.hands_back and is_ours(number))

    def close(self):
        self._connection.process_data_events(0)
        self._connection.close()
