"""Records one broker's polls as steps of five seconds, each with every figure's peak."""

from array import array
from collections import deque

from msgspec.structs import replace

from dashboard.model.past import MINUTE, STEP, STEPS_KEPT, start_of
from dashboard.model.reading import BrokerState
from dashboard.model.snapshot import Snapshot
from dashboard.monitor.past.rollup import roll_up
from dashboard.monitor.past.slots import RECENT_SECONDS, Slots
from dashboard.monitor.past.spans import Spans
from dashboard.store.blocks import BACKLOG, BLOCK_SIZE, Block, merged
from dashboard.store.history import LAST_READING, Frame, HistoryStore, Poll

_SMALL_BROKER = 200  # slots; with no more than this, a change is saved without waiting for its step
_LEAST_PAUSE = 1  # seconds between such saves


class History:
    """Only the poller changes it. Frames are replaced and never changed, so any thread may read."""

    def __init__(self, store: HistoryStore, interval: float) -> None:
        self.store, self.spans = store, Spans(store, interval)
        self.unsaved: tuple[Frame, ...] = ()  # steps; the last may still be going on
        self._slots = Slots(store)
        self._is_loaded = False
        self._reading: Frame | None = None  # the last poll, unless that is stored
        # Each step's start and backlogs by block, since sparklines are drawn at every poll.
        self._recent: deque[tuple[int, dict[int, array[float]]]] = deque(
            maxlen=RECENT_SECONDS // STEP + 1
        )
        self._now = self._saved_at = self._rolled_at = self._reviewed_at = 0.0
        self._has_changed = False

    def record(self, snapshot: Snapshot, now: float) -> None:
        start, last = start_of(now, STEP), self.unsaved[-1] if self.unsaved else None
        if not self._is_loaded:
            self._slots.load(now)
            self._is_loaded = True
        if not last or start < last.start:
            self.store.backdate_tenures(start)
            last = self.store.frame(STEP, start)
        self._has_changed |= self._slots.update(snapshot.queues, snapshot.trends, now)
        self._slots.save()
        poll, blocks = Poll(now, snapshot.judged, snapshot.facts), self._slots.blocks(now)
        steps = []
        if self.spans.note(now, "ok") and last and self._reading:
            skipped = range(max(last.start + STEP, start - STEPS_KEPT), start, STEP)
            steps = [replace(self._reading, seconds=STEP, start=each) for each in skipped]
        peaks = _peaks(last.blocks, blocks) if last and last.start == start else blocks
        steps.append(Frame(STEP, start, poll, peaks))
        self.unsaved = (*(each for each in self.unsaved if each.start != start), *steps)
        self._reading, self._now = Frame(LAST_READING, start, poll, blocks), now
        for step in steps:
            self._remember(step)

    def note_failure(self, state: BrokerState, error: str, now: float) -> None:
        self.spans.note(now, state, error)
        self._now = now

    def save(self, is_last: bool = False) -> None:
        """Write the steps that have ended; all, if polls have stopped or that costs little."""
        now, store, span = self._now, self.store, self.spans.latest
        has_stopped = is_last or (span is not None and span.state != "ok")
        is_small = len(self._slots) <= _SMALL_BROKER
        is_early = is_small and self._has_changed and abs(now - self._saved_at) >= _LEAST_PAUSE
        is_new_step = start_of(now, STEP) != start_of(self._saved_at, STEP)
        if not (is_new_step or is_early or (has_stopped and self._reading) or is_last):
            return
        if is_small or has_stopped or abs(now - self._reviewed_at) >= MINUTE:
            self._slots.review(now)
            self._slots.save()
            self._reviewed_at = now
        self._save_steps(include_open=has_stopped or is_early)
        self.spans.save()
        if has_stopped:
            self._reading = None
        self._saved_at = now
        if start_of(now, MINUTE) != start_of(self._rolled_at, MINUTE) and roll_up(store, now):
            self._rolled_at = now
        if is_new_step:
            store.prune(now)

    def _save_steps(self, include_open: bool) -> None:
        current = start_of(self._now, STEP)
        for step in self.unsaved:
            if step.start != current or (include_open and self._reading):
                self.store.write_frame(step)
        self.unsaved = tuple(each for each in self.unsaved if each.start == current)
        if include_open and self._reading:
            self.store.write_frame(self._reading)
            self._has_changed = False

    def recent(self, queue_id: str, seconds: float, now: float) -> list[float | None]:
        """What was waiting at each step of the last `seconds`, in this run."""
        first = start_of(now - seconds, STEP)
        points: list[float | None] = [None] * ((start_of(now, STEP) - first) // STEP + 1)
        if (slot := self._slots.slot(queue_id)) is not None:
            number, place = divmod(slot, BLOCK_SIZE)
            for start, backlogs in self._recent.copy():
                values = backlogs.get(number, ())
                if first <= start <= now and place < len(values) and values[place]:
                    points[(start - first) // STEP] = values[place] - 1
        return points

    def _remember(self, step: Frame) -> None:
        earlier = self._recent[-1][1] if self._recent else {}
        backlogs = {}
        for number, block in step.blocks.items():
            if self._slots.holds_queues(number):
                values, before = array("f", block[BACKLOG].tolist()), earlier.get(number)
                backlogs[number] = before if before and bytes(before) == bytes(values) else values
        if self._recent and self._recent[-1][0] == step.start:
            self._recent[-1] = (step.start, backlogs)
        else:
            self._recent.append((step.start, backlogs))


def _peaks(earlier: dict[int, Block], later: dict[int, Block]) -> dict[int, Block]:
    both = {number: merged((earlier[number], later[number])) for number in earlier.keys() & later}
    return earlier | later | both
