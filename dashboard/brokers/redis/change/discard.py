"""Discarding stream entries or list elements."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from dashboard.actions.discard import Discard
from dashboard.actions.message_action import SelectionOrder
from dashboard.brokers.base import Control, Operation
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.elements import Elements
from dashboard.brokers.redis.change.entries import Entries
from dashboard.brokers.redis.change.receipts import TrashCopies
from dashboard.brokers.redis.change.task_trash import discard_tasks
from dashboard.brokers.redis.scripts.results import Result


def prepare(order: SelectionOrder[Discard], context: Context) -> Operation:
    if context.task_owner(order):
        return discard_tasks(order, context)
    selected: Entries | Elements
    if order.address.kind == "list":
        selected = Elements(order, context, context.push_side(order.address))
    else:
        selected = Entries(order, context)
        if group := selected.group:
            selected.notes.append(f"They are acknowledged for {group}, and stay in the stream.")
    selected.remove([]).checked()
    copies = TrashCopies(context.guard)

    def discard(control: Control, batch: list[Any]) -> Result:
        if order.request.permanent:
            return selected.remove(batch)
        remove = partial(selected.remove, batch)
        return copies.keep_and_remove(control, selected.key, selected.messages(batch), remove)

    return replace(selected.operation("Discard", discard), trash_bytes=selected.size_bytes)
