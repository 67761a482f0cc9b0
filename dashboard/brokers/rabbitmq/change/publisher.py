"""What publish and restore share: sending messages that come from outside the broker."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from msgspec.structs import replace

from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.sending import Outgoing, Sender
from dashboard.brokers.rabbitmq.change.targets import Target
from dashboard.brokers.rabbitmq.session import Blocked, Channel, Session, amqp_name
from dashboard.model.address import Address
from dashboard.model.errors import BadRequest, OutcomeUnknown, Refused, Unavailable
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.wording import counted

T = TypeVar("T")
# Is told which items of a batch arrived, and which were refused.
Settle = Callable[[Control, list[T], list[T]], None]
_UNMANAGED = Risk(
    "unknown-settings",
    "Without the management API no limits can be read. A queue that is full may drop its oldest "
    "messages to make room for these.",
)


class Publisher(Generic[T]):
    """Sends items, each of which holds a message, to one queue or exchange."""

    def __init__(self, to: Address, context: Context, message_of: Callable[[T], Message]) -> None:
        if to.kind not in ("rabbitmq", "exchange"):
            raise BadRequest("bad-kind", "On RabbitMQ, the kind is `rabbitmq` or `exchange`.")
        if context.endpoint.vhost not in (None, to.scope) or not 0 < len(to.scope.encode()) < 256:
            detail = f"Broker {context.broker.name} does not cover that virtual host."
            raise BadRequest("bad-scope", detail)
        context.refuse_under_alarm()
        self.target: Target | None = None  # None for an exchange, or with no management API
        self.arrived = 0
        self.room = 0  # for how many of the previewed messages
        self.notes: list[str] = []  # for the job to show once RabbitMQ has confirmed a message
        self._to, self._context, self._message_of = to, context, message_of

    def preview(
        self,
        verb: str,
        count: int,
        size: int,
        messages: Sequence[Message],
        batches: Callable[[Control], Iterator[list[T]]],
        settle: Settle[T] = lambda *_: None,
        *,
        in_parts: bool = False,
    ) -> Operation:
        """`in_parts`: `batches` gives no more than `room`, so that need not be all of them."""
        self.room = count
        to, context = self._to, self._context
        if max(len(to.name.encode()), len(to.routing_key.encode())) > 255:
            raise BadRequest("name-too-long", "A name or routing key may have 255 bytes at most.")
        operation = Operation(
            count=count,
            summary=f"{verb} {counted(count, 'message')} to {to.name}",
            run=lambda control: self._run(control, batches(control), settle),
            sample=messages[:SAMPLE_SIZE],
            targets=[to],
        )
        with Session(context.endpoint, to.scope) as session:
            if to.kind == "exchange":
                if name := amqp_name(to.name):
                    session.channel().call("exchange_declare", exchange=name, passive=True)
                return operation if context.is_managed else replace(operation, risks=[_UNMANAGED])
            if not context.is_managed:
                session.channel().depth(to.name)
                return replace(operation, risks=[_UNMANAGED])
            target = self.target = context.targets.require(session, to.name)
        if in_parts and (room := target.room_for(count, size)):
            self.room = room
        else:
            target.require_room(count, size)
        return replace(
            operation,
            notes=target.notes(),
            risks=target.risks({message.routing_key or to.name for message in messages}),
            observer=None if target.inspection.policy.type == "stream" else context.observer,
        )

    def _run(
        self, control: Control, batches: Iterator[list[T]], settle: Settle[T]
    ) -> Iterator[Step]:
        context, confirmed = self._context, list[Outgoing[T]]()
        with Session(context.endpoint, self._to.scope) as session:
            channel = session.channel()
            if self.target:
                context.targets.forget()
                self.target = context.targets.require(session, self._to.name)
            targets = context.targets if context.is_managed else None
            sender, is_settled = Sender(session, confirmed.extend, targets, context.observer), False
            try:
                for batch in batches:
                    problem = self._send(channel, sender, batch)
                    arrived = [each.item for each in confirmed if not each.failure]
                    refused = [each for each in confirmed if each.failure]
                    trouble = context.trouble() if problem or refused else None
                    # A node may have stored one, and died before it could say so.
                    certain = [m for m in refused if not trouble or m.failure == "unroutable"]
                    if doubtful := len(refused) - len(certain):
                        problem = _unknown(doubtful + len(sender.unconfirmed), "")
                    elif refused and trouble and self.target:  # 3.10 unbinds a queue that is down
                        gone = f"{self._to.name} is out of reach, or gone."
                        problem = problem or Unavailable("unreachable", gone)
                    settle(control, arrived, [each.item for each in certain])
                    confirmed.clear()
                    self.arrived += len(arrived)
                    context.observer.note_sent(self._to.name, len(arrived))
                    detail = self._confirmation() if arrived else None
                    yield Step(done=len(arrived), failed=len(certain), detail=detail)
                    if problem or refused:
                        raise _explained(problem or self._refusal(refused[0]), trouble)
                is_settled = True
            finally:
                sender.finish(is_settled=is_settled)

    def _send(self, channel: Channel, sender: Sender[T], batch: list[T]) -> Refused | None:
        """Returns what stopped it, to be raised once the part that was sent has been counted."""
        to, target, name = self._to, self.target, amqp_name(self._to.name)
        try:
            if target and target.is_capped:
                target.recount(channel)
                target.require_room(len(batch), sum(self._message_of(each).size for each in batch))
            for item in batch:
                message = self._message_of(item)
                key, body = amqp_name(to.routing_key or message.routing_key), message.body
                properties = wire.for_republishing(message.wire, drop_delivery_count=True)
                if target:
                    sender.send_to(target, item, key or name, properties, body)
                else:
                    route = (name, key) if to.kind == "exchange" else ("", name)
                    sender.send(Outgoing(item, *route, body), properties)
            sender.drain()
        except (Unavailable, Blocked) as error:
            if not sender.unconfirmed:
                return error
            return _unknown(len(sender.unconfirmed), error.detail)
        except Refused as refusal:
            return refusal
        return None

    def _confirmation(self) -> str | None:
        if self.arrived > 1 and not self.notes:
            return None
        which = "it" if self.arrived == 1 else f"{self.arrived:,}"
        return " ".join((f"RabbitMQ confirmed {which}.", *self.notes))

    def _refusal(self, message: Outgoing[T]) -> Refused:
        name = self._to.name
        if message.failure == "rejected":
            return Refused("target-refused", f"Refused: {name} is full, or could not store it.")
        unmatched = f"no binding of {name} matches {message.routing_key!r}"
        why = unmatched if self._to.kind == "exchange" else f"{name} is gone"
        return Refused("unroutable", f"Unroutable: {why}.")


def _unknown(count: int, why: str) -> OutcomeUnknown:
    said = f"Outcome unknown for {counted(count, 'message')}, which will not be sent again."
    return OutcomeUnknown(f"{said} {why}".strip())


def _explained(problem: Refused, trouble: str | None) -> Refused:
    problem.detail = f"{problem.detail} {trouble}" if trouble else problem.detail
    return problem
