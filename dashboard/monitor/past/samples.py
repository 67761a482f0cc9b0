"""What was waiting and in flight over a range, read from the longest periods that fit in it."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.model.past import MINUTE, STEP, STEPS_KEPT, SUMMARY, end_of, start_of
from dashboard.monitor.history import History
from dashboard.monitor.past.rollup import rolled_until
from dashboard.monitor.past.rows import count
from dashboard.store.blocks import BACKLOG, BLOCK_SIZE, IN_FLIGHT, Block
from dashboard.store.history import Tenure

_BLOCKS_AT_ONCE = 100


class Sample(NamedTuple):
    queue: str
    start: int
    seconds: int
    waiting: int | None
    in_flight: int | None


class _Run(NamedTuple):
    """Consecutive periods of one length."""

    seconds: int
    since: float
    until: float


def samples(
    history: History,
    queue_ids: Collection[str],
    since: float,
    until: float,
    now: float,
    point: int = SUMMARY,
    group: str | None = None,
    *,
    only_peaks: bool = False,
) -> Iterator[Sample]:
    """In no order, and a period may come twice. Where steps are kept, none crosses a `point`.

    `only_peaks` leaves out most of those that cannot be a queue's first highest.
    """
    unsaved, store = history.unsaved, history.store  # first, or a step saved meanwhile is missed
    by_block = defaultdict(list)
    for queue_id in queue_ids:
        for tenure in _joined([t for t in store.tenures_of(queue_id) if t.group == group]):
            by_block[tenure.slot // BLOCK_SIZE].append(tenure)
        if group is None:
            for start, counts in store.old.of_queue(queue_id, since, until):
                yield Sample(queue_id, start, MINUTE, *counts)
    lengths = [each for each in (SUMMARY, MINUTE) if point % each == 0]
    runs = _runs(history, lengths, since, until, now - STEPS_KEPT)
    for number, tenures in by_block.items():
        for run in runs:
            blocks = store.blocks(number, *run)
            while only_peaks and (some := list(islice(blocks, _BLOCKS_AT_ONCE))):
                yield from _highest(tenures, run.seconds, some)
            for start, block in blocks:
                yield from _picked(tenures, start, run.seconds, block)
        for step in unsaved:
            if since - STEP < step.start < until and number in step.blocks:
                yield from _picked(tenures, step.start, STEP, step.blocks[number])


def _runs(
    history: History, lengths: Sequence[int], since: float, until: float, steps_from: float
) -> list[_Run]:
    if since >= until:
        return []
    if not lengths:
        return [_Run(STEP, start_of(since, STEP), until)]
    seconds, *shorter = lengths
    # Where there are no steps any more, a minute that is partly in the range counts whole.
    first = (start_of if not shorter and since < steps_from else end_of)(since, seconds)
    last = (end_of if not shorter and until < steps_from else start_of)(until, seconds)
    last = min(last, rolled_until(history.store, seconds, last))
    if first >= last:
        return _runs(history, shorter, since, until, steps_from)
    return [
        *_runs(history, shorter, since, first, steps_from),
        _Run(seconds, first, last),
        *_runs(history, shorter, last, until, steps_from),
    ]


def _joined(tenures: list[Tenure]) -> list[Tenure]:
    """Without the breaks at which only the description changed."""
    joined: list[Tenure] = []
    for each in tenures:
        if joined and (joined[-1].slot, joined[-1].until) == (each.slot, each.since):
            joined[-1] = replace(joined[-1], until=each.until)
        else:
            joined.append(each)
    return joined


def _picked(tenures: list[Tenure], start: int, seconds: int, block: Block) -> Iterator[Sample]:
    waiting, in_flight = block[BACKLOG], block[IN_FLIGHT]
    for each in tenures:
        place = each.slot % BLOCK_SIZE
        is_held = each.since < start + seconds and start < each.until and place < len(waiting)
        if is_held and (waiting[place] or in_flight[place]):
            yield Sample(each.queue, start, seconds, count(waiting[place]), count(in_flight[place]))


def _highest(
    tenures: list[Tenure], seconds: int, blocks: Sequence[tuple[int, Block]]
) -> Iterator[Sample]:
    """With the blocks laid end to end, one slot's figures are a slice, and need no loop."""
    starts = [start for start, _ in blocks]
    waiting, in_flight = array("q"), array("q")
    for _, block in blocks:
        for figures, column in ((waiting, block[BACKLOG]), (in_flight, block[IN_FLIGHT])):
            figures += column + array("q", [0]) * (BLOCK_SIZE - len(column))
    for each in tenures:
        first, end = bisect_right(starts, each.since - seconds), bisect_left(starts, each.until)
        own = slice(first * BLOCK_SIZE + each.slot % BLOCK_SIZE, end * BLOCK_SIZE, BLOCK_SIZE)
        most, held = max(waiting[own], default=0), max(in_flight[own], default=0)
        if most or held:
            start = starts[first + waiting[own].index(most)]
            yield Sample(each.queue, start, seconds, count(most), count(held))
