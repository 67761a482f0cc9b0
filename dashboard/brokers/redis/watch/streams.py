"""Watching one stream and its groups."""

import random
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.ids import EntryId, format_id, parse_id, producer_ids_refusal
from dashboard.brokers.redis.node import Command, as_dict, checked, failed
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.watch.base import Poll, Watch
from dashboard.brokers.redis.watch.lag import LagIndex, StreamInfo, parse_span
from dashboard.brokers.redis.watch.loss import Losses, UnreadCheck
from dashboard.brokers.redis.watch.pending import PendingWatch
from dashboard.model.details import (
    Group,
    StreamDetails,
)
from dashboard.model.errors import Refused
from dashboard.model.names import to_text
from dashboard.model.queue import Figures, Queue

_WITHOUT_GROUPS = frozenset(("requeue", "discard", "publish"))
_WITH_GROUPS = _WITHOUT_GROUPS | {"claim", "remove-consumers", "move-group"}


class StreamWatch(Watch):
    def __init__(
        self,
        template: Queue,
        key: bytes,
        stale_after: float,
        details_every: float,
        losses: dict[str, Losses],
    ) -> None:
        super().__init__(template)
        self.losses = losses  # by group
        self._stale_after = stale_after
        self._details_every = details_every
        self._index = LagIndex(key)
        self._trims = 0  # readings in a row
        self._groups: dict[bytes, GroupWatch] = {}
        self._counts: list[Command] = [("XLEN", key), ("XINFO", "GROUPS", key)]
        self.probe = self._counts

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        try:
            if failed(replies[1]):
                return self._fail(replies[1])
            yield from self._read(replies, poll)
        except Refused as refused:
            self._fail(refused)

    def _fail(self, error: Exception) -> None:
        self.seen, self.probe = None, self._counts
        if "no such key" in str(error) or "WRONGTYPE" in str(error):
            self._index, self._groups = LagIndex(self._index.key), {}
            empty = replace(self.template, figures=Figures(length=0), can=_WITHOUT_GROUPS)
            declared = (
                replace(self.template, error=str(error)) if "WRONGTYPE" in str(error) else empty
            )
            self.queue = declared if self.template.declared else None
        elif "NOGROUP" not in str(error) or self.queue is None:  # a group went while we read it
            self.queue = replace(self.template, error=str(error))

    def _read(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        index, listed = self._index, replies[1]
        changed = replies != self.seen
        if not changed and self.due and (yield from self._is_untouched(poll)):
            self.due = poll.now + self._details_every
            return
        if changed:
            # In this order a group is never seen further behind than it was.
            info, listed = map(checked, (yield [index.info_command(poll), self._counts[1]]))
            extent = StreamInfo.parse(info)
            self._note_trimming(index.extent, extent)
            if not (yield from index.advance(extent, poll)):
                self._groups = {}
                for losses in self.losses.values():
                    losses.missing, losses.newest_gone = None, (0, 0)
        infos = list(map(as_dict, listed))
        self._groups = {info[b"name"]: self._group(info[b"name"]) for info in infos}
        for gone in self.losses.keys() - map(to_text, self._groups) if changed else ():
            del self.losses[gone]
        due = poll.now >= self.due
        groups = yield from gather(
            self._groups[info[b"name"]].read(info, index, poll, due) for info in infos
        )
        if due:
            # The first wait is random, which spreads a fleet's detail reads over the polls.
            self.due = poll.now + self._details_every * (1 if self.queue else random.random())
        positions = {group.position for group in self._groups.values()}
        index.forget_before(min(positions, default=index.extent.last))
        if changed and all(group.lag_exact for group in groups):
            index.thin(positions)
        self._arm(infos, listed, groups, poll)
        self.queue = self._describe(tuple(groups), poll)

    def _note_trimming(self, before: StreamInfo, now: StreamInfo) -> None:
        """A capped stream gains entries and loses its head, and stays about as long."""
        if now.last != before.last:
            as_long = abs(now.length - before.length) <= min(100, now.length // 10)
            trimmed = now.first != before.first and now.last_deleted == before.last_deleted
            self._trims = self._trims + 1 if as_long and trimmed else 0

    def _is_untouched(self, poll: Poll) -> Pipelined[bool]:
        """Any claim or redelivery shows as contact with some consumer, which is cheap to ask."""
        held = [group.held for group in self._groups.values()]
        if any(each.needs_rereading(self._index) for each in held):
            return False
        replies = yield [each.consumers_command for each in held]
        now = poll.clock.local.now()
        return all(each.heard_nothing(r, now) for each, r in zip(held, replies, strict=True))

    def _group(self, name: bytes) -> "GroupWatch":
        return self._groups.get(name) or GroupWatch(
            self._index.key,
            name,
            self.losses.setdefault(to_text(name), Losses()),
            self._stale_after,
        )

    def _arm(
        self, infos: list[dict[bytes, Any]], listed: Any, groups: list[Group], poll: Poll
    ) -> None:
        """Choose the cheapest probe whose replies are sure to change when a figure does."""
        extent = self._index.extent
        self.probe, self.seen = self._counts, [extent.length, listed]
        shows_adds = any(
            info.get(b"lag") == group.lag < extent.length
            for info, group in zip(infos, groups, strict=True)
            if group.lag is not None
        )
        if not shows_adds:  # a capped stream gains entries without getting longer
            newer = self._index.span(poll, "XRANGE", b"(" + format_id(extent.last), b"+", 1)
            self.probe, self.seen = [*self.probe, newer], [*self.seen, []]
        if not all(group.lag_exact for group in groups):
            self.seen = None

    def _describe(self, groups: tuple[Group, ...], poll: Poll) -> Queue:
        extent = self._index.extent
        can, cannot = _WITH_GROUPS if groups else _WITHOUT_GROUPS, self.template.cannot
        if poll.clock.is_producers_id(extent.last):
            can, cannot = can - {"requeue"}, {"requeue": producer_ids_refusal(self.template.name)}
        return replace(
            self.template,
            can=can,
            cannot=cannot,
            figures=self._figures(groups),
            details=StreamDetails(groups, is_capped=self._trims >= 3),
        )

    def _figures(self, groups: tuple[Group, ...]) -> Figures:
        extent = self._index.extent
        if not groups:
            return Figures(length=extent.length, added_total=extent.added)
        worst = max(groups, key=lambda group: (group.lag or 0, group.pending))
        reads = [group.read_total for group in groups if group.read_total is not None]
        return Figures(
            length=extent.length,
            ready=worst.lag,
            ready_exact=all(group.lag_exact for group in groups),
            in_flight=sum([group.pending for group in groups]),
            consumers=sum([len(group.consumers) for group in groups]),
            oldest_waiting_at=min(
                filter(None, [g.oldest_waiting_at for g in groups]), default=None
            ),
            oldest_pending_at=min(
                filter(None, [g.oldest_pending_at for g in groups]), default=None
            ),
            added_total=extent.added,
            taken_total=min(reads) if len(reads) == len(groups) else None,
        )


class GroupWatch:
    def __init__(self, key: bytes, name: bytes, losses: Losses, stale_after: float) -> None:
        self.position: EntryId = (0, 0)
        self._name = to_text(name)
        self._losses = losses
        self._stale_ms = stale_after * 1000
        self._unread = UnreadCheck(name, losses)
        self.held = PendingWatch(key, name)
        self._counts: tuple[Any, ...] = ()
        self._next: EntryId | None = None
        self._next_asked: tuple[Any, ...] = ()

    def read(
        self, info: dict[bytes, Any], index: LagIndex, poll: Poll, due: bool
    ) -> Pipelined[Group]:
        raw_position, pending, held = info[b"last-delivered-id"], info[b"pending"], self.held
        position = parse_id(raw_position)
        moved, self.position = position != self.position, position
        lag, exact = yield from index.lag(position, poll, info.get(b"entries-read"))
        if exact:
            # A replica's count of reads falls behind its master's.
            read = None if poll.replica else info.get(b"entries-read")
            yield from self._unread.run(index, position, read, lag)
        if lag:
            yield from self._find_next(index, poll)
        counts = (position, pending, info[b"consumers"])
        if due or counts != self._counts:
            yield from held.read(pending, moved, poll)
            self._counts = counts
            if pending:
                self._losses.count_pending((yield from held.gone(index, self._stale_ms, poll)))
        worst = held.most_delivered
        return Group(
            name=self._name,
            lag=lag,
            lag_exact=exact,
            pending=pending,
            position=raw_position.decode(),
            consumers=tuple(held.consumers.values()),
            oldest_waiting_at=poll.clock.added_at(self._next) if lag and self._next else None,
            oldest_pending_at=poll.clock.added_at(held.oldest) if held.oldest else None,
            read_total=index.added - lag if exact and index.extent.added is not None else None,
            most_deliveries=worst[3] if worst else None,
            most_delivered_id=worst[0].decode() if worst else None,
            lost_unread=self._losses.unread,
            lost_pending=self._losses.pending,
        )

    def _find_next(self, index: LagIndex, poll: Poll) -> Pipelined[None]:
        first = index.extent.first
        if first and self.position < first:
            self._next, self._next_asked = first, ()
        elif self._next_asked != (asked := (self.position, index.removals)):
            (reply,) = yield [index.span(poll, "XRANGE", b"(" + format_id(self.position), b"+", 1)]
            self._next, self._next_asked = parse_span(reply)[1], asked
