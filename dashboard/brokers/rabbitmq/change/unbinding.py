"""Unbinding a queue that is about to be deleted, and binding it again if it stays after all.

The bindings are stored first. If their job is killed or cut off, a later poll puts them back.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from dashboard.brokers.base import Memory
from dashboard.brokers.rabbitmq.change.definition import Definition
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.session import Session, amqp_name
from dashboard.model.clock import monotonic
from dashboard.model.errors import Problem

log = logging.getLogger(__name__)
_TOPIC = "unbound"
_RETRY_SECONDS = 2
# The jobs that are at work. They outlive their broker's object when the settings are reloaded.
_running: set[str] = set()


class Unbinding:
    """Unbinds one broker's queues, and remembers their bindings until each job has ended."""

    def __init__(self, memory: Memory, endpoint: Endpoint, management: Management) -> None:
        self._memory, self._endpoint, self._management = memory, endpoint, management
        self._due_at = 0.0

    @contextmanager
    def unbound(
        self,
        job: str,
        vhost: str,
        queue: Definition,
        session: Session,
        is_deleted: Callable[[], bool],
    ) -> Iterator[None]:
        """Whatever ends the block, the queue is then either gone or bound."""
        stored = msgspec.json.encode((vhost, queue)).decode()
        _running.add(job)
        try:
            self._memory.save(_TOPIC, {job: stored})
            for each in queue.removable:
                if each.arguments:  # AMQP would need the exact type of each
                    path = amqp_name(vhost), "e", each.source, "q", queue.name, each.properties_key
                    self._management.delete("bindings", *path, reason="Deleting the queue")
                else:
                    route = {"exchange": each.source, "routing_key": each.routing_key}
                    session.spare_channel().call("queue_unbind", queue=queue.name, **route)
            yield
        finally:
            with suppress(Problem):
                # Its clients may at once declare another of its name, which is theirs to bind.
                self._settle(job, None if is_deleted() else stored)
            _running.discard(job)

    def finish_abandoned(self) -> None:
        """Called by each poll."""
        if monotonic() < self._due_at:
            return
        self._due_at = monotonic() + _RETRY_SECONDS
        for job, stored in self._memory.load(_TOPIC).items():
            if job not in _running:
                try:
                    self._settle(job, stored)
                except Problem as problem:
                    log.warning("Job %s left a queue unbound. %s", job, problem.detail)

    def _bind_again(self, vhost: str, queue: Definition) -> None:
        now = Definition.read(self._management, vhost, queue.name)
        if now and now.is_declared_like(queue):
            with Session(self._endpoint, vhost) as session:
                removed = msgspec.structs.replace(queue, exchanges=[], upstream=[])
                removed.bind(session, now.bindings)

    def _settle(self, job: str, stored: str | None) -> None:
        if stored:
            self._bind_again(*msgspec.json.decode(stored, type=tuple[str, Definition]))
        self._memory.save(_TOPIC, {job: None})
