"""A private queue that gets a copy of each dead letter, in which ours can be recognised.

It repeats bindings that real queues have and makes no others, so whatever reaches it reaches a
real queue too. No alternate exchange loses a message to it, and no dead end looks mended. It is
exclusive, so it goes with our connection.
"""

import uuid
from collections import Counter
from contextlib import suppress
from typing import Any

from msgspec import Struct

from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.evidence.returns import Returns
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.session import ChannelClosed, Session, amqp_name
from dashboard.brokers.rabbitmq.watch.topology import (
    OWN_EXCHANGES,
    OWN_QUEUES,
    Binding,
    display_name,
)
from dashboard.model.clock import monotonic

_MAX_LENGTH, _MAX_BYTES = 20_000, 64_000_000
_MAX_REMEMBERED, _MAX_KEYS = 100_000, 20
_READ_SECONDS = 1
_CHECK_SECONDS = 2  # between checks that the real bindings are still there
_EXPIRY = ("expired", "maxlen")
_X_DEATH = b"\x07x-death"  # the header's name as it is encoded, which is found without decoding


class Recognised(Struct):
    """How many of the messages that were sent to one queue have reached the listener, and why."""

    rejected: int = 0
    expired: int = 0
    republished: int = 0  # by a consumer that gave up on them
    parked: int = 0  # the same, by one that rejects them as well
    unsure: int = 0  # dead letters that may be ours
    keys: dict[str, None] = {}  # the routing keys that the dead-lettered ones left with
    routes: dict[Binding, None] = {}  # by which the republished and parked ones came

    @property
    def total(self) -> int:
        return self.rejected + self.expired + self.republished + self.parked


