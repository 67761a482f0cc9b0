"""Delete: drain the queue, unbind it, drain what came meanwhile, and delete it if it is empty.

Most of it is drained while still bound, so a job that is stopped has kept nothing from arriving.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from dashboard.actions.base import QueueOrder
from dashboard.actions.delete import Delete
from dashboard.actions.discard import of_everything
from dashboard.brokers.base import SAMPLE_SIZE, Control, Operation, Step
from dashboard.brokers.deleting import Tally, deletion
from dashboard.brokers.rabbitmq.change import discard
from dashboard.brokers.rabbitmq.change.consequences import notes_on, risks_of
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.definition import (
    PRECONDITION_FAILED,
    Definition,
    passing_over,
    queue_row,
)
from dashboard.brokers.rabbitmq.change.draining import QueueDrain, StreamCopy
from dashboard.brokers.rabbitmq.policy import QUORUM_REPORT_SECONDS, withheld_of
from dashboard.brokers.rabbitmq.read.streams import scan_stream
from dashboard.brokers.rabbitmq.session import Channel, ChannelClosed, Session, amqp_name
from dashboard.brokers.rabbitmq.source import JOB_WAIT_SECONDS
from dashboard.model.clock import monotonic
from dashboard.model.errors import OutcomeUnknown, Refused, Unavailable
from dashboard.model.message import Message, Selection
from dashboard.model.trash import KeptState
from dashboard.model.wording import counted

_PATIENCE_SECONDS = 5  # for a moment in which nothing arrives
_QUIET_SECONDS = 1
_ROUNDS = 5  # of catching up with a stream queue's producers


def prepare(order: QueueOrder[Delete], context: Context) -> Operation:
    return _Deletion(order, context).preview()


class _Deletion:
    def __init__(self, order: QueueOrder[Delete], context: Context) -> None:
        self._order, self._context, self._permanent = order, context, order.request.permanent
        self._source = context.source(order.source)
        self._name, self._type = order.source.name, self._source.policy.type
        self._count = self._consumers = 0  # as previewed
        self._end: str | None = None  # the offset after a stream queue's previewed messages
        self._lost = 0  # came between the last count and the deletion
        self._is_deleted: bool | None = False  # None while that write is unanswered

    def preview(self) -> Operation:
        definition = self._definition()
        with self._source.opened() as channel:
            definition.require_rights(channel.session)
            self._consumers = self._count_consumers(channel)
            self._require_nothing_in_flight(channel, wait=False)
        if self._type == "stream":
            held = self._read_stream()
        else:
            everything = of_everything(self._order, permanent=self._permanent)
            held = discard.prepare(everything, self._context)
        self._count = held.count
        risks = [each for each in held.risks if each.code != "reorders"]
        return replace(
            deletion(f"the queue {self._name}", held, self._run),
            notes=[*notes_on(definition), *held.notes],
            risks=[*risks_of(self._source, self._consumers, self._context), *risks],
        )

    def _read_stream(self) -> Operation:
        sample: list[Message] = []
        count = size_bytes = 0
        with self._context.scans.run(scan_stream(self._source, Selection(), None)) as scan:
            for message in scan.messages():
                sample += [message] if count < SAMPLE_SIZE else []
                count, size_bytes = count + 1, size_bytes + message.size + len(message.wire)
                self._end = str(int(message.id) + 1)
        note = "A restore gives its messages new offsets, and readers' stored offsets are not kept."
        return Operation(
            count=count,
            summary="",
            run=self._run,
            sample=sample,
            notes=[note],
            trash_bytes=size_bytes,
        )

    def _run(self, control: Control) -> Iterator[Step]:
        self._source.inspect_again()  # the plan may be ten minutes old
        tally, kept = Tally(self._count), [self._keep(control, self._definition())]
        copied = 0
        try:
            run = self._run_on_stream if self._type == "stream" else self._run_on_queue
            copied = yield from run(control, tally, kept)
        finally:
            if self._is_deleted is False or (self._is_deleted and self._permanent and not copied):
                control.forget_kept(kept)
            elif self._is_deleted:
                control.mark_kept(kept, KeptState.REMOVED)
        if self._is_deleted:
            said = ["Deleted."]
            if self._permanent and copied:
                said.append(f"The trash keeps {copied:,} that may have come after the preview.")
            if self._lost:
                said.append(f"{counted(self._lost, 'late arrival')} went with it, uncopied.")
                yield Step(failed=self._lost, more=self._lost)
            yield tally.finish(" ".join(said))

    def _run_on_queue(
        self, control: Control, tally: Tally, kept: list[int]
    ) -> Generator[Step, None, int]:
        drain = QueueDrain(self._source, control, tally, self._count if self._permanent else 0)
        with self._source.opened(JOB_WAIT_SECONDS) as channel:
            self._require_nothing_in_flight(channel, wait=False)
            if not (yield from drain.take(channel)):
                return drain.copied
            with self._unbound(control, channel.session, kept):
                deadline = None
                while (yield from drain.take(channel)):
                    deadline = deadline or monotonic() + _PATIENCE_SECONDS
                    if self._delete_if_quiet(channel, is_fed=tally.handled > self._count):
                        break
                    if monotonic() > deadline:
                        raise self._still_fed()
        return drain.copied

    def _run_on_stream(
        self, control: Control, tally: Tally, kept: list[int]
    ) -> Generator[Step, None, int]:
        copy = StreamCopy(self._source, control, self._end if self._permanent else None)
        try:
            if not (yield from copy.take()):
                return 0
            with (
                Session(self._context.endpoint, self._context.vhost, heartbeat=False) as session,
                self._unbound(control, session, kept),
            ):
                for _ in range(_ROUNDS):
                    before = copy.copied
                    if not (yield from copy.take()):
                        return 0
                    if copy.copied == before:
                        break
                else:
                    raise self._still_fed()
                channel = session.channel()
                self._require_nothing_in_flight(channel, wait=False)
                self._delete(channel)
        finally:
            for keys in copy.keys:
                if self._is_deleted is False:
                    control.forget_kept(list(keys))
                elif self._is_deleted:
                    control.mark_kept(list(keys), KeptState.REMOVED)
        yield tally.count(Step(done=copy.copied + (self._count if self._permanent else 0)))
        return copy.copied

    @contextmanager
    def _unbound(self, control: Control, session: Session, kept: list[int]) -> Iterator[None]:
        """It may have been bound anew while it was drained, so its definition is read again."""
        definition, earlier = self._definition(), kept[:]
        kept[:] = [self._keep(control, definition)]
        control.forget_kept(earlier)
        context = self._context
        with context.unbinding.unbound(
            control.trash_id, context.vhost, definition, session, lambda: bool(self._is_deleted)
        ):
            yield

    def _delete_if_quiet(self, channel: Channel, *, is_fed: bool) -> bool:
        """RabbitMQ confirms and drops what it routes to a queue while it deletes that.

        So an empty moment is not enough: producers that use the queue's name must have stopped.
        """
        channel.session.pause(_QUIET_SECONDS if is_fed else _QUIET_SECONDS / 10)
        self._require_nothing_in_flight(channel, wait=True)
        if not channel.depth(self._name)[0]:
            with passing_over(PRECONDITION_FAILED):
                self._delete(channel.session.spare_channel())
        return bool(self._is_deleted)

    def _delete(self, channel: Channel) -> None:
        """Only a classic queue can be deleted on a condition."""
        is_classic = self._type == "classic"
        conditions = {"if_empty": is_classic, "if_unused": is_classic and not self._consumers}
        self._is_deleted = None
        try:
            reply = channel.call("queue_delete", queue=amqp_name(self._name), **conditions)
        except ChannelClosed:
            self._is_deleted = False
            raise
        except Unavailable as error:
            detail = f"Outcome unknown: {self._name} may have been deleted. {error.detail}"
            raise OutcomeUnknown(detail) from None
        self._is_deleted = True
        self._lost = reply.message_count if self._type == "quorum" else 0

    def _count_consumers(self, channel: Channel) -> int:
        """A stream queue's declaration may not count them, though its statistics do."""
        consumers = channel.depth(self._name)[1]
        is_stream = self._type == "stream"
        return max(consumers, len(self._order.source.subscribers)) if is_stream else consumers

    def _require_nothing_in_flight(self, channel: Channel, *, wait: bool) -> None:
        """A message that a consumer holds is deleted with its queue, even "if empty".

        `wait`: a consumer that is at work is given a moment to finish.
        """
        consumers, is_quorum = channel.depth(self._name)[1], self._type == "quorum"
        if consumers and not self._consumers and is_quorum:  # ours may be counted a moment longer
            channel.session.pause(0.5)
            consumers = channel.depth(self._name)[1]
        if consumers and not self._consumers:
            detail = f"{self._name} has gained a consumer since the preview. Preview it again."
            raise Refused("changed", detail)
        if self._type == "stream":
            return
        if wait and is_quorum and consumers:
            channel.session.pause(QUORUM_REPORT_SECONDS)
        deadline = monotonic() + (_PATIENCE_SECONDS if wait else 0)
        while True:
            vhost, name = amqp_name(self._context.vhost), amqp_name(self._name)
            row = queue_row(self._context.management, vhost, name) or {}
            # A quorum queue's counts are late, but whoever holds a message counts as a consumer.
            held = 0 if is_quorum and not consumers else row.get("messages_unacknowledged") or 0
            if not (held := held + withheld_of(row)):
                return
            if monotonic() >= deadline:
                raise Refused(
                    "in-flight",
                    f"{self._name} has {counted(held, 'message')} in flight, which would be lost "
                    "with it. Wait for those, or close the connections that hold them.",
                )
            channel.session.pause(0.1)

    def _still_fed(self) -> Refused:
        return Refused("in-use", f"Messages keep arriving in {self._name}. Stop its producers.")

    def _definition(self) -> Definition:
        context = self._context
        if definition := Definition.read(context.management, context.vhost, self._name):
            return definition
        raise Refused("gone", f"{self._name} no longer exists.")

    def _keep(self, control: Control, definition: Definition) -> int:
        return control.keep_aside("definition", msgspec.json.encode(definition))
