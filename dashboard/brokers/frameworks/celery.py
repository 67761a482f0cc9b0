"""Celery, through kombu. On Redis a waiting list holds whole tasks, so plain moves are safe."""

from collections.abc import Iterable
from typing import Any, Self

from dashboard.brokers.frameworks.base import Counts, FrameworkQueue
from dashboard.brokers.redis.pipelining import Command, Pipelined
from dashboard.model.errors import Refused

_SEPARATOR = b"\x06\x16"
_BINDINGS = b"_kombu.binding."
_MAX_UNACKED = 500  # more than this are too many to read in a poll


class CeleryQueue(FrameworkQueue):
    framework = "Celery"
    push = "left"
    list_parts = (b"", _SEPARATOR + b"3", _SEPARATOR + b"6", _SEPARATOR + b"9")
    registry_glob = b"*" + _BINDINGS + b"*"
    bookkeeping_keys = (
        rb"\.celery\.pidbox|celery-task-meta-|^/\d+\.celery|^celeryev\.|_kombu\.|unacked_index$"
    )
    bookkeeping_queues = r"^celeryev\.|\.celery\.pidbox$|^celery_delayed_\d+$"
    consumer_tag = r"None\d+"
    holds_scheduled = True
    _held: Counts

    def key(self, part: bytes) -> bytes:
        return self.prefix + self.name + part

    def proofs(self) -> list[Command]:
        return [("EXISTS", self.prefix + _BINDINGS + self.name)]

    @classmethod
    def find_registered(cls, registries: list[bytes]) -> Pipelined[list[Self]]:
        """Each exchange has a set of bindings: a routing key, a pattern and a queue, joined."""
        exchanges = [key for key in registries if not key.endswith((b".pidbox", b".celeryev"))]
        replies = yield [("SMEMBERS", key) for key in exchanges]
        return [
            cls(key.partition(_BINDINGS)[0], name)
            for key, bindings in zip(exchanges, replies, strict=True)
            if isinstance(bindings, list)
            for binding in bindings
            if (name := binding.rpartition(_SEPARATOR)[2])
        ]

    def count_commands(self) -> list[Command]:
        return [*super().count_commands(), ("HLEN", self.prefix + b"unacked")]

    def count(self, replies: list[Any]) -> Counts:
        """All queues share the hash `unacked`, so its size says nothing of this one."""
        return super().count(replies[:-1]) | self._held

    def read_details(self, replies: list[Any], now: float) -> Pipelined[None]:
        """Each value is [envelope, exchange, routing key]; one with an `eta` waits for its time."""
        unacked, values = replies[-1], list[bytes]()
        if 0 < unacked <= _MAX_UNACKED:
            (values,) = yield [("HVALS", self.prefix + b"unacked")]
        if unacked > _MAX_UNACKED or not isinstance(values, list):
            self._held = {"active": None, "scheduled": None}
            return
        own = [each for each in values if each.endswith(b'"%s"]' % self.name)]
        scheduled = sum(b'"eta": "' in each for each in own)
        self._held = {"active": len(own) - scheduled, "scheduled": scheduled}

    def require_fit(self, name: str, elements: Iterable[bytes]) -> None:
        if not all(b'"delivery_tag"' in element for element in elements):
            raise Refused(
                "framework-owned",
                f"{name} takes only Celery's own envelopes; anything else "
                "would crash its workers. Send a task with `celery call`.",
            )
