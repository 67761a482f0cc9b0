"""Closing a stuck consumer's connection, so that the broker takes back what it held."""

from collections.abc import Iterator

from dashboard.actions.base import QueueOrder
from dashboard.actions.close_connection import CloseConnection
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.targets import is_over_limit
from dashboard.brokers.rabbitmq.change.virtual_host import VirtualHost
from dashboard.brokers.rabbitmq.management import Management
from dashboard.brokers.rabbitmq.policy import TOTALS_ONLY, Inspection
from dashboard.brokers.rabbitmq.watch.topology import display_name
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.queue import Queue
from dashboard.model.wording import counted, duration, listed

_EXCLUSIVE_COLUMNS = ("vhost", "name", "exclusive", "messages")


def prepare(order: QueueOrder[CloseConnection], context: Context) -> Operation:
    source, name, management = order.source, order.request.connection, context.management
    own = [each for each in source.subscribers if each.connection == name]
    if not own:
        raise Refused("no-such-connection", f"No consumer of {source.name} uses that connection.")

    def survey() -> tuple[list[Queue], list[str], list[str]]:
        queues = context.watcher.queues.values()
        served = [q for q in queues if any(s.connection == name for s in q.subscribers)]
        _refuse_deletion(management, source.scope, served, name)
        return served, *_consequences(context.virtual_host(), served, name)

    served, notes, losses = survey()
    risks = [Risk("permanent", " ".join(losses))] if losses else []
    others = [each.name for each in served if each.id != source.id and each.role != "bookkeeping"]
    window = context.settings.window_for(source.broker, source.scope, source.name)
    if others or any((each.acked_at or 0) > context.clock.now() - window for each in own):
        doing = f"also consumes {listed(others)}" if others else "has acknowledged messages lately"
        risks.append(Risk("active-consumer", f"This connection {doing}; that work is cut short."))

    def run(control: Control) -> Iterator[Step]:
        _, notes_now, losses_now = survey()
        if losses_now and not losses:
            raise Refused("changed", f"Since the preview: {' '.join(losses_now)}")
        if control.allowance(1):
            if management.delete("connections", name, reason="Closed from Queuedeck"):
                yield Step(done=1, detail=" ".join(("Closed.", *notes_now)))
            else:
                yield Step(skipped={"It had closed already.": 1})

    return Operation(
        count=1,
        summary=f"Close the connection from {own[0].host or name}",
        run=run,
        notes=[f"Connection {name}.", *notes],
        risks=risks,
    )


def _refuse_deletion(
    management: Management, vhost: str, served: list[Queue], connection: str
) -> None:
    """Its exclusive queues go with it, as do auto-delete ones that it alone consumes."""
    doomed = {
        queue.name: queue.figures.length
        for queue in served
        if queue.policy
        and (queue.policy.exclusive or (queue.policy.auto_delete and _is_alone(queue, connection)))
    }
    for row in management.listing("queues", vhost, _EXCLUSIVE_COLUMNS, **TOTALS_ONLY):
        if row.get("exclusive") and row.get("messages"):
            # A listing does not name the owner.
            own = management.get("queues", vhost, row["name"], columns=["owner_pid_details"]) or {}
            if (own.get("owner_pid_details") or {}).get("name") == connection:
                doomed[display_name(row["name"])] = row["messages"]
    for name, length in doomed.items():
        if length:
            held = counted(length, "message")
            raise Refused("would-delete", f"Closing it would delete {name}, with {held}.")


def _is_alone(queue: Queue, connection: str) -> bool:
    return all(each.connection == connection for each in queue.subscribers)


def _consequences(
    host: VirtualHost, served: list[Queue], connection: str
) -> tuple[list[str], list[str]]:
    """What becomes of the messages that it holds, and those of the sentences that mean a loss."""
    notes, losses = list[str](), list[str]()
    for queue in served:
        if queue.role in ("bookkeeping", "log") or not (seen := host.inspect(queue.name)):
            continue
        policy = seen.policy
        held = sum(s.pending or 0 for s in queue.subscribers if s.connection == connection)
        held = held or (_is_alone(queue, connection) and queue.figures.in_flight) or 0
        if given_up := _ways_to_be_given_up(queue, seen, held or seen.in_flight):
            onward = host.dead_lettering(policy)
            said = [f"{way} is {onward.phrase}." for way in given_up]
            notes += said
            losses += [] if onward.is_safe else said
        if policy.delivery_limit != 0:
            what = counted(held, "message") if held else "What it holds"
            subject = "The rest" if given_up else f"{what} of {queue.name}"
            waits = policy.delayed_retry in ("all", "failed")
            when = ", after the queue's retry delay" if waits else ""
            notes.append(f"{subject} will be ready for other consumers again{when}.")
        if policy.expires_ms and _is_alone(queue, connection):
            unused = duration(policy.expires_ms / 1000)
            losses.append(f"{queue.name} is deleted with its messages once unused for {unused}.")
            notes.append(losses[-1])
    return notes, losses


def _ways_to_be_given_up(queue: Queue, seen: Inspection, held: int) -> list[str]:
    """Each is the subject of a sentence. The broker does not tell which messages are which."""
    policy, name = seen.policy, queue.name
    if policy.delivery_limit == 0:
        return [f"{name} allows one delivery, so every message that this connection holds"]
    waiting = (queue.figures.ready or 0) + seen.withheld + held
    overfull = is_over_limit(policy, waiting, (seen.size_bytes or 0) + seen.in_flight_bytes)
    ways = {
        f"Closing uses up a delivery, and {name} has a delivery limit of {policy.delivery_limit}. "
        "A message on its last delivery, which may be every one,": policy.delivery_limit,
        f"A message older than the TTL of {name}, {duration((policy.ttl_ms or 0) / 1000)},": (
            policy.ttl_ms is not None
        ),
        f"{name} has no room for all that come back, so each message over its limit": (
            overfull and policy.overflow == "drop-head"
        ),
    }
    return [way for way, applies in ways.items() if applies]
