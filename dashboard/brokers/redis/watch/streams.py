"""Watching one stream."""

from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.ids import ZERO, just_after, producer_ids_refusal
from dashboard.brokers.redis.node import Command, CommandRefused, as_dict, checked, failed
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll, Watch
from dashboard.brokers.redis.watch.deferral import Deferral
from dashboard.brokers.redis.watch.group_exits import GroupExits
from dashboard.brokers.redis.watch.groups import GroupWatch
from dashboard.brokers.redis.watch.lag import LagIndex, StreamInfo
from dashboard.brokers.redis.watch.loss import Losses
from dashboard.brokers.redis.watch.own_changes import JobVersion
from dashboard.brokers.redis.watch.pending import PendingWatch
from dashboard.brokers.redis.watch.stream_counts import has_known_fields, ranks, with_new_counts
from dashboard.brokers.stacks.symfony import is_failure_stream
from dashboard.messages.parked import DEAD_SUFFIX
from dashboard.model.details import Group, StreamDetails
from dashboard.model.names import to_text
from dashboard.model.queue import Figures, Queue

_WITHOUT_GROUPS = frozenset(("requeue", "discard", "publish", "delete", "empty"))
_WITH_GROUPS = _WITHOUT_GROUPS | {"claim", "remove-consumers", "move-group", "park"}


