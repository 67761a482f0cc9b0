"""A broker's snapshot, made again from the history."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.model.details import Group
from dashboard.model.past import KEPT, MINUTE, STEP, STEPS_KEPT, start_of
from dashboard.model.queue import Queue
from dashboard.model.snapshot import Snapshot
from dashboard.monitor.history import History
from dashboard.monitor.past import rows
from dashboard.store.blocks import BLOCK_SIZE
from dashboard.store.history import LAST_READING, Frame, HistoryStore, Tenure


class Recalled(NamedTuple):
    snapshot: Snapshot
    seconds: int  # the length of the period whose peaks its figures are


def snapshot_at(history: History, blank: Snapshot, at: float, now: float) -> Recalled | None:
    """None if nothing was watching. A broker that could not be read is stale, as it was then."""
    span = history.spans.at(at)
    if span is None and at < now - STEPS_KEPT:  # only minutes are left, and this one may count
        began = history.spans.read_between(at, start_of(at, MINUTE) + MINUTE)
        span = None if began is None else history.spans.at(began)
    if span is None:
        return _from_old_history(history.store, blank, at)
    if span.state == "ok":
        frame = _frame_at(history, min(max(at, span.since), span.until))
        if frame is None:
            return None
        return Recalled(_from_frame(history.store, blank, frame, at), frame.seconds)
    read_at = history.spans.last_read_before(span.until)
    frame = None if read_at is None else _frame_at(history, read_at)
    last = history.store.last_start(LAST_READING, span.until)
    if frame and last is not None and last >= frame.start:
        frame = history.store.frame(LAST_READING, last) or frame
    snapshot = _from_frame(history.store, blank, frame, at) if frame else blank
    stale = replace(snapshot, state=span.state, error=span.error, stale=True, judged=False)
    return Recalled(stale, max(STEP, frame.seconds if frame else 0))


def last_snapshot(store: HistoryStore, blank: Snapshot) -> Snapshot:
    """The last that any run read."""
    starts = {seconds: store.last_start(seconds) for seconds in (LAST_READING, STEP, MINUTE)}
    frames = (store.frame(seconds, start) for seconds, start in starts.items() if start is not None)
    # Of frames that end with the same poll, the shortest is nearest to what that poll read.
    frame = max(filter(None, frames), key=lambda f: (f.poll.at, -f.seconds), default=None)
    return _from_frame(store, blank, frame, frame.poll.at) if frame else blank


def known_queue(store: HistoryStore, queue_id: str) -> Queue | None:
    """As it was last described, without figures."""
    described = [each.description for each in store.tenures_of(queue_id) if each.description]
    return rows.queue_from(store.broker, queue_id, described[-1]) if described else None


def times_near(history: History, at: float, now: float) -> set[float]:
    """Times that have history, among them the nearest on each side of `at`."""
    times: set[float] = set(history.store.old.minutes_near(at))
    for span in history.spans.all:
        times |= {max(span.since, now - KEPT + MINUTE), span.until}
    return times


def _frame_at(history: History, at: float) -> Frame | None:
    start = start_of(at, STEP)
    return (
        next((each for each in history.unsaved if each.start == start), None)
        or history.store.frame(STEP, start)
        or history.store.frame(MINUTE, start_of(at, MINUTE))
    )


def _from_frame(store: HistoryStore, blank: Snapshot, frame: Frame, at: float) -> Snapshot:
    values = {number: list(zip(*block, strict=True)) for number, block in frame.blocks.items()}
    held = {t.slot: t for t in store.tenures(frame.start, frame.start + max(STEP, frame.seconds))}
    present: list[tuple[Tenure, rows.Values]] = []
    groups: dict[str, list[Group]] = defaultdict(list)
    for slot, tenure in held.items():
        block, place = values.get(slot // BLOCK_SIZE, ()), slot % BLOCK_SIZE
        if place < len(block) and rows.exists(block[place]):
            if tenure.group is None:
                present.append((tenure, block[place]))
            else:
                groups[tenure.queue].append(rows.group_from(tenure.group, block[place]))
    polled_at, facts = min(at, frame.poll.at), frame.poll.facts
    queues, trends = {}, {}
    for tenure, row in present:
        own = tuple(sorted(groups.get(tenure.queue, ()), key=lambda group: group.name))
        description = tenure.description or b""
        queue = rows.queue_from(store.broker, tenure.queue, description, row, own, polled_at)
        queues[queue.id], trends[queue.id] = queue, rows.trend_from(row, queue.figures.ready)
    return replace(
        blank,
        state="degraded" if facts.gaps else "ok",
        error=" ".join(facts.gaps) or None,
        polled_at=polled_at,
        judged=frame.poll.judged,
        facts=facts,
        queues=queues,
        trends=trends,
    )


def _from_old_history(store: HistoryStore, blank: Snapshot, at: float) -> Recalled | None:
    """It has no names, so a queue is shown only if it has been seen since the upgrade."""
    if not (found := store.old.at(at)):
        return None
    tenures = store.tenures(at, at + KEPT + MINUTE)
    described = {each.queue: each.description for each in reversed(tenures) if each.description}
    with_groups = {each.queue for each in tenures if each.group is not None}
    queues = {}
    for queue_id in found.keys() & described.keys():
        known = rows.queue_from(store.broker, queue_id, described[queue_id])
        is_log = known.role == "log" or known.traits.keeps_read_messages
        row = rows.counts_row(*found[queue_id], has_ready=queue_id in with_groups or not is_log)
        queues[queue_id] = rows.queue_from(store.broker, queue_id, described[queue_id], row)
    return Recalled(replace(blank, state="ok", polled_at=at, queues=queues), MINUTE)
