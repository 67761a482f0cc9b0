"""Closing a stuck consumer's connection, so that the broker requeues what it held."""

import time
from collections.abc import Callable, Iterator

from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.rabbitmq.management import Management
from dashboard.model.errors import Refused
from dashboard.model.orders import CloseConnection, Risk
from dashboard.model.queue import Queue
from dashboard.model.wording import counted, listed


def _served(queues: dict[str, Queue], connection: str) -> list[Queue]:
    """The queues that it consumes. Refuses if one with messages would go with it."""
    served = [q for q in queues.values() if any(s.connection == connection for s in q.subscribers)]
    for queue in served:
        policy, alone = queue.policy, all(s.connection == connection for s in queue.subscribers)
        if policy and queue.length and (policy.exclusive or (policy.auto_delete and alone)):
            held = counted(queue.length, "message")
            raise Refused("would-delete", f"Closing it would delete {queue.name}, with {held}.")
    return served


def prepare_close(
    order: CloseConnection,
    latest: Callable[[], dict[str, Queue]],
    management: Management,
    stale_after: float,
) -> Operation:
    source, name = order.source, order.connection
    served = _served(latest(), name)
    own = [each for each in source.subscribers if each.connection == name]
    if not own:
        raise Refused("no-such-connection", f"No consumer of {source.name} uses that connection.")
    risks = []
    for queue in served:
        policy = queue.policy
        if policy and policy.delivery_limit is not None and not policy.dead_letter_queues:
            text = f"{queue.name} drops any message for which this is the last allowed delivery."
            risks = [Risk("permanent", text)]
    others = [each.name for each in served if each.id != source.id and each.role != "bookkeeping"]
    if others or any(time.time() - (each.acked_at or 0) < stale_after for each in own):
        doing = f"also consumes {listed(others)}" if others else "has acknowledged messages lately"
        risks.append(Risk("active-consumer", f"This connection {doing}; that work is cut short."))
    held = sum(each.pending or 0 for each in own) or (
        len(own) == source.consumers and source.in_flight
    )

    def run(control: Control) -> Iterator[Step]:
        _served(latest(), name)
        if control.allowance(1):
            if management.delete("connections", name, reason="Closed from Queuedeck"):
                yield Step(done=1, detail="Closed. RabbitMQ requeues what it held.")
            else:
                yield Step(skipped={"It had closed already.": 1})

    returned = counted(held, "message") if held else "What it holds"
    return Operation(
        count=1,
        summary=f"Close the connection from {own[0].host or name}",
        run=run,
        notes=[f"Connection {name}.", f"{returned} will be ready for other consumers again."],
        risks=risks,
    )
