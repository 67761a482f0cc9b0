"""Sending test messages, or a file's."""

from collections.abc import Callable, Iterator
from itertools import chain

from msgspec.structs import replace

from dashboard.actions.publish import PublishOrder
from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.redis.change.outcomes import batch_size
from dashboard.brokers.redis.change.targets import ListTarget, StreamTarget
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.evidence.observers import Observers
from dashboard.brokers.redis.ids import id_from_user
from dashboard.brokers.redis.node import Command, checked, failed
from dashboard.brokers.selection import paced
from dashboard.messages.json_lines import with_line_number
from dashboard.model.errors import BadRequest
from dashboard.model.message import Message
from dashboard.model.names import to_bytes
from dashboard.model.wording import counted


def to_stream(order: PublishOrder, target: StreamTarget, observers: Observers) -> Operation:
    if order.request.entry_id is None:
        target.require_own_ids()
    elif len(order.messages) > 1:
        raise BadRequest("bad-id", "An entry id can be given only for one message.")
    entry_id = id_from_user(order.request.entry_id) if order.request.entry_id else b"*"
    observer = observers.of_stream(target.address, target.stream, target.groups)

    def send(batch: list[Message]) -> Iterator[Step]:
        batch = [each if each.fields else Message(fields=((b"body", each.body),)) for each in batch]
        commands: list[Command] = [("XADD", target.key, entry_id, *chain(*m.fields)) for m in batch]
        replies = target.stream.keyspace.ask(commands, writing=True)
        ids = [reply for reply in replies if not failed(reply)]
        observer.note_added(ids, batch[: len(ids)])
        start = "Added as" if len(order.messages) == 1 else "The last was added as"
        detail = f"{start} {ids[-1].decode()}." if ids else None
        yield Step(done=len(ids), failed=len(batch) - len(ids), detail=detail)
        checked(next(filter(failed, replies), None))

    operation = _operation(order, send)
    return replace(operation, notes=target.notes, observer=observer if target.groups else None)


def to_list(
    order: PublishOrder, keyspace: Keyspace, target: ListTarget, observers: Observers
) -> Operation:
    target.require_fit(message.body for message in order.messages)
    observer = observers.of_list(target.address, keyspace, target.push)

    def send(batch: list[Message]) -> Iterator[Step]:
        bodies = [message.body for message in batch]
        length = keyspace.write(target.verb, target.lists[0], *bodies)
        observer.note_pushed(target.lists[0], batch)
        yield Step(
            done=len(batch), detail=f"Pushed on the {target.push}; the list holds {length:,}."
        )

    risks = target.risks(len(order.messages))
    return replace(_operation(order, send), notes=target.notes, risks=risks, observer=observer)


def to_channel(
    order: PublishOrder, keyspace: Keyspace, is_tailed: Callable[[bytes], bool]
) -> Operation:
    channel = to_bytes(order.address.name)

    def send(batch: list[Message]) -> Iterator[Step]:
        replies = keyspace.ask([("PUBLISH", channel, each.body) for each in batch], writing=True)
        receivers = max(0, min(map(checked, replies)) - is_tailed(channel))
        detail = f"Received by {counted(receivers, 'subscriber')}"
        if keyspace.deployment.clustered:
            detail += " on one node; Redis does not count those on the others"
        elif not receivers:
            detail += ": nobody was listening, so it is gone"
        yield Step(done=len(batch), detail=f"{detail}.")

    return _operation(order, send)


def _operation(order: PublishOrder, send: Callable[[list[Message]], Iterator[Step]]) -> Operation:
    messages, kind = order.messages, order.address.kind
    for message in messages:
        if message.headers or message.properties:
            detail = f"A Redis {kind} has no headers, priority or delay."
            raise BadRequest("no-properties", with_line_number(message, detail))
        if message.fields and kind != "stream":
            detail = f"A Redis {kind} takes a body; only a stream has fields."
            raise BadRequest("no-fields", with_line_number(message, detail))

    def run(control: Control) -> Iterator[Step]:
        most = batch_size(max(message.size for message in messages))
        for batch in paced(control, messages, len(messages), most):
            yield from send(batch)

    return Operation(
        count=len(messages),
        summary=f"Publish {counted(len(messages), 'message')} to {order.address.name}",
        run=run,
        sample=messages[:SAMPLE_SIZE],
        targets=[order.address],
    )
