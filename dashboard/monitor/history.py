"""One broker's past figures: 15 minutes in memory, and each minute's peak on disk for a week."""

import math
import threading
from array import array
from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from dashboard.model.queue import Queue
from dashboard.model.snapshot import Series
from dashboard.store.history import UNKNOWN, UNKNOWN_HOUR, HistoryStore

STEP = 5  # seconds
RECENT_SECONDS = 900
_MINUTE = 60 // STEP  # steps
_READY, _IN_FLIGHT = 0, 1  # the two columns of a slot
_POINTS = 360


class _Frame(Struct, gc=False):
    step: int  # time divided by STEP
    values: "array[float]"  # two for each slot: waiting and in flight


class History:
    def __init__(self, broker: str, store: HistoryStore, interval: float) -> None:
        self._broker, self._store = broker, store
        self._longest_pause = max(2.5 * interval, 2 * STEP)  # any longer between polls is a gap
        self._slots: dict[str, int] = {}  # where in a frame each queue's figures are
        self._released: dict[str, float] = {}  # when each queue that still has a slot vanished
        self._free: list[int] = []
        self._current = array("f")
        self._frames: deque[_Frame] = deque(maxlen=RECENT_SECONDS // STEP + 1)
        self._queues: dict[str, Queue] = {}
        self._recorded_at = 0.0
        self._saved_until = 0  # the first step that is not on disk
        self._lock = threading.Lock()

    def record(self, queues: dict[str, Queue], now: float) -> None:
        with self._lock:
            self._update(queues, now)
            step, frames = int(now // STEP), self._frames
            if frames and frames[-1].step >= step:
                frames.pop()
            elif frames and now - self._recorded_at <= self._longest_pause:
                skipped = range(max(frames[-1].step + 1, step - (frames.maxlen or 0)), step)
                frames.extend([_Frame(each, frames[-1].values) for each in skipped])
            frames.append(_Frame(step, self._current[:]))
            self._recorded_at = now

    def note_gap(self) -> None:
        self._recorded_at = 0

    def save(self, until: float) -> None:
        """Write the minutes that ended before `until`."""
        limit = int(until // 60) * _MINUTE
        with self._lock:
            frames = [each for each in self._frames if self._saved_until <= each.step < limit]
            slots, self._saved_until = dict(self._slots), limit
        for minute in sorted({frame.step // _MINUTE for frame in frames}):
            peaks = _peaks(each.values for each in frames if each.step // _MINUTE == minute)
            pairs = {i: peaks[slot : slot + 2] for i, slot in slots.items() if slot < len(peaks)}
            self._store.write_minute(self._broker, minute, pairs)

    def recent(self, queue_id: str, seconds: float, now: float) -> list[float | None]:
        """What was waiting at each step of the last `seconds`."""
        return self._recent(queue_id, int((now - seconds) // STEP), int(now // STEP), _READY)

    def series(self, queue_id: str, seconds: float, now: float) -> Series:
        first, last = int((now - seconds) // STEP), int(now // STEP)
        hours = self._store.read(self._broker, queue_id, now - seconds, now)
        per_point = 1 if seconds <= RECENT_SECONDS else _MINUTE * math.ceil(seconds / 60 / _POINTS)
        starts = range(first // per_point * per_point, last + 1, per_point)
        lines = []
        with self._lock:
            in_memory = on_disk = self._frames[0].step if self._frames else last + 1
            if per_point == 1 and self._saved_until > in_memory:
                # That minute's stored peak is of steps in memory, so says nothing of earlier ones.
                on_disk -= on_disk % _MINUTE
        for column in (_READY, _IN_FLIGHT):
            points: list[float | None] = []
            for start in starts:
                end = start + per_point
                minutes = range(start // _MINUTE, math.ceil(min(end, on_disk) / _MINUTE))
                values = [
                    hours.get(minute // 60, UNKNOWN_HOUR)[minute % 60 * 2 + column]
                    for minute in (minutes if start < on_disk else ())
                ]
                if end > in_memory:
                    recent = self._recent(queue_id, max(start, in_memory), end - 1, column)
                    values += [each for each in recent if each is not None]
                points.append(peak if (peak := max(values, default=UNKNOWN)) >= 0 else None)
            lines.append(points)
        return Series(
            at=[float(start * STEP) for start in starts], ready=lines[0], in_flight=lines[1]
        )

    def _recent(self, queue_id: str, first: int, last: int, column: int) -> list[float | None]:
        points: list[float | None] = [None] * (last - first + 1)
        with self._lock:
            if (slot := self._slots.get(queue_id)) is None:
                return points
            slot += column
            for frame in self._frames:
                if first <= frame.step <= last and slot < len(frame.values):
                    value = frame.values[slot]
                    points[frame.step - first] = value if value >= 0 else None
        return points

    def _update(self, queues: dict[str, Queue], now: float) -> None:
        before, current, slots = self._queues, self._current, self._slots
        for queue_id, queue in queues.items():
            if before.get(queue_id) is not queue:
                slot = slots[queue_id] if queue_id in slots else self._assign(queue_id)
                waiting, in_flight = queue.figures.backlog, queue.figures.in_flight
                current[slot] = UNKNOWN if waiting is None else waiting
                current[slot + 1] = UNKNOWN if in_flight is None else in_flight
        for gone in before.keys() - queues.keys():
            current[slots[gone]] = current[slots[gone] + 1] = UNKNOWN
            self._released[gone] = now
        for gone, since in list(self._released.items()):
            if gone in queues:
                del self._released[gone]
            elif since < (self._frames[0].step - 1) * STEP:  # no frame holds its figures any more
                del self._released[gone]
                self._free.append(slots.pop(gone))
        self._queues = queues

    def _assign(self, queue_id: str) -> int:
        if not self._free:
            self._free.append(len(self._current))
            self._current.extend((UNKNOWN, UNKNOWN))
        self._slots[queue_id] = self._free.pop()
        return self._slots[queue_id]


def _peaks(frames: Iterable["array[float]"]) -> "array[float]":
    listed = list(frames)
    size = max(map(len, listed))
    padded = [each + array("f", [UNKNOWN]) * (size - len(each)) for each in listed]
    return array("f", map(max, padded[0], *padded))
