"""Lines for charts and sparklines, and peaks for reports."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from dashboard.model.past import KEPT, MINUTE, STEP, STEPS_KEPT, SUMMARY, Gap, Peak, start_of
from dashboard.model.snapshot import Series
from dashboard.monitor.history import History
from dashboard.monitor.past.samples import samples

_POINTS = 360
_LONGEST_IN_MINUTES = 86_400  # a longer range is read from summaries
_ANY_STEP = 1e-3  # added to the end of a range, so that it takes in a step that starts there

Line = list[float | None]


def series(
    history: History,
    queue_id: str,
    since: float,
    until: float,
    now: float,
    group: str | None = None,
) -> Series:
    """Each point is the peak from its time until the next one's."""
    point = _point_seconds(history, queue_id, since, until, now)
    starts = range(start_of(since, point), start_of(until, point) + 1, point)
    ready: Line = [None] * len(starts)
    in_flight = ready.copy()
    for each in samples(history, [queue_id], starts[0], starts[-1] + point, now, point, group):
        index = (each.start - starts[0]) // point
        ready[index] = _higher(ready[index], each.waiting)
        in_flight[index] = _higher(in_flight[index], each.in_flight)
    for gap in history.spans.gaps(since, until):
        _show_gap(gap, starts, (ready, in_flight))
    return Series(at=list(map(float, starts)), ready=ready, in_flight=in_flight)


def sparklines(
    history: History, queue_ids: Collection[str], since: float, until: float, now: float
) -> dict[str, Line]:
    """What was waiting in each minute."""
    first = start_of(since, MINUTE)
    lines: dict[str, Line] = {
        each: [None] * int((until - first) // MINUTE + 1) for each in queue_ids
    }
    for each in samples(history, queue_ids, first, until + _ANY_STEP, now, MINUTE):
        line, index = lines[each.queue], min(int(until), each.start) // MINUTE - first // MINUTE
        line[index] = _higher(line[index], each.waiting)
    return lines


def peaks(
    history: History, queue_ids: Collection[str], since: float, until: float, now: float
) -> dict[str, Peak]:
    waiting: dict[str, tuple[int, int, int]] = {}  # the count, minus the start, and the length
    in_flight: dict[str, int] = {}
    for each in samples(history, queue_ids, since, until + _ANY_STEP, now, only_peaks=True):
        if each.waiting is not None:
            found = (each.waiting, -each.start, each.seconds)
            waiting[each.queue] = max(found, waiting.get(each.queue, found))
        if each.in_flight is not None:
            in_flight[each.queue] = max(each.in_flight, in_flight.get(each.queue, 0))
    result = {queue_id: Peak(None, None, most) for queue_id, most in in_flight.items()}
    by_summary = defaultdict(list)
    for queue_id, (_, before, seconds) in waiting.items():
        if seconds == SUMMARY:
            by_summary[-before].append(queue_id)
    minutes: dict[str, int] = {}  # in which a peak that a summary holds was first reached
    for start, peaking in by_summary.items():
        for each in samples(history, peaking, start, start + SUMMARY, now, MINUTE):
            if each.waiting == waiting[each.queue][0]:
                minutes[each.queue] = min(each.start, minutes.get(each.queue, each.start))
    for queue_id, (most, before, _) in waiting.items():
        at = minutes.get(queue_id, -before)
        result[queue_id] = Peak(most, max(at, since), in_flight.get(queue_id))
    return result


def nearest_seen(
    history: History, queue_id: str, at: float, now: float
) -> tuple[float | None, float | None]:
    """The last time before `at` that the queue has figures for, and the first after it."""

    def nearest(since: float, until: float, choose: Callable[..., Any]) -> float | None:
        found = None
        for point in (SUMMARY, MINUTE, STEP):
            inside = samples(history, [queue_id], since, until, now, point)
            found = choose(inside, key=lambda each: each.start, default=found)
            if found is None:
                return None
            since, until = max(since, found.start), min(until, found.start + found.seconds)
        if found is None:
            return None
        watched = history.spans.read_between(found.start, found.start + found.seconds)
        return found.start if watched is None else watched

    return nearest(now - KEPT, at, max), nearest(at, now, min)


def _point_seconds(history: History, queue_id: str, since: float, until: float, now: float) -> int:
    seconds, store = until - since, history.store
    if seconds <= STEPS_KEPT:
        last_without_steps = store.last_start(MINUTE, min(until, now - STEPS_KEPT))
        has_only_minutes = since < now - STEPS_KEPT and (last_without_steps or 0) > since - MINUTE
        if not has_only_minutes and not any(store.old.of_queue(queue_id, since, until)):
            return STEP
    period = MINUTE if seconds <= _LONGEST_IN_MINUTES else SUMMARY
    return period * max(1, math.ceil(round(seconds) / period / _POINTS))


def _higher(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else max(one, other)


def _show_gap(gap: Gap, starts: range, lines: Sequence[Line]) -> None:
    """A gap that is shorter than a point takes the nearest one that is no peak."""
    first, last = (int((at - starts[0]) // starts.step) for at in (gap.since, gap.until))
    near = range(max(0, first - 1), min(len(starts), last + 2))
    if any(all(line[index] is None for line in lines) for index in near):
        return
    middle = (gap.since + gap.until - starts.step) / 2
    for index in sorted(near, key=lambda index: abs(starts[index] - middle)):
        if not any(_is_peak(line, index) for line in lines):
            for line in lines:
                line[index] = None
            return


def _is_peak(line: Line, index: int) -> bool:
    beside = [*line[max(0, index - 1) : index], *line[index + 1 : index + 2]]
    return (line[index] or 0) > max((each or 0 for each in beside), default=0)
