"""Pausing a job framework's queue."""

from collections.abc import Iterator

from dashboard.actions.base import Action, QueueOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.tasks import guarded, owner_allowing
from dashboard.model.address import Address
from dashboard.model.jobs import Risk
from dashboard.model.names import to_text


def prepare(order: QueueOrder[Action], context: Context, *, paused: bool = True) -> Operation:
    action, source = order.request.name(), order.source
    owner = owner_allowing(order, context, action)
    peers = list(owner.shared.queues.values()) if owner.pauses_all else [owner]
    keys = {to_text(each.lists[0]) for each in peers}
    listed = context.watcher.queues.values()
    queues = [each for each in listed if each.scope == source.scope and each.key in keys]
    risks = list(owner.risks(action, None))
    if owner.pauses_all and (paused or len(peers) > 1):
        names = ", ".join(sorted(map(to_text, context.keyspace.run(owner.peer_names()))))
        text = f"{owner.framework} can only {action} all of its queues at once: {names}."
        risks.append(Risk("all-queues", text))

    def run(control: Control) -> Iterator[Step]:
        if control.allowance(1):
            context.keyspace.run(owner.set_paused(paused), writing=True)
            yield Step(done=1, detail="Paused." if paused else "Resumed.")

    notes = ["Workers finish the tasks that they hold. New tasks are accepted, and wait."]
    operation = Operation(
        count=1,
        summary=f"{action.capitalize()} {source.name}",
        run=run,
        notes=[*(notes if paused else []), *owner.notes(action, None)],
        risks=risks,
        targets=list(map(Address.of, queues)),
    )
    return guarded(operation, owner, context.guard, context)
