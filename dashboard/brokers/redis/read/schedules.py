"""Reading a sorted set of due times."""

from collections.abc import Sequence

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.read.batching import BatchSize
from dashboard.brokers.redis.watch.schedules import due_at
from dashboard.brokers.scans import Batch, Batches
from dashboard.messages.fingerprint import fingerprint
from dashboard.model.element_ids import ElementId, format_element_id
from dashboard.model.message import Message, Selection


def scan_schedule(
    keyspace: Keyspace, key: bytes, selection: Selection, cursor: str | None, total: int | None
) -> Batches:
    rank, size = ElementId.parse(cursor).place + 1 if cursor else 0, BatchSize()
    while True:
        count = size.count
        flat = keyspace.read("ZRANGE", key, rank, rank + count - 1, "WITHSCORES")
        size.adjust(list(map(len, flat[::2])))
        ranked = list(zip(range(rank, rank + count), flat[::2], flat[1::2], strict=False))
        batch = _schedule_batch(ranked, selection.ids)
        batch.matcher, batch.total, batch.is_last = selection.matcher, total, len(flat) < 2 * count
        yield batch
        if batch.is_last:
            return
        rank += count


def _schedule_batch(ranked: list[tuple[int, bytes, bytes]], ids: tuple[str, ...] | None) -> Batch:
    """Members are unique, so an id needs no place. A cursor has the rank as its place."""
    items = [each for each in ranked if ids is None or _member_id(each[1]) in ids]

    def message(index: int) -> Message:
        _, member, score = items[index]
        return Message(id=_member_id(member), body=member, at=due_at(score))

    def cursor(index: int) -> str:
        return _member_id(items[index][1], rank=items[index][0])

    def raw(some: Sequence[tuple[int, bytes, bytes]]) -> bytes:
        return b"\n".join([member for _, member, _ in some])

    return Batch(items, message, cursor, raw=raw, filtered_out=len(ranked) - len(items))


def _member_id(member: bytes, rank: int = 0) -> str:
    return format_element_id(fingerprint(member), 0, rank)
