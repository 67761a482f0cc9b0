"""Who holds a group's pending entries, and whether they acknowledge any."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

from dashboard.brokers.redis.ids import ZERO, EntryId, is_released, parse_id
from dashboard.brokers.redis.node import Command, checked, failed
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import Poll
from dashboard.brokers.redis.watch.lag import LagIndex
from dashboard.brokers.redis.watch.own_changes import JobVersion
from dashboard.model.details import FATAL_DELIVERIES, Consumer
from dashboard.model.names import to_text

# A long pending list is sampled: its head, the head of each consumer's part, and a moving stretch.
_HEAD, _CONSUMER_HEAD, _STRETCH = 200, 20, 500
_HOLDERS_ENTRIES, _MAX_HOLDERS = 4000, 2000  # the more holders, the shorter the head of each
_TRIP_MS = 250  # by which a round trip may make our clock differ from Redis's idle times
_Entry = list[Any]  # as XPENDING gives it, since there are too many to convert
ID, OWNER, IDLE_MS, DELIVERIES = range(4)
_IDLE_OF, _DELIVERIES_OF = itemgetter(IDLE_MS), itemgetter(DELIVERIES)
# In a row of XINFO CONSUMERS, each value follows its field's name. Before 7.2 there is no fourth.
_NAME, _PENDING, _IDLE_MS, _INACTIVE_MS = 1, 3, 5, 7


class Releases:
    """Redis keeps no time for an entry that was released, so we note when we first saw it so."""

    def __init__(self) -> None:
        self.since: float | None = None
        self._first_seen: dict[tuple[bytes, int], float] = {}

    def note(self, entries: list[_Entry], now: float) -> None:
        """One that has been delivered again starts anew. One marked fatal is poison instead."""
        waiting = [(e[ID], e[DELIVERIES]) for e in entries if is_released(e)]
        self._first_seen = {
            each: self._first_seen.get(each, now) for each in waiting if each[1] != FATAL_DELIVERIES
        }
        self.since = min(self._first_seen.values(), default=None)


class PendingWatch:
    def __init__(self, key: bytes, group: bytes, job_version: JobVersion) -> None:
        self._job_version = job_version
        self._version: int | None = None  # before the last read
        self._range = ("XPENDING", key, group)
        self.consumers_command: Command = ("XINFO", "CONSUMERS", key, group)
        self.consumers: dict[bytes, Consumer] = {}
        self.oldest: EntryId | None = None
        self.most_delivered: _Entry | None = None
        self.released, self.releases = 0, Releases()
        self._seen: list[_Entry] = []  # by the last read
        self._head: list[_Entry] = []
        self._stretch: list[_Entry] = []
        self._read_at, self._position = 0.0, ZERO  # of the group, at the last read
        self._with_body: set[bytes] = set()
        self._removals = -1

    def read(self, pending: int, position: EntryId, poll: Poll) -> Pipelined[None]:
        commands: list[Command] = [self.consumers_command]
        if pending:
            commands.append((*self._range, "-", "+", _HEAD))
        version, self._version = self._version, self._job_version()
        listed, *heads = map(checked, (yield commands))
        now = poll.clock.local.now()
        entries = self._head = heads[0] if heads else []
        self.oldest = parse_id(entries[0][ID]) if entries else None
        whole = len(entries) < _HEAD
        others: list[_Entry] = []
        if whole:
            self._stretch = []
        else:
            entries, others = yield from self._sample(listed, entries)
        self.most_delivered = max(entries + others, key=_DELIVERIES_OF, default=None)
        held = defaultdict(list)
        for entry in entries:
            held[entry[OWNER]].append(entry)
        if self.released or b"" in held:
            self._note_released(pending - sum(info[_PENDING] for info in listed), now)
        relieved = self._relieved(listed, entries, whole=whole)
        if relieved and (version is None or version != self._job_version()):
            # A job of ours may have taken those, unless their consumer has been heard from.
            since_ms = (now - self._read_at) * 1000
            relieved &= {info[_NAME] for info in listed if info[_IDLE_MS] < since_ms}
        group_moved, self._position = position != self._position, position
        self.consumers = {
            info[_NAME]: self._consumer(info, held, relieved, group_moved, now) for info in listed
        }
        self._seen, self._read_at = entries, now

    def _relieved(self, listed: list[Any], entries: list[_Entry], *, whole: bool) -> set[bytes]:
        """The consumers that no longer hold all that they did at the last read."""
        had, still_pending, fell = self._seen, {entry[ID] for entry in entries}, set()
        if not whole:  # only a consumer's oldest entry is sure to be seen again if it is pending
            had = list({entry[OWNER]: entry for entry in reversed(had)}.values())
            counts = {name: each.pending or 0 for name, each in self.consumers.items()}
            fell = {info[_NAME] for info in listed if info[_PENDING] < counts.get(info[_NAME], 0)}
        return fell | {entry[OWNER] for entry in had if entry[ID] not in still_pending}

    def _note_released(self, unowned: int, now: float) -> None:
        """`unowned` comes from two readings, so it is used only where the head is not all."""
        self.releases.note(self._head, now)
        seen = sum(map(is_released, self._head))
        self.released = max(seen, unowned) if seen and len(self._head) == _HEAD else seen

    def needs_rereading(self, index: LagIndex) -> bool:
        return bool(self._stretch) or self._may_have_lost_bodies(index)

    def stayed_idle(self, listed: Any, at: float) -> bool:
        """Whether each consumer is as it was, and has been idle for all the time since."""
        if failed(listed) or len(listed) != len(self.consumers):
            return False
        quiet_ms = (at - self._read_at) * 1000 - _TRIP_MS
        for info, (name, then) in zip(listed, self.consumers.items(), strict=True):
            is_same = info[_NAME] == name and info[_PENDING] == then.pending
            idle = round((self._read_at - (then.seen_at or 0)) * 1000)
            if not is_same or idle <= _TRIP_MS or info[_IDLE_MS] < idle + quiet_ms:
                return False
        return True

    def _may_have_lost_bodies(self, index: LagIndex) -> bool:
        first = index.stream.first
        intact = first and self.oldest and index.last_deleted < self.oldest and first <= self.oldest
        return self.oldest is not None and not intact

    def find_deleted(
        self, index: LagIndex, stale_ms: float, poll: Poll
    ) -> Pipelined[list[EntryId]]:
        """Stale entries whose body is gone. A fresh one is no loss, as its consumer has it."""
        stream = index.stream
        if self._removals != index.removals:
            self._removals, self._with_body = index.removals, set()
        if not self._may_have_lost_bodies(index):
            return []
        sampled = self._head + self._stretch  # in order, as `Losses` counts each id only once
        stale = {e[ID] for e in sampled if e[IDLE_MS] >= stale_ms or is_released(e)}
        stale -= self._with_body
        gone = {raw for raw in stale if stream.first is None or parse_id(raw) < stream.first}
        unsure = [raw for raw in stale - gone if parse_id(raw) <= index.last_deleted]
        if unsure:
            replies = yield [index.span(poll, "XRANGE", raw, raw, 1) for raw in unsure]
            gone |= {raw for raw, reply in zip(unsure, replies, strict=True) if not checked(reply)}
        self._with_body = (self._with_body | stale - gone) & {entry[ID] for entry in sampled}
        if not gone:
            return []
        # Check that each is still pending: it may have been acknowledged and deleted just now.
        replies = yield [(*self._range, raw, raw, 1) for raw in gone]
        return [parse_id(reply[0][ID]) for reply in replies if checked(reply)]

    def _sample(
        self, listed: list[Any], head: list[_Entry]
    ) -> Pipelined[tuple[list[_Entry], list[_Entry]]]:
        after = self._stretch[-1] if len(self._stretch) == _STRETCH else head[-1]
        worst = self.most_delivered or head[0]
        holders = [info[_NAME] for info in listed if info[_PENDING]][:_MAX_HOLDERS]
        share = min(_CONSUMER_HEAD, _HOLDERS_ENTRIES // max(1, len(holders)))
        replies = yield [
            (*self._range, b"(" + after[ID], "+", _STRETCH),
            (*self._range, worst[ID], worst[ID], 1),
            *((*self._range, "-", "+", share, name) for name in holders),
        ]
        self._stretch, still_worst, *parts = map(checked, replies)
        entries = {entry[ID]: entry for part in (head, *parts) for entry in part}
        return list(entries.values()), self._stretch + still_worst

    def _consumer(
        self,
        info: list[Any],
        held: dict[bytes, list[_Entry]],
        relieved: set[bytes],
        group_moved: bool,
        now: float,
    ) -> Consumer:
        name, pending, idle = info[_NAME], info[_PENDING], info[_IDLE_MS]
        inactive = (
            info[_INACTIVE_MS] if len(info) > _INACTIVE_MS else idle
        )  # before 7.2, `idle` had this meaning
        received_at = now - inactive / 1000 if inactive >= 0 else None
        acked_at = None
        if before := self.consumers.get(name):
            acked_at, had_count = before.acked_at, before.pending or 0
            if name in relieved:
                acked_at = now
            elif group_moved and pending <= had_count and (received_at or 0) > self._read_at:
                # A read just before our last one can seem to have come after it, unless its idle
                # time has fallen, which only a new read explains.
                known = before.received_at or 0
                has_idle_fallen = inactive < round((self._read_at - known) * 1000)
                if not pending or has_idle_fallen or (received_at or 0) > known + _TRIP_MS / 1000:
                    acked_at = now
        # Without a sample, it has held its entries at least since it last received any.
        held_since = received_at if pending else None
        if own := held.get(name):
            held_since = now - max(map(_IDLE_OF, own)) / 1000
        return Consumer(
            name=before.name if before else to_text(name),
            pending=pending,
            seen_at=now - idle / 1000,
            held_since=held_since,
            received_at=received_at,
            acked_at=acked_at,
        )
