"""Sending test messages, a file's, or those from the trash."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from dashboard.actions.publish import PublishOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.rabbitmq import wire
from dashboard.brokers.rabbitmq.change.forecast import Forecast, forecast
from dashboard.brokers.rabbitmq.change.sending import WINDOW, Parcel, Sender
from dashboard.brokers.rabbitmq.change.surroundings import Surroundings
from dashboard.brokers.rabbitmq.change.targets import Target, Targets
from dashboard.brokers.rabbitmq.endpoint import Endpoint
from dashboard.brokers.rabbitmq.evidence.observer import QueueObserver
from dashboard.brokers.rabbitmq.session import Channel, Session, amqp_name
from dashboard.brokers.selection import paced
from dashboard.messages.json_lines import with_line_number
from dashboard.model.address import Address
from dashboard.model.errors import BadRequest, OutcomeUnknown, Refused, Unavailable
from dashboard.model.jobs import Risk
from dashboard.model.message import Message
from dashboard.model.trash import Kept, KeptState
from dashboard.model.wording import counted


class Publishing:
    """`targets` is None where a queue's settings cannot be read."""

    def __init__(
        self, to: Address, endpoint: Endpoint, targets: Targets | None, observer: QueueObserver
    ) -> None:
        self._to, self._endpoint, self._targets, self._observer = to, endpoint, targets, observer
        self._target: Target | None = None
        self._forecast_notes: list[str] = []
        self._sent = 0

    def prepare_publish(
        self, order: PublishOrder, look_around: Callable[[], Surroundings]
    ) -> Operation:
        outgoing = [
            Kept(0, replace(each, wire=_wire_of(each)), KeptState.REMOVED)
            for each in order.messages
        ]

        def foresee() -> Forecast:
            if self._targets is None:
                return Forecast([], [])
            messages = [each.message for each in outgoing]
            return forecast(look_around(), self._to, messages, self._target)

        def batches(control: Control) -> Iterator[list[Kept]]:
            now = foresee()
            if now.risks and not foreseen.risks:
                raise Refused("changed", f"Since the preview: {now.risks[0].text}")
            self._forecast_notes = now.notes
            yield from paced(control, outgoing, len(outgoing), WINDOW)

        def run(control: Control) -> Iterator[Step]:
            return self._run(batches(control), lambda *_: None)

        count, size = len(outgoing), sum(message.size for message in order.messages)
        summary = f"Publish {counted(count, 'message')} to {self._to.name}"
        operation = self._operation(count, size, summary, order.messages, run)
        foreseen = foresee()
        notes, risks = [*foreseen.notes, *operation.notes], [*foreseen.risks, *operation.risks]
        return replace(operation, notes=notes, risks=risks)

    def prepare_restore(self, order: RestoreOrder) -> Operation:
        def batches(control: Control) -> Iterator[list[Kept]]:
            most = max(
                1, min(WINDOW, 16_000_000 * order.trashed.count // max(1, order.trashed.size_bytes))
            )
            while self._sent < order.trashed.count and (room := control.allowance(most)):
                if not (batch := control.take_kept(room)):
                    return
                yield batch

        def run(control: Control) -> Iterator[Step]:
            def settle(arrived: list[Kept], refused: list[Kept]) -> None:
                unproven = {kept.key for kept in arrived if self._is_at_risk(kept.message)}
                control.keep_until_proven(list(unproven))
                control.forget_kept([kept.key for kept in arrived if kept.key not in unproven])
                alone = [kept.key for kept in refused if kept.state is KeptState.REMOVED]
                control.mark_kept(alone, KeptState.REMOVED)

            return self._run(batches(control), settle)

        summary = f"Restore {counted(order.trashed.count, 'message')} to {self._to.name}"
        operation = self._operation(
            order.trashed.count, order.trashed.size_bytes, summary, order.trashed.sample, run
        )
        keys = {message.routing_key for message in order.trashed.sample}
        warning = self._target and self._observer.paths.warning(self._target, keys)
        text = (
            f"{counted(order.trashed.unsure, 'message')} were changing hands when the job ended. "
            "Any that RabbitMQ has as well would be handled twice."
        )
        target = self._target
        is_at_rest = target and not (warning or self._observer.paths.is_read(target))
        return replace(
            operation,
            observer=None if is_at_rest and not self._may_expire(order) else operation.observer,
            notes=[*operation.notes, *([warning] if warning else [])],
            risks=[*operation.risks, *([Risk("duplicates", text)] if order.trashed.unsure else [])],
        )

    def _may_expire(self, order: RestoreOrder) -> bool:
        has_ttl = self._target is not None and self._target.inspection.policy.ttl_ms is not None
        return has_ttl or any("expiration" in each.properties for each in order.trashed.sample)

    def _is_at_risk(self, message: Message) -> bool:
        target, key = self._target, amqp_name(message.routing_key or self._to.name)
        return target is not None and self._observer.paths.can_destroy(target, key, message.wire)

    def _operation(
        self,
        count: int,
        size: int,
        summary: str,
        messages: Sequence[Message],
        run: Callable[[Control], Iterator[Step]],
    ) -> Operation:
        to = self._to
        if max(len(to.name.encode()), len(to.routing_key.encode())) > 255:
            raise BadRequest("name-too-long", "A name or routing key may have 255 bytes at most.")
        operation = Operation(
            count=count, summary=summary, run=run, sample=messages[:SAMPLE_SIZE], targets=[to]
        )
        with Session(self._endpoint, to.scope) as session:
            if to.kind == "exchange":
                if to.name:
                    session.channel().call(
                        "exchange_declare", exchange=amqp_name(to.name), passive=True
                    )
                return operation
            if self._targets is None:
                session.channel().depth(to.name)
                return replace(operation, notes=[f"The limits of {to.name} cannot be read."])
            target = self._target = self._targets.require(session, to.name)
        target.require_room(count, size)
        followed = target.inspection.policy.type != "stream"
        return replace(
            operation,
            notes=target.notes(),
            risks=target.risks({message.routing_key or to.name for message in messages}),
            observer=self._observer if followed else None,
        )

    def _run(
        self, batches: Iterator[list[Kept]], settle: Callable[[list[Kept], list[Kept]], None]
    ) -> Iterator[Step]:
        with Session(self._endpoint, self._to.scope) as session:
            settled: list[Parcel] = []
            targets, counting = self._targets, session.channel()
            if targets and self._target:
                targets.forget()
                self._target = targets.require(session, self._to.name)
            sender = Sender(session, settled.extend, targets.may_send_as if targets else bool)
            try:
                for batch in batches:
                    trouble = self._send(counting, sender, batch)
                    arrived = [parcel.ticket for parcel in settled if not parcel.refusal]
                    refused = [parcel for parcel in settled if parcel.refusal]
                    settle(arrived, [parcel.ticket for parcel in refused])
                    settled.clear()
                    self._sent += len(arrived)
                    self._observer.note_sent(self._to.name, len(arrived))
                    detail = self._confirmation() if arrived else None
                    yield Step(done=len(arrived), failed=len(refused), detail=detail)
                    if trouble or refused:
                        raise trouble or self._refusal(refused[0])
            finally:
                sender.remove_exchanges()

    def _send(self, counting: Channel, sender: Sender, batch: list[Kept]) -> Refused | None:
        to, target = self._to, self._target
        try:
            if target and target.is_capped and self._targets:
                self._targets.recount(counting, target)
                target.require_room(len(batch), sum(kept.message.size for kept in batch))
            for kept in batch:
                message = kept.message
                key = amqp_name(to.routing_key or message.routing_key)
                properties = wire.for_travel(message.wire, counted=True)
                if target:
                    target.note_sent(message.size)
                    self._observer.expect(target, key or to.name, properties, message.body)
                route = (amqp_name(to.name), key)
                if to.kind != "exchange":
                    route = sender.route_to(
                        to.name, key, bool(key and target and target.keeps_keys)
                    )
                sender.send(Parcel(kept, *route, message.body), properties)
            sender.drain()
        except Unavailable as error:
            if not sender.unconfirmed:
                return error
            waiting = counted(len(sender.unconfirmed), "message")
            return OutcomeUnknown(
                f"Outcome unknown for {waiting}, which will not be sent again. {error.detail}"
            )
        except Refused as refusal:
            return refusal
        return None

    def _confirmation(self) -> str | None:
        if self._sent > 1 and not self._forecast_notes:
            return None
        confirmed = f"RabbitMQ confirmed {'it' if self._sent == 1 else f'{self._sent:,}'}."
        return " ".join((confirmed, *self._forecast_notes))

    def _refusal(self, parcel: Parcel) -> Refused:
        name = self._to.name
        if parcel.refusal == "rejected":
            return Refused("target-refused", f"Refused: {name} is full, or could not store it.")
        why = f"no binding of {name} matches {parcel.routing_key!r}"
        return Refused(
            "unroutable",
            f"Unroutable: {why if self._to.kind == 'exchange' else f'{name} is gone'}.",
        )


def _wire_of(message: Message) -> bytes:
    try:
        if message.fields:
            raise ValueError("RabbitMQ takes a body; only a Redis stream has fields.")
        if len(message.routing_key.encode()) > 255:
            raise ValueError("A routing key may have 255 bytes at most.")
        return wire.validated(message.wire or wire.encode(message.headers, message.properties))
    except ValueError as error:
        raise BadRequest("bad-message", with_line_number(message, str(error))) from None
