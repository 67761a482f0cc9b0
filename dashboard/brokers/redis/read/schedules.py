"""Reading a sorted set of due times."""

import itertools
from bisect import bisect
from collections.abc import Sequence

from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.read.ranges import Ranges
from dashboard.brokers.redis.watch.schedules import due_at
from dashboard.brokers.scans import Batch, Batches
from dashboard.messages.fingerprint import fingerprint
from dashboard.model.element_ids import ElementId, format_element_id
from dashboard.model.message import Message, Selection


def scan_schedule(
    keyspace: Keyspace, key: bytes, selection: Selection, cursor: str | None, total: int | None
) -> Batches:
    rank = ElementId.parse(cursor).place + 1 if cursor else 0
    ranges = Ranges(keyspace, key, "schedule")
    last: tuple[float, bytes] | None = None  # the score and the member
    overlap = 0
    while True:
        start = max(0, rank - overlap)
        flat, is_last = ranges.members(start, ranges.count + 1)
        read = list(zip(map(float, flat[1::2]), flat[::2], strict=True))
        seen = bisect(read, last) if last else 0
        if last and start and not seen:  # consumers have taken the head, and moved all the rest
            overlap *= 4
            continue
        batch = schedule_batch(flat[2 * seen :], start + seen, selection.ids)
        batch.matcher, batch.total, batch.is_last = selection.matcher, total, is_last
        yield batch
        if batch.is_last:
            return
        rank, last, overlap = start + len(read), max(read[-1], last or read[-1]), 1


def schedule_batch(flat: list[bytes], rank: int = 0, ids: tuple[str, ...] | None = None) -> Batch:
    """Members are unique, so an id needs no place. A cursor has the rank as its place."""
    ranked = list(zip(itertools.count(rank), flat[::2], flat[1::2], strict=False))
    items = [each for each in ranked if ids is None or _member_id(each[1]) in ids]

    def message(index: int) -> Message:
        _, member, score = items[index]
        due = due_at(score)
        return Message(
            id=_member_id(member), body=member, at=due, times={"due": due} if due else {}
        )

    def cursor(index: int) -> str:
        return _member_id(items[index][1], rank=items[index][0])

    def members(items: Sequence[tuple[int, bytes, bytes]]) -> list[bytes]:
        return [member for _, member, _ in items]

    return Batch(items, message, cursor, payloads=members, filtered_out=len(ranked) - len(items))


def _member_id(member: bytes, rank: int = 0) -> str:
    return format_element_id(fingerprint(member), 0, rank)
