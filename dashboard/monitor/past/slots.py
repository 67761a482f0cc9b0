"""The present row of each queue and group, in the slot that it has in every frame."""

import math
from collections import defaultdict

from msgspec.structs import replace

from dashboard.model.past import STEP, SUMMARY, end_of, start_of
from dashboard.model.queue import Queue
from dashboard.model.snapshot import Trend
from dashboard.monitor.past.rows import (
    NO_ROW,
    ROW,
    block_of,
    describe,
    group_row,
    queue_from,
    queue_row,
)
from dashboard.store.blocks import BLOCK_SIZE, Block
from dashboard.store.history import HistoryStore, Tenure

RECENT_SECONDS = 900  # a slot stays empty this long, so no sparkline shows its last holder
_NO_TREND = Trend()
_ROW_BYTES = ROW.size

Key = str | tuple[str, str]  # a queue's id, or that and a group's name
# A block holds only one kind of queue, or only groups (None), since like figures compress best.
Family = str | None


class Slots:
    def __init__(self, store: HistoryStore) -> None:
        self._store = store
        self._slots: dict[Key, int] = {}
        self._descriptions: dict[str, int] = {}  # the hash of each queue's stored one
        self._gone: dict[Key, float] = {}  # when each that still has a slot was first missed
        self._families: dict[int, Family] = {}  # by block
        self._rows: dict[int, bytearray] = defaultdict(bytearray)  # likewise
        self._unchanged: dict[int, Block] = {}  # the last blocks, until a row in them changes
        self._free: dict[Family, list[int]] = defaultdict(list)  # the lowest last
        self._queues: dict[str, Queue] = {}
        self._trends: dict[str, Trend] = {}
        self._begun: dict[int, Tenure] = {}  # not yet stored, by slot
        self._ended: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def load(self, now: float) -> None:
        """Take up the slots of an earlier run."""
        tenures = self._store.open_tenures()
        for each in tenures:
            key = each.queue if each.group is None else (each.queue, each.group)
            self._slots[key], self._gone[key] = each.slot, now
            if each.description:
                self._descriptions[each.queue] = hash(each.description)
            if (block := each.slot // BLOCK_SIZE) not in self._families:
                queue = each.description and queue_from("", each.queue, each.description)
                self._families[block] = queue.kind if queue else None
        taken = set(self._slots.values())
        for block, family in sorted(self._families.items(), reverse=True):
            self._free[family] += (slot for slot in _last_first(block) if slot not in taken)

    def slot(self, queue_id: str) -> int | None:
        return self._slots.get(queue_id)

    def holds_queues(self, block: int) -> bool:
        return self._families.get(block) is not None

    def update(self, queues: dict[str, Queue], trends: dict[str, Trend], now: float) -> bool:
        """Says whether any queue has changed."""
        before, trends_before, has_changed = self._queues, self._trends, False
        for queue_id, queue in queues.items():
            was, trend = before.get(queue_id), trends.get(queue_id, _NO_TREND)
            if was is not queue:
                has_changed = True
                if queue.groups or (was and was.groups):
                    self._update_groups(queue, was, now)
            elif trend is trends_before.get(queue_id, _NO_TREND):
                continue
            slot = self._slots[queue_id] if was else self._take(queue, None, now)
            self._put(slot, queue_row(queue, trend))
        for queue_id in before.keys() - queues.keys():
            has_changed = True
            self._empty(queue_id, now)
            for group in before[queue_id].groups:
                self._empty((queue_id, group.name), now)
        self._queues, self._trends = queues, trends
        return has_changed

    def _update_groups(self, queue: Queue, was: Queue | None, now: float) -> None:
        missing = {group.name for group in was.groups} if was else set()
        for group in queue.groups:
            if group.name in missing:
                missing.remove(group.name)
                slot = self._slots[queue.id, group.name]
            else:
                slot = self._take(queue, group.name, now)
            self._put(slot, group_row(group))
        for name in missing:
            self._empty((queue.id, name), now)

    def blocks(self, now: float) -> dict[int, Block]:
        blocks = {n: block_of(rows, now, self._unchanged.get(n)) for n, rows in self._rows.items()}
        self._unchanged = blocks.copy()
        return blocks

    def review(self, now: float) -> None:
        """Note the descriptions that have changed, and free the slots that are long empty."""
        for queue in self._queues.values():
            self._begin(self._slots[queue.id], queue, None, now)
        for key, gone_at in list(self._gone.items()):
            # A frame must not mix two holders, so a tenure ends with the longest kind of period.
            until = end_of(gone_at, SUMMARY)
            if now > until + RECENT_SECONDS:
                slot = self._slots.pop(key)
                del self._gone[key]
                if isinstance(key, str):
                    self._descriptions.pop(key, None)
                self._end(slot, until)
                self._free[self._families[slot // BLOCK_SIZE]].append(slot)

    def save(self) -> None:
        """What cannot be written now is tried again."""
        if self._store.write_tenures(list(self._begun.values()), list(self._ended.items())):
            self._begun, self._ended = {}, {}

    def _take(self, queue: Queue, group: str | None, now: float) -> int:
        key = queue.id if group is None else (queue.id, group)
        if self._gone.pop(key, None) is None and key not in self._slots:
            family = queue.kind if group is None else None
            if not self._free[family]:
                block = min(set(range(len(self._families) + 1)) - self._families.keys())
                self._families[block] = family
                self._free[family] += _last_first(block)
            self._slots[key] = self._free[family].pop()
            self._begin(self._slots[key], queue, group, now)
        slot = self._slots[key]
        rows = self._rows[slot // BLOCK_SIZE]
        rows += NO_ROW * (slot % BLOCK_SIZE + 1 - len(rows) // _ROW_BYTES)
        return slot

    def _begin(self, slot: int, queue: Queue, group: str | None, now: float) -> None:
        since, description = start_of(now, STEP), None
        if group is None:
            description = describe(queue)
            if self._descriptions.get(queue.id) == hash(description):
                return
            self._descriptions[queue.id] = hash(description)
        if unsaved := self._begun.get(slot):
            self._begun[slot] = replace(unsaved, description=description)
        else:
            self._ended.setdefault(slot, since)
            self._begun[slot] = Tenure(slot, since, math.inf, queue.id, group, description)

    def _end(self, slot: int, until: float) -> None:
        self._begun.pop(slot, None)
        self._ended.setdefault(slot, until)

    def _empty(self, key: Key, now: float) -> None:
        self._put(self._slots[key], NO_ROW)
        self._gone[key] = now

    def _put(self, slot: int, row: bytes) -> None:
        block, offset = slot // BLOCK_SIZE, slot % BLOCK_SIZE * _ROW_BYTES
        self._rows[block][offset : offset + _ROW_BYTES] = row
        self._unchanged.pop(block, None)


def _last_first(block: int) -> range:
    return range((block + 1) * BLOCK_SIZE - 1, block * BLOCK_SIZE - 1, -1)
