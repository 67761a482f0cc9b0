"""A stream's counts from XLEN and XINFO GROUPS alone, where Redis's own lag is sure to be right.

That lag is the entries ever added less those read. Once it has agreed with our count, it stays
right until a group is moved, or an entry is removed before the group has read it.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.ids import EntryId, parse_id
from dashboard.brokers.redis.watch.deferral import Deferral
from dashboard.model.details import Group, StreamDetails
from dashboard.model.queue import Queue

# A group in XINFO GROUPS is these names, each followed by its value.
_FIELDS = b"name consumers pending last-delivered-id entries-read lag".split()
_NAME, _CONSUMERS, _PENDING, _POSITION, _READS, _LAG = range(1, 12, 2)


def has_known_fields(listed: list[Any]) -> bool:
    return not listed or listed[0][:_LAG:2] == _FIELDS


def ranks(listed: list[Any]) -> Iterator[tuple[EntryId, int]]:
    """Each group's position, and how many entries were ever added up to there."""
    return ((parse_id(each[_POSITION]), each[_READS]) for each in listed)


def with_new_counts(
    queue: Queue, before: list[Any], length: Any, listed: Any, deferral: Deferral
) -> Queue | None:
    """`queue` is as of the groups `before`. None where the new counts may be wrong."""
    figures, details = queue.figures, queue.details
    if type(listed) is not list or type(length) is not int or len(listed) != len(before):
        return None
    if deferral.has_changed_groups or type(details) is not StreamDetails:
        return None
    if not listed:
        ready = None if figures.ready is None else length
        return replace(queue, figures=replace(figures, length=length, ready=ready))
    growth, added_before = length - (figures.length or 0), figures.added_total or 0
    groups, most_lag, in_flight, added = [], 0, 0, 0
    waiting_at = pending_at = None
    for group, then, now in zip(details.groups, before, listed, strict=True):
        reads, lag = now[_READS], now[_LAG]
        if reads is None or lag is None or lag >= length:
            return None
        if now[_NAME] != then[_NAME] or now[_CONSUMERS] != then[_CONSUMERS]:
            return None
        added = reads + lag
        if added - added_before != growth:  # entries were removed, so they must be far behind it
            unread = added - then[_READS]
            if deferral.has_deleted_entries or not 0 <= 2 * unread <= length:
                return None
        if now != then:
            moved = now[_POSITION] != then[_POSITION]
            group = _with_counts(group, now, deferral.seconds if moved else 0)
        groups.append(group)
        most_lag, in_flight = lag if lag > most_lag else most_lag, in_flight + group.pending
        if (at := group.oldest_waiting_at) and (waiting_at is None or at < waiting_at):
            waiting_at = at
        if (at := group.oldest_pending_at) and (pending_at is None or at < pending_at):
            pending_at = at
    figures = replace(
        figures,
        length=length,
        ready=most_lag,
        in_flight=in_flight,
        oldest_waiting_at=waiting_at,
        oldest_pending_at=pending_at,
        added_total=added,
        taken_total=added - most_lag,
    )
    return replace(queue, figures=figures, details=StreamDetails(tuple(groups), details.is_capped))


def _with_counts(group: Group, listed: list[Any], seconds: float) -> Group:
    """A group that has read on for `seconds` keeps the ages that were last read of it."""
    lag, pending = listed[_LAG], listed[_PENDING]
    waiting_at, pending_at = group.oldest_waiting_at, group.oldest_pending_at
    return replace(
        group,
        lag=lag,
        pending=pending,
        position=listed[_POSITION].decode(),
        read_total=listed[_READS],
        oldest_waiting_at=waiting_at + seconds if lag and waiting_at else None,
        oldest_pending_at=pending_at + seconds if pending and pending_at else None,
    )
