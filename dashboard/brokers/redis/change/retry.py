"""Making a job framework's tasks wait again."""

from collections import Counter
from collections.abc import Callable, Generator

from msgspec.structs import replace

from dashboard.actions.message_action import SelectionOrder
from dashboard.actions.retry import Retry
from dashboard.brokers.base import ConsumerSign, Control, Operation, Step
from dashboard.brokers.frameworks.changes import Task
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.task_trash import TaskCopier
from dashboard.brokers.redis.change.tasks import SelectedTasks, guarded, owner_allowing
from dashboard.brokers.redis.evidence.tasks import TaskObserver
from dashboard.brokers.redis.node import refusal
from dashboard.model.errors import OutcomeUnknown
from dashboard.model.queue import Queue


def prepare(order: SelectionOrder[Retry], context: Context) -> Operation:
    state, source = order.request.state, order.source
    owner = owner_allowing(order, context, "retry", state)
    selected = SelectedTasks(order, context, owner, state)
    copier = TaskCopier(owner, state, selected)
    observer = TaskObserver(
        owner, state, source.id, lambda: context.watcher.queues.get(source.id), context.overlap
    )

    def send(batch: list[Task], done: list[Task]) -> Generator[Step, None, int]:
        """Sends the first few, adds those that went to `done`, and returns how many it came to."""
        at = owner.database.now()
        outcomes = context.keyspace.run(owner.retry(state, batch), writing=True)
        reasons = outcomes.why_skipped
        sent = [task for task, why in zip(batch, reasons, strict=False) if why is None]
        done += sent
        observer.note_sent(sent, at)
        yield Step(done=len(sent), skipped=Counter(filter(None, reasons)))
        if outcomes.error:
            raise refusal(outcomes.error)
        return len(reasons)

    def retry(control: Control, batch: list[Task]) -> Generator[Step, None, int]:
        batch, copies = _keep_copies(control, copier, batch, owner.may_vanish)
        done, handled, unneeded = list[Task](), 0, copies
        try:
            handled = yield from send(batch, done)
            while copies and handled < len(batch):  # or the rest would be copied again
                handled += yield from send(batch[handled:], done)
        except OutcomeUnknown:
            unneeded = {}  # any of them may have gone
            raise
        finally:
            if copies:
                control.keep_until_proven([copies.pop(id(t)) for t in done if id(t) in copies])
                control.forget_kept(list(unneeded.values()))
        observer.look_for_purge(len(done))
        return handled

    verb, ending = ("Retry", "") if state == "failed" else ("Run", " now")
    operation = selected.operation(verb, retry, owner.retry_batch, ending)
    needs_copies = any(map(owner.may_vanish, selected.first))
    is_paused = source.tasks and source.tasks.paused
    notes = (
        [f"{source.name} is paused, so they will wait until it is resumed."] if is_paused else []
    )
    operation = replace(
        operation,
        notes=[*operation.notes, *notes],
        targets=[order.address],
        copy_bytes=copier.estimate_bytes(copier.sample_sizes()) if needs_copies else None,
        observer=observer,
        consumer_sign="none" if is_paused else _consumer_sign(source),
    )
    return guarded(operation, owner, context.guard, context)


def _keep_copies(
    control: Control, copier: TaskCopier, batch: list[Task], may_vanish: Callable[[Task], bool]
) -> tuple[list[Task], dict[int, int]]:
    """The first few tasks, and the trash's key for each that needed a copy, by its `id()`."""
    if not any(map(may_vanish, batch)):
        return batch, {}
    spares, count = copier.spares(batch)
    needed = {id(task): message for task, message in spares if may_vanish(task)}
    messages = list(needed.values())
    if not control.wants_copies(sum(each.size + len(each.record) for each in messages)):
        return batch, {}
    return batch[:count], dict(zip(needed, control.keep_spares(messages), strict=True))


def _consumer_sign(queue: Queue) -> ConsumerSign:
    """A worker may have started since the last poll, so none is ever ruled out."""
    workers = queue.figures.consumers
    return "seen" if workers or (workers is None and queue.figures.in_flight) else "possible"
