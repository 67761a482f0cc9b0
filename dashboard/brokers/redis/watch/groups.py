"""Watching one group of a stream."""

from typing import Any

from dashboard.brokers.redis.ids import ZERO, EntryId, just_after, parse_id
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import Poll
from dashboard.brokers.redis.watch.group_exits import GroupExits, GroupState
from dashboard.brokers.redis.watch.lag import LagIndex, parse_span
from dashboard.brokers.redis.watch.loss import Losses, UnreadCheck
from dashboard.brokers.redis.watch.pending import DELIVERIES, ID, PendingWatch
from dashboard.model.details import Group
from dashboard.model.names import to_text


class GroupWatch:
    def __init__(
        self,
        name: bytes,
        pending: PendingWatch,
        losses: Losses,
        exits: GroupExits,
        stale_after: float,
    ) -> None:
        self.position = ZERO
        self.lag, self.lag_exact = 0, False
        self.reported_lag: int | None = None  # Redis's own figure
        self.pending = pending
        self.counts_changed = True  # since the details were read
        self._name = to_text(name)
        self._losses, self._exits = losses, exits
        self._identity = object()  # of this group of this stream, as against one made anew
        self._reads: int | None = None  # Redis's own count
        self._stale_ms = stale_after * 1000
        self._unread = UnreadCheck(name, losses)
        self._raw_position, self._pending_count, self._consumer_count = b"", 0, 0
        self._next: EntryId | None = None  # the oldest entry that it has not read
        self._next_as_of: tuple[EntryId, int] | None = None  # the position and the removals then

    def has_right_count(self, index: LagIndex) -> bool:
        """Whether Redis's own lag, and its count of reads, agree with what we have counted."""
        is_lag_right = self.lag_exact and self.reported_lag == self.lag
        return is_lag_right and self._reads == index.added - self.lag

    def read_counts(
        self, info: dict[bytes, Any], index: LagIndex, poll: Poll, may_delete: bool
    ) -> Pipelined[None]:
        counts = info[b"last-delivered-id"], info[b"pending"], info[b"consumers"]
        if counts != (self._raw_position, self._pending_count, self._consumer_count):
            self._raw_position, self._pending_count, self._consumer_count = counts
            self.position, self.counts_changed = parse_id(self._raw_position), True
        position, read, self.reported_lag = (
            self.position,
            info.get(b"entries-read"),
            info.get(b"lag"),
        )
        self._reads = None if poll.replica else read
        self.lag, self.lag_exact = yield from index.lag(position, poll, read)
        if self.lag_exact:
            # A replica's count of reads falls behind its master's.
            yield from self._unread.run(index, position, self._reads, self.lag, may_delete)
        if not self.lag:
            return
        if (first := index.stream.first) and position < first:
            self._next, self._next_as_of = first, None
        elif self._next_as_of != (as_of := (position, index.removals)):
            (reply,) = yield [index.span(poll, "XRANGE", just_after(position), b"+", 1)]
            self._next, self._next_as_of = parse_span(reply)[1], as_of

    def read_details(self, index: LagIndex, poll: Poll) -> Pipelined[None]:
        yield from self.pending.read(self._pending_count, self.position, poll)
        self.counts_changed = False
        if self._pending_count:
            deleted = yield from self.pending.find_deleted(index, self._stale_ms, poll)
            self._losses.count_pending(deleted)

    def describe(self, index: LagIndex, poll: Poll) -> Group:
        lag, exact, pending = self.lag, self.lag_exact, self.pending
        worst, losses = pending.most_delivered, self._losses
        if exact:
            self._exits.count(
                GroupState(
                    poll.now,
                    self._identity,
                    index.stream,
                    index.added - lag,
                    lag,
                    self._pending_count,
                    self.position,
                    pending.oldest or (self._next if lag else None),
                    self._reads,
                    losses.unread + losses.pending,
                    pending.consumers,
                )
            )
        return Group(
            name=self._name,
            lag=lag,
            lag_exact=exact,
            pending=self._pending_count,
            position=self._raw_position.decode(),
            consumers=tuple(pending.consumers.values()),
            oldest_waiting_at=poll.clock.added_at(self._next) if lag and self._next else None,
            oldest_pending_at=poll.clock.added_at(pending.oldest) if pending.oldest else None,
            read_total=index.added - lag if exact and index.stream.added is not None else None,
            most_deliveries=worst[DELIVERIES] if worst else None,
            most_delivered_id=worst[ID].decode() if worst else None,
            released=pending.released,
            released_since=pending.releases.since,
            lost_unread=self._losses.unread,
            lost_pending=self._losses.pending,
            exits=self._exits.exits,
            oldest_pending=pending.oldest,
        )