class StreamWatch(Watch):
    def __init__(
        self,
        template: Queue,
        key: bytes,
        turn: DetailsTurn,
        stale_after: float,
        losses: dict[str, Losses],
        job_version: JobVersion,
    ) -> None:
        self._least_probe: list[Command] = [("XLEN", key), ("XINFO", "GROUPS", key)]
        super().__init__(template, self._least_probe, turn)
        self._losses = losses  # by group; the catalog stores them
        self._stale_after, self._job_version = stale_after, job_version
        self._index = LagIndex(key)
        self._has_failures = False  # it is a Symfony failure transport
        self._trims = 0  # how many readings in a row looked like those of a capped stream
        self._groups: dict[bytes, GroupWatch] = {}
        self._exits: dict[bytes, GroupExits] = {}  # these outlive a stream that is made anew
        self._has_right_counts = False  # Redis's own, for every group, when we last counted
        self._listed: list[Any] = []  # its groups, when their counts were last known to be right

    def deferrable_seconds(self) -> float:
        return self.turn.longest_deferral if self._has_right_counts else 0

    def with_counts(
        self, queue: Queue, replies: list[Any], poll: Poll, deferral: Deferral
    ) -> Queue | None:
        counted = with_new_counts(queue, self._listed, replies[0], replies[1], deferral)
        if counted:
            self._listed = replies[1]
        return counted

    def read_counts(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        if failed(error := replies[1]):
            raise CommandRefused(error, str(error))
        index = self._index
        # With the groups read after the stream, none is seen further behind than it was.
        info, listed = map(checked, (yield [index.info_command(poll), self._least_probe[1]]))
        stream = StreamInfo.parse(info)
        self._note_trimming(index.stream, stream)
        had_right_counts, self._has_right_counts = self._has_right_counts, False
        if (yield from index.advance(stream, poll)):
            if had_right_counts:
                self._mark_reads()
        else:
            self._groups = {}
            for losses in self._losses.values():
                losses.missing, losses.newest_gone = None, ZERO
        infos = list(map(as_dict, listed))
        groups = self._groups = {info[b"name"]: self._group(info[b"name"]) for info in infos}
        for gone in self._losses.keys() - map(to_text, groups):
            del self._losses[gone]
        if len(self._exits) > len(groups):
            self._exits = {name: each for name, each in self._exits.items() if name in groups}
        template = self.template
        self._has_failures = is_failure_stream(
            template.name, [*map(to_text, groups)], template.role
        )
        yield from gather(
            [groups[i[b"name"]].read_counts(i, index, poll, self._has_failures) for i in infos]
        )
        positions = {group.position for group in groups.values()}
        index.forget_before(min(positions, default=stream.last))
        self._choose_probe(listed, poll)
        self._listed = listed
        self._has_right_counts = has_known_fields(listed) and all(
            group.has_right_count(index) for group in groups.values()
        )
        if all(group.lag_exact for group in groups.values()):
            index.thin(positions)
        else:
            self.expected = None  # so that counting goes on in the next poll

    def _mark_reads(self) -> None:
        """What was read while only counts were taken need not be counted entry by entry."""
        index, groups = self._index, self._groups.values()
        for group, (position, reads) in zip(groups, ranks(self._listed), strict=True):
            if index.is_whole_after(group.position):
                index.mark(position, reads)

    def is_untouched(self, poll: Poll) -> Pipelined[bool]:
        """Any claim or redelivery shows as contact with some consumer, which is cheap to ask."""
        pending = [group.pending for group in self._groups.values()]
        if any(each.needs_rereading(self._index) for each in pending):
            return False
        replies = yield [each.consumers_command for each in pending]
        now = poll.clock.local.now()
        return all(each.stayed_idle(r, now) for each, r in zip(pending, replies, strict=True))

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        groups = [each for each in self._groups.values() if in_turn or each.counts_changed]
        yield from gather([each.read_details(self._index, poll) for each in groups])
        if in_turn:
            self.turn.postpone(poll.now, is_first=self.queue is None)

    def describe_error(self, refused: CommandRefused) -> Queue | None:
        self.probe, self._has_right_counts = self._least_probe, False
        if refused.kind in ("no-such-key", "wrong-type"):
            self._index, self._groups = LagIndex(self._index.key), {}
        if refused.kind == "no-such-key":
            empty = replace(self.template, figures=Figures(length=0), can=_WITHOUT_GROUPS)
            return _as_parking_place(empty) if empty.declared else None
        if refused.kind == "no-group" and self.queue:  # it was deleted while we were reading it
            return self.queue
        return super().describe_error(refused)

    def _note_trimming(self, before: StreamInfo, now: StreamInfo) -> None:
        """A capped stream gains entries and loses its head, and stays about as long."""
        if now.last != before.last:
            as_long = abs(now.length - before.length) <= min(100, now.length // 10)
            trimmed = now.first != before.first and now.last_deleted == before.last_deleted
            self._trims = self._trims + 1 if as_long and trimmed else 0

    def _group(self, name: bytes) -> GroupWatch:
        return self._groups.get(name) or GroupWatch(
            name,
            PendingWatch(self._index.key, name, self._job_version),
            self._losses.setdefault(to_text(name), Losses()),
            self._exits.setdefault(name, GroupExits()),
            self._stale_after,
        )

    def _choose_probe(self, listed: list[Any], poll: Poll) -> None:
        """The cheapest commands whose replies are sure to change when a count does."""
        stream = self._index.stream
        self.probe, self.expected = self._least_probe, [stream.length, listed]
        # A capped stream gains entries without getting longer. Redis's own lag shows that only
        # where it is right and can still grow; otherwise we must ask for a newer entry.
        if not any(each.reported_lag == each.lag < stream.length for each in self._groups.values()):
            newer = self._index.span(poll, "XRANGE", just_after(stream.last), b"+", 1)
            self.probe, self.expected = [*self.probe, newer], [*self.expected, []]

    def describe(self, poll: Poll) -> Queue:
        stream = self._index.stream
        groups = tuple([group.describe(self._index, poll) for group in self._groups.values()])
        can, cannot = _WITH_GROUPS if groups else _WITHOUT_GROUPS, self.template.cannot
        if poll.clock.is_producers_id(stream.last):
            can, cannot = can - {"requeue"}, {"requeue": producer_ids_refusal(self.template.name)}
        role = self.template.role
        if self._has_failures and groups:
            can, role = can | {"requeue-to-origin"}, "dead-letter"
        queue = replace(
            self.template,
            role=role,
            can=can,
            cannot=cannot,
            figures=self._figures(groups),
            details=StreamDetails(groups, is_capped=self._trims >= 3),
        )
        return queue if groups else _as_parking_place(queue)

    def _figures(self, groups: tuple[Group, ...]) -> Figures:
        stream = self._index.stream
        if not groups:
            return Figures(length=stream.length, added_total=stream.added)
        worst = max(groups, key=lambda group: (group.lag or 0, group.pending))
        reads = [group.read_total for group in groups if group.read_total is not None]
        return Figures(
            length=stream.length,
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
            added_total=stream.added,
            taken_total=min(reads) if len(reads) == len(groups) else None,
        )


def _as_parking_place(stream: Queue) -> Queue:
    """For one without groups. A `<name>:dead` that has a group is somebody's work."""
    if not stream.name.endswith(DEAD_SUFFIX) or stream.role not in (None, "dead-letter"):
        return stream
    return replace(
        stream,
        role="dead-letter",
        can=stream.can | {"requeue-to-origin"} if "requeue" in stream.can else stream.can,
        figures=replace(stream.figures, ready=stream.figures.length),
    )
