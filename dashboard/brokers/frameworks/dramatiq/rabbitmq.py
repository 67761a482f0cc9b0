"""Dramatiq on RabbitMQ: a queue has its delayed tasks in `.DQ`, and its dead letters in `.XQ`."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from dashboard.actions.base import Action, Order
from dashboard.actions.discard import Discard
from dashboard.actions.message_action import SelectionOrder
from dashboard.actions.restore import RestoreOrder
from dashboard.actions.retry import Retry
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.frameworks.dramatiq import envelope
from dashboard.brokers.frameworks.dramatiq.queue import DramatiqQueue
from dashboard.brokers.frameworks.dramatiq.retry_signs import RetrySigns, Sample
from dashboard.brokers.frameworks.rabbitmq_base import Host, RabbitAdapter, with_tasks
from dashboard.brokers.rabbitmq.change import restore
from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.task_moves import discard_tasks, retry_tasks, state_of
from dashboard.brokers.rabbitmq.evidence.counters import Counts
from dashboard.brokers.rabbitmq.evidence.onward import OnwardObserver
from dashboard.brokers.rabbitmq.session import amqp_name
from dashboard.brokers.rabbitmq.watch.failure_times import FailureTimes
from dashboard.model.address import Address
from dashboard.model.details import AmqpDetails
from dashboard.model.errors import Refused
from dashboard.model.message import Message, MessageState
from dashboard.model.queue import Framework, Queue
from dashboard.model.tasks import Tasks, TaskState
from dashboard.model.wording import counted

_DELAYED, _DEAD = ".DQ", ".XQ"
_PART = Framework(name=DramatiqQueue.framework)
_RECALLS_PER_POLL = 20
_RESTORE_SECONDS = 6  # for a quorum queue's length to show what we have put back
_HELD = (
    "RabbitMQ shows only the delayed tasks that no worker holds. Retries are among the scheduled, "
    "and their errors show only in the workers' logs."
)


class _Family(Struct, frozen=True):
    holders: dict[TaskState, Queue]
    failure_times: FailureTimes
    retry_signs: RetrySigns


class _Sending:
    def __init__(self, queue: str, state: TaskState) -> None:
        self._queue, self._state = queue, state
        self.with_retries_left = 0  # a dead letter that was ever retried has most likely none

    def body(self, body: bytes) -> bytes | None:
        """A dead letter goes as it is, unless it died among the delayed tasks."""
        read, is_dead = envelope.read_envelope(body), self._state == "failed"
        self.with_retries_left += not (is_dead and read.failed_attempts)
        if is_dead and read.options.eta is None:
            return body
        return envelope.without_delay(body, self._queue)


class DramatiqOnRabbit(RabbitAdapter):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._families: dict[str, _Family] = {}  # by the name of each of their three queues
        self._restoring_until: dict[str, float] = {}
        self._recalls_left = 0

    def claim(self, queues: Mapping[str, Queue]) -> Mapping[str, Queue]:
        claimed, families = dict[str, Queue](), dict[str, _Family]()
        self._recalls_left = _RECALLS_PER_POLL
        for delayed in (queue for name, queue in queues.items() if name.endswith(_DELAYED)):
            name = delayed.name.removesuffix(_DELAYED)
            claimed[delayed.name] = delayed = _held_until_due(delayed)
            queue, dead = queues.get(name), queues.get(name + _DEAD)
            if not (queue and dead and _fails_into(queue, dead)):
                continue
            known = self._families.get(name)
            family = _Family(
                {"waiting": queue, "scheduled": delayed, "failed": dead},
                known.failure_times if known else FailureTimes(),
                known.retry_signs if known else RetrySigns(),
            )
            self._note_failures(family.failure_times, dead)
            self._note_delays(family.retry_signs, queue, delayed)
            claimed[name] = _whole(family)
            for part in (delayed, dead):
                claimed[part.name] = replace(part, framework=_PART, part_of=queue.id)
            families |= dict.fromkeys((name, delayed.name, dead.name), family)
        self._families = families
        return claimed

    def _note_failures(self, times: FailureTimes, dead: Queue) -> None:
        host, length, now = self.host, dead.figures.length, self.host.clock.now()
        if length is None or (length and times.length is None and not self._recalls_left):
            return
        if length and times.length is None:
            self._recalls_left -= 1
            times.recall(host.management, dead, now)
        times.note(length, now, is_ours=now < self._restoring_until.get(dead.name, 0))

    def _note_delays(self, signs: RetrySigns, queue: Queue, delayed: Queue) -> None:
        rows, length = self.host.statistics.rows, delayed.figures.length
        own, later = (
            Counts.of(rows.get((each.scope, each.name), {}).get("message_stats") or {})
            for each in (queue, delayed)
        )
        if length is not None:
            now = self.host.clock.now()
            signs.note(Sample(now, length, later.published, later.acked, own.acked))

    def describe(self, queue: Queue, message: Message) -> Message:
        family = self._families.get(queue.name)
        for state, holder in family.holders.items() if family else ():
            if holder.name == queue.name:
                failed_at = _died_at(message) if state == "failed" else None
                task = envelope.as_task(
                    message, envelope.read_envelope(message.body), state, failed_at
                )
                return replace(task, deliveries=message.deliveries or task.deliveries)
        return message

    def holder(self, queue: Queue, state: MessageState) -> Queue | None:
        if state == "waiting":
            return queue
        if (family := self._families.get(queue.name)) and state in family.holders:
            return family.holders[state]
        raise Refused("not-possible", f"The {state} tasks of {queue.name} cannot be reached.")

    def prepare(self, order: Order[Action], context: Context) -> Operation | None:
        if not (family := self._families.get(order.address.name)):
            return None
        if isinstance(order, RestoreOrder):
            return self._restore(order, family, context)
        if not isinstance(order, SelectionOrder) or order.selection.state == "waiting":
            return None
        state = cast(TaskState, order.selection.state)
        holder, notes = family.holders[state], [_HELD] if state == "scheduled" else []
        if isinstance(order.request, Discard):
            operation = discard_tasks(order, holder, context)
        elif isinstance(order.request, Retry):
            sending = _Sending(amqp_name(order.source.name), state)
            operation = retry_tasks(order, holder, context, sending.body)
            delayed = family.holders["scheduled"]
            observer = OnwardObserver(
                context.observer, context.management, delayed, lambda: sending.with_retries_left
            )
            operation = replace(operation, observer=observer)
            notes += [envelope.ONE_ATTEMPT] if state == "failed" else []
        else:
            return None
        return replace(operation, notes=[*notes, *operation.notes])

    def _restore(self, order: RestoreOrder, family: _Family, context: Context) -> Operation:
        """Tasks go back to the state that they were taken from."""
        state = cast(TaskState, state_of(order))
        address = order.address if state == "waiting" else Address.of(family.holders[state])
        operation = restore.prepare(replace(order, address=address), context)
        tasks = counted(operation.count, f"{state} task")
        operation = replace(operation, summary=f"Restore {tasks} of {order.address.name}")

        def run(control: Control) -> Iterator[Step]:
            self._restoring_until[address.name] = float("inf")
            try:
                yield from operation.run(control)
            finally:
                seconds = _RESTORE_SECONDS + self.host.settings.interval
                self._restoring_until[address.name] = self.host.clock.now() + seconds

        return replace(operation, run=run) if address.name.endswith(_DEAD) else operation


def _fails_into(queue: Queue, dead: Queue) -> bool:
    policy = queue.policy
    route = policy and (policy.dead_letter_exchange, policy.dead_letter_key)
    return route == ("", amqp_name(dead.name))


def _held_until_due(queue: Queue) -> Queue:
    if not isinstance(details := queue.details, AmqpDetails) or details.traffic is None:
        return queue
    traffic = replace(details.traffic, is_held_until_due=True)
    return replace(queue, details=replace(details, traffic=traffic))


def _whole(family: _Family) -> Queue:
    queue, delayed, dead = family.holders.values()
    scheduled, failed = delayed.figures.length, dead.figures.length
    movable = frozenset(state for state, each in family.holders.items() if "discard" in each.can)
    actions = {"discard": movable, "retry": movable - {"waiting"}}
    tasks = Tasks(
        states={
            "waiting": queue.figures.ready,
            "active": queue.figures.in_flight,
            "scheduled": scheduled,
            "failed": failed,
        },
        readable=frozenset(state for state, each in family.holders.items() if each.read_by),
        actions={action: states for action, states in actions.items() if states},
        failures=family.retry_signs.added_to(family.failure_times.failures, scheduled or 0),
        out_of_reach=frozenset(["scheduled"] if scheduled and not delayed.figures.ready else ()),
        notes=(*([_HELD] if scheduled else ()), *([envelope.NO_ERROR] if failed else ())),
    )
    return with_tasks(queue, replace(_PART, scheduled=scheduled, failed=failed), tasks)


def _died_at(message: Message) -> float | None:
    match message.headers.get("x-death") or message.headers.get("x-queuedeck-death"):
        case [{"time": str(time)}, *_]:
            try:
                return datetime.fromisoformat(time).timestamp()
            except ValueError:
                return None
    return None
