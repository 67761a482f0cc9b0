"""Keeping a window up to date, and reading trends from it."""

import math

from msgspec.structs import replace

from dashboard.model.queue import Queue
from dashboard.model.snapshot import Trend
from dashboard.model.window import Sample, Window

_SAMPLES = 12
RATE_SECONDS = 30
_LEAST_RATE_SECONDS = 0.9


def observe(
    window: Window | None,
    seconds: float,
    previous_poll: float,
    now: float,
    figures: tuple[int, int | None, int | None],
) -> Window:
    """Add the backlog and its two counters. A counter that went back starts the window anew."""
    backlog, added, taken = figures
    new = Sample(now, backlog, added, taken, backlog, backlog, backlog)
    if window is None or _went_back(window.latest.added, added):
        return Window(since=now, samples=(new,), latest=new, waiting_since=now if backlog else None)
    latest, samples = window.latest, window.samples
    if (latest.backlog, latest.added, latest.taken) == figures:
        return window
    step = min(seconds / _SAMPLES, RATE_SECONDS / 3) if seconds < 1200 else seconds / 120
    if previous_poll - latest.at >= step:
        samples += (replace(latest, at=previous_poll, still_since=latest.at),)
    last = samples[-1]
    if now - last.at < step:
        merged = replace(
            last, low=min(last.low, backlog), high=max(last.high, backlog), last=backlog
        )
        samples = (*samples[:-1], merged)
    else:
        samples += (new,)
    kept_from = now - max(seconds * 4 / 3, _rate_span(seconds))
    while len(samples) > 1 and samples[1].at <= kept_from:
        samples = samples[1:]
    fell = backlog < latest.backlog
    return Window(
        since=window.since,
        samples=samples,
        latest=new,
        waiting_since=(window.waiting_since or now) if backlog else None,
        fell_at=now if fell else window.fell_at,
        fell_to=backlog if fell else window.fell_to,
        # One small fall, or several to the same length, is as likely a feed being trimmed.
        drains=window.drains
        or (fell and (backlog < window.fell_to or 2 * backlog <= latest.backlog)),
    )


def _went_back(before: int | None, now: int | None) -> bool:
    return before is not None and now is not None and now < before


def _rate_span(seconds: float) -> float:
    return max(min(seconds, RATE_SECONDS), 4)


def rates(
    window: Window, span: float, now: float
) -> tuple[float | None, float | None, float | None]:
    """In, out and net, a second, over about the last `span` seconds."""
    latest, start = window.latest, now - span
    earlier = (each for each in reversed(window.samples) if (each.still_since or each.at) <= start)
    base = latest if latest.at <= start else next(earlier, window.samples[0])
    elapsed = now - (min(start, base.at) if base.still_since else base.at)
    if elapsed < _LEAST_RATE_SECONDS:
        return None, None, None

    def rate(before: int | None, after: int | None) -> float | None:
        return (
            None
            if before is None or after is None or after < before
            else (after - before) / elapsed
        )

    net = (latest.backlog - base.backlog) / elapsed
    return rate(base.added, latest.added), rate(base.taken, latest.taken), net


def trend(queue: Queue, window: Window, seconds: float, now: float) -> Trend:
    span = _rate_span(seconds)
    added, taken, net = rates(window, span, now)
    if queue.traits.rates == "broker":
        added, taken = queue.figures.in_rate, queue.figures.out_rate
    known = Trend(in_rate=added, out_rate=taken, net_rate=net)
    if not queue.figures.ready:
        return replace(known, outlook="unknown" if queue.figures.ready is None else "empty")
    if net is not None and net < 0:
        return replace(known, outlook="clearing", clears_in=queue.figures.ready / -net)
    waited = now - (window.waiting_since or now) >= span
    lows = [each.low for each in window.samples if each.at >= now - span]
    empties = (
        bool(lows) and 4 * min(lows) < queue.figures.ready and (window.fell_at or 0) > now - span
    )
    return replace(known, outlook="not-draining") if waited and not empties else known


def has_grown(window: Window, seconds: float, now: float, least: int = 1) -> bool:
    """Whether the backlog grew by `least` or more, and all through the last `seconds`.

    Its floor must rise from each third to the next, and end above the first third's peak. A
    sawtooth does neither, however its teeth fall between our polls. Where we saw the third
    before, the floor must have risen from that too, or the growth began within the window.
    """
    latest, start, length = window.latest, now - seconds, seconds / 3
    if latest.at <= now - length or (window.waiting_since or now) > now - length:
        return False
    thirds: list[list[int]] = [[], [], [], []]
    carried = list[int]()
    for sample in window.samples:
        if sample.at > start - length:
            third = thirds[min(3, math.ceil((sample.at - start) / length))]
            third += sample.low, sample.high, *(() if third else carried)
        if sample.still_since and sample.still_since <= start < sample.at:
            thirds[0].append(sample.backlog)
        carried = [sample.last]
    before, first, second, last = thirds
    if not (second and last):
        return False
    first = first or second[2:] or second
    if before and window.since <= start - length and min(before) >= min(first):
        return False
    floors_rise = min(first) < min(second) < min(last) < latest.backlog
    return floors_rise and max(first) < min(last) and latest.backlog >= min(first) + least
