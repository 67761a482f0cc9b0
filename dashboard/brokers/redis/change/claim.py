"""Claiming pending entries for another consumer."""

from msgspec.structs import replace

from dashboard.actions.claim import Claim
from dashboard.actions.message_action import SelectionOrder
from dashboard.brokers.base import Control, Operation
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.entries import Entries
from dashboard.brokers.redis.read.streams import Pending
from dashboard.brokers.redis.scripts.results import Result


def prepare(order: SelectionOrder[Claim], context: Context) -> Operation:
    stream, new_owner = context.stream(order.address), order.request.to_consumer
    group, _ = stream.group(order.selection.group)
    stream.consumer(group, new_owner)  # XCLAIM would create a misspelt one
    entries = Entries(order, context, claimant=new_owner)
    entries.claim([]).checked()
    observer = context.stream_observer(order.address, [group])

    def claim(_: Control, batch: list[Pending]) -> Result:
        result = entries.claim(batch)
        claimed = zip(result.done(batch), result.deliveries, strict=True)
        observer.note_claimed([[*entry[:3], count] for entry, count in claimed], new_owner)
        return result

    entries.notes.append(
        f"{new_owner} sees them only if it reads its own pending entries; one that reads only new "
        "entries does not. Queuedeck checks afterwards, and offers to requeue them if need be."
    )
    return replace(entries.operation("Claim", claim, f" for {new_owner}"), observer=observer)
