"""Tidying a stream's groups."""

from collections.abc import Iterator

from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.selected_entries import require_consumer
from dashboard.brokers.redis.ids import format_id, id_from_user, parse_id
from dashboard.brokers.redis.read.streams import StreamReader
from dashboard.brokers.redis.watch.lag import StreamInfo, exact_lag
from dashboard.brokers.selection import paced
from dashboard.model.errors import Refused
from dashboard.model.names import to_bytes
from dashboard.model.orders import MoveGroup, RemoveConsumers, Risk
from dashboard.model.times import as_position, spelled_out
from dashboard.model.wording import counted, duration, listed


def prepare_removal(order: RemoveConsumers, stream: StreamReader) -> Operation:
    group, _ = stream.group(order.group)
    consumers = stream.consumers(group)
    if order.consumer is not None:
        require_consumer(stream, group, order.consumer)
        if held := consumers[order.consumer][b"pending"]:
            raise Refused(
                "holds-messages",
                f"{order.consumer} holds {counted(held, 'message')}, which would be dropped. "
                "Claim or requeue them first.",
            )
        names, notes = [order.consumer], []
    else:
        idle = ((name, c) for name, c in consumers.items() if c[b"idle"] >= order.min_idle_ms)
        names = [name for name, consumer in idle if not consumer[b"pending"]]
        notes = [
            f"These hold nothing, and have been idle for {duration(order.min_idle_ms / 1000)}."
        ]

    def run(control: Control) -> Iterator[Step]:
        for batch in paced(control, names, len(names), 500):
            script = ("EVAL", scripts.REMOVE_CONSUMERS, 1, stream.key, to_bytes(group))
            removed = stream.keyspace.write(*script, *map(to_bytes, batch))
            why = "It has been given a message since the preview."
            yield Step(done=removed, skipped={why: len(batch) - removed})

    return Operation(
        count=len(names),
        summary=f"Remove {listed(names) or 'no consumer'} from {group}",
        run=run,
        notes=[*notes, "A consumer that is still running comes back with its next read."],
    )


def prepare_move(order: MoveGroup, stream: StreamReader) -> Operation:
    group, info = stream.group(order.group)
    extent = StreamInfo.parse(stream.keyspace.read("XINFO", "STREAM", stream.key))
    now_at = parse_id(info[b"last-delivered-id"])
    position, time = as_position(order.position), spelled_out(order.position)
    wanted = extent.last if position == "$" else parse_id(id_from_user(position))
    wanted = min(wanted, extent.last)  # beyond it, entries not yet added would be skipped too
    lag_now, lag_then = (
        exact_lag(stream.keyspace, stream.key, extent, p) for p in (now_at, wanted)
    )
    skipped = lag_now - lag_then
    entries = counted(abs(skipped), "entry", "entries")

    def run(control: Control) -> Iterator[Step]:
        if control.allowance(1):
            if skipped > 0 and parse_id(stream.group(group)[1][b"last-delivered-id"]) > wanted:
                raise Refused("moved-on", f"{group} has read past that position since the preview.")
            stream.keyspace.write("XGROUP", "SETID", stream.key, to_bytes(group), format_id(wanted))
            back = format_id(now_at).decode()
            yield Step(done=abs(skipped), detail=f"Moved. To undo it, move {group} to {back}.")

    risk = Risk(
        "permanent", f"{group} will never receive these {entries}, unless it is moved back."
    )
    return Operation(
        count=abs(skipped),
        summary=f"Move {group} "
        + (f"past {entries}" if skipped > 0 else f"back to read {entries} again"),
        run=run,
        notes=[
            *([f"The time was read as {time}."] if time else []),
            f"Its next entry will be the one after {format_id(wanted).decode()}.",
        ],
        risks=[risk] if skipped > 0 else [],
    )
