"""Setting where a group reads on from."""

from collections.abc import Iterator

from dashboard.actions.base import QueueOrder
from dashboard.actions.move_group import MoveGroup
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.ids import format_id, id_from_user, parse_id
from dashboard.brokers.redis.watch.lag import StreamInfo, exact_lag
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.names import to_bytes
from dashboard.model.times import as_position, spelled_out
from dashboard.model.wording import counted


def prepare(order: QueueOrder[MoveGroup], context: Context) -> Operation:
    stream = context.stream(order.address)
    group, info = stream.group(order.request.group)
    extent = StreamInfo.parse(stream.keyspace.read("XINFO", "STREAM", stream.key))
    now_at = parse_id(info[b"last-delivered-id"])
    position, time = as_position(order.request.position), spelled_out(order.request.position)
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