class Listener:
    def __init__(
        self, session: Session, management: Management, vhost: str, returns: Returns
    ) -> None:
        self._returns = returns
        self.recognised: dict[str, Recognised] = {}  # by the queue that they were sent to
        self.covered: set[str] = set()  # the queues whose dead letters it gets
        self.explained = Counter[Binding]()  # anyone's dead letters, and ours that were republished
        self.is_complete = True  # it has been listening throughout, and has dropped nothing
        self._session, self._management, self._vhost = session, management, vhost
        self._name = f"{OWN_QUEUES}{uuid.uuid4().hex}"
        self._channel = session.channel()
        self._bindings: set[Binding] = set()
        self._checked_at = monotonic()
        self._exact = Counter[tuple[str, int]]()  # by queue and exact hash: those not seen yet
        self._alike: dict[int, tuple[str, int]] = {}  # by hash of body and ids: queue, and count
        self._forgotten = Counter[str]()  # by queue: those that there was no room to remember
        self._received = self._received_bytes = 0
        arguments = {
            "x-queue-type": "classic",
            "x-max-length": _MAX_LENGTH,
            "x-max-length-bytes": _MAX_BYTES,
            # Arguments beat a policy, which might have it refuse publishes or pass copies on.
            "x-overflow": "drop-head",
            "x-dead-letter-exchange": f"{OWN_EXCHANGES}nowhere",
        }
        call = self._channel.call
        call("queue_declare", queue=self._name, exclusive=True, arguments=arguments)
        call("basic_qos", prefetch_count=100)
        call("basic_consume", queue=self._name, on_message_callback=self._receive)

    def bind(self, bindings: list[Binding]) -> bool:
        """Returns whether all were allowed. A refusal closes a channel, so this uses another."""
        if new := [each for each in bindings if each not in self._bindings]:
            with suppress(ChannelClosed):
                channel = self._session.spare_channel()
                for exchange, key in new:
                    names = {"queue": self._name, "exchange": amqp_name(exchange)}
                    channel.call("queue_bind", **names, routing_key=key)
                    self._bindings.add((exchange, key))
        return self._bindings.issuperset(new)

    def expect(self, target: str, properties: bytes, body: bytes) -> None:
        self.recognised.setdefault(target, Recognised())
        if len(self._exact) >= _MAX_REMEMBERED:
            self._forgotten[target] += 1
            return
        alike, exact = wire.identity(properties, body)
        self._exact[target, exact] += 1
        self._alike[alike] = target, self._alike.get(alike, (target, 0))[1] + 1

    def read(self) -> None:
        """Read what has come since the last call."""
        if not self._channel.raw.is_open and not self.is_complete:
            return
        self._received = self._received_bytes = 0
        deadline = monotonic() + _READ_SECONDS
        was_complete, self.is_complete = self.is_complete, False  # until this call has succeeded
        waiting = most = self._channel.depth(self._name)[0]
        while waiting and monotonic() < deadline:
            waiting = self._channel.depth(self._name)[0]
            most = max(most, waiting)
        each_bytes = self._received_bytes / max(1, self._received)
        # A queue that came near one of its limits may have dropped something.
        is_roomy = most < 0.9 * _MAX_LENGTH and most * each_bytes < 0.5 * _MAX_BYTES
        self.is_complete = was_complete and is_roomy and not waiting
        if monotonic() - self._checked_at > _CHECK_SECONDS:
            self._drop_stale_bindings()

    def _drop_stale_bindings(self) -> None:
        """One that outlived the real queue's would change where messages go."""
        self._checked_at, real = monotonic(), set[Binding]()
        for exchange in {exchange for exchange, _ in self._bindings}:
            rows = self._management.get("exchanges", self._vhost, exchange, "bindings", "source")
            for row in rows or ():
                is_own = row["destination"].startswith(OWN_QUEUES)
                if row["destination_type"] == "queue" and not is_own:
                    real.add((exchange, row["routing_key"]))
        for exchange, key in self._bindings - real:
            self.is_complete = False
            self._bindings.remove((exchange, key))
            names = {"queue": self._name, "exchange": amqp_name(exchange)}
            self._channel.call("queue_unbind", **names, routing_key=key)

    def _receive(self, channel: Any, method: Any, properties: Any, body: bytes) -> None:
        channel.basic_ack(method.delivery_tag)
        self._received, self._received_bytes = self._received + 1, self._received_bytes + len(body)
        route = display_name(str(method.exchange)), method.routing_key
        if self._returns.stacks and self._note_return(route, properties.wire, body):
            return
        if _X_DEATH in properties.wire and len(self.explained) < _MAX_LENGTH:
            self.explained[route] += 1
        alike, exact = wire.identity(properties.wire, body)
        target, count = self._alike.get(alike, ("", 0))
        if not (count or self._forgotten):
            return
        match wire.decode(properties.wire)[0].get("x-death"):
            case [{"queue": str(queue), "reason": reason}, *_]:
                is_alike = (target, count) == (display_name(queue), 1)
                self._note_death(display_name(queue), reason, exact, is_alike, method.routing_key)
            # Where we sent equal ones, a producer may well send more.
            case _ if count == 1 and target not in self._returns.stacks:
                self._alike[alike] = target, 0
                self.explained[route] += 1
                self.recognised[target].republished += 1
                self.recognised[target].routes[route] = None

    def _note_return(self, route: Binding, properties: bytes, body: bytes) -> bool:
        """Returns whether this is the failure of a stack's consumer, and so is dealt with."""
        target, is_others = self._returns.recognise(str(route[1]), properties, body)
        if target and (found := self.recognised.get(target)):
            rejects = self._returns.stacks[target].rejects
            found.parked += rejects
            found.republished += not rejects
            if len(found.routes) < _MAX_KEYS:
                found.routes[route] = None
        if (target or is_others) and len(self.explained) < _MAX_LENGTH:
            self.explained[route] += 1
        return bool(target) or is_others

    def _note_death(self, queue: str, reason: object, exact: int, is_alike: bool, key: str) -> None:
        if (found := self.recognised.get(queue)) is None:
            return
        if self._exact[queue, exact]:
            self._exact[queue, exact] -= 1
            found.expired += reason in _EXPIRY
            found.rejected += reason not in _EXPIRY
            if len(found.keys) < _MAX_KEYS:
                found.keys[key] = None
        elif (queue, exact) not in self._exact:  # otherwise ours, once more round a retry loop
            found.unsure += is_alike or found.unsure < self._forgotten[queue]
