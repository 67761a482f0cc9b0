"""How entries leave a group. Redis counts no acknowledgements, so other ways are ruled out."""

from collections.abc import Mapping

from msgspec import Struct

from dashboard.brokers.redis.ids import EntryId
from dashboard.brokers.redis.watch.lag import StreamInfo
from dashboard.model.details import Consumer
from dashboard.model.exits import Exits

_TRIP_SECONDS = 0.25  # by which a round trip may make our clock differ from Redis's idle times


class GroupState(Struct, frozen=True, gc=False):
    at: float
    identity: object
    stream: StreamInfo
    passed: int  # entries that are no longer ahead of the group; only its differences count
    lag: int
    pending: int
    position: EntryId
    oldest: EntryId | None  # of the entries that it has yet to finish
    reads: int | None  # Redis's own count, which moving the group leaves unknown
    lost: int
    consumers: Mapping[bytes, Consumer]


class GroupExits:
    __slots__ = ("_before", "_done", "exits")

    def __init__(self) -> None:
        self.exits: Exits | None = None
        self._before: GroupState | None = None
        # The most that has been passed and is not pending. The figure itself dips when a group
        # reads entries that were added after we read the stream.
        self._done = 0

    def count(self, now: GroupState) -> None:
        before, exits, done = self._before, self.exits, now.passed - now.pending
        self._before = now
        if before is None or exits is None:
            self.exits, self._done = Exits(now.at), done
            return
        if now.identity is not before.identity or now.position < before.position:
            dropped, unproven = _left_behind(before, now)
            gone, self._done = dropped + unproven, done
        elif (gone := max(0, done - self._done)) or now.lost > before.lost:
            self._done += gone
            dropped, unproven = _not_acknowledged(before, now, gone)
        else:
            return
        finished = max(0, gone - dropped - unproven)
        self.exits = Exits(
            exits.since,
            exits.finished + finished,
            exits.dropped + dropped,
            exits.unproven + unproven,
        )


def _left_behind(before: GroupState, now: GroupState) -> tuple[int, int]:
    """Dropped and unproven, when the stream was replaced or the group is further back."""
    if now.stream.first is None or now.stream.first > before.stream.last:
        return before.lag + before.pending, 0
    if now.identity is not before.identity:  # as after a restart from an older snapshot
        return 0, before.lag + before.pending
    return 0, max(0, before.pending - now.pending)


def _not_acknowledged(before: GroupState, now: GroupState, gone: int) -> tuple[int, int]:
    """Of those that are gone, how many certainly were not acknowledged, and how many may not be."""
    if now.lost > before.lost:
        return now.lost - before.lost, 0
    passed = now.passed - before.passed
    if now.position == before.position and passed > 0:  # they were removed from ahead of it
        return min(gone, passed), 0
    was_any_active = any(
        (each.seen_at or 0) > before.at - _TRIP_SECONDS for each in now.consumers.values()
    )
    reads = None if now.reads is None else now.reads - (before.reads or 0)
    if passed > 0 and not was_any_active and not reads:  # it was moved past them
        # Or, where Redis counts no reads, a consumer came, read them and removed itself.
        return (0, gone) if now.stream.added is None else (min(gone, passed), 0)
    # Removing a consumer drops what it holds, unless another has claimed that first.
    if before.pending and not before.consumers.keys() <= now.consumers.keys():
        removed = (each for name, each in before.consumers.items() if name not in now.consumers)
        if held := [each for each in removed if each.pending]:
            count = min(gone, sum(each.pending or 0 for each in held))
            was_idle = all((each.seen_at or 0) < before.at - _TRIP_SECONDS for each in held)
            return (count, 0) if was_idle and not was_any_active else (0, count)
    stream = now.stream
    if not before.oldest:
        return 0, 0
    if stream.last_deleted is not None and stream.last_deleted >= before.oldest:
        # A claim drops deleted entries. Only a consumer that is at work deletes its own.
        return 0, min(gone, _taken_from_the_idle(before, now))
    # Trimming may have reached entries before the group did, or just after.
    return 0, gone if stream.first is None or before.oldest < stream.first else 0


def _taken_from_the_idle(before: GroupState, now: GroupState) -> int:
    return sum(
        max(0, (then.pending or 0) - (each.pending or 0))
        for name, each in now.consumers.items()
        if (then := before.consumers.get(name)) and (each.seen_at or 0) < before.at - _TRIP_SECONDS
    )
