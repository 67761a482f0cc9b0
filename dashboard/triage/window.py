"""The recent past of one backlog, and the trends that can be read from it."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dashboard.model.details import Group
from dashboard.model.queue import Queue
from dashboard.model.snapshot import Trend
from dashboard.triage.rise import Rise, Work

RATE_SECONDS = 30
_SAMPLES = 12
_LEAST_RATE_SECONDS = 0.9
_LEAST_GROWTH = 5  # messages; a backlog that gains fewer is level


class _Sample(Struct, gc=False):
    """The figures at one moment, and the backlog's low, high and last until the next sample."""

    at: float
    backlog: int
    added: int | None
    taken: int | None
    low: int
    high: int
    last: int
    still_since: float | None = None  # the figures had been the same from here on
    as_of: float | None = None  # when `backlog` and the counters were read, if before `at`


class Window:
    """Each poll updates it in place, so a symptom may keep figures from it, but not the window."""

    def __init__(
        self,
        seconds: float,
        now: float,
        backlog: int,
        added: int | None,
        taken: int | None,
        may_be_log: bool = False,
    ) -> None:
        self.seconds = seconds
        self._may_be_log = may_be_log
        self._step = min(seconds / _SAMPLES, RATE_SECONDS / 3) if seconds < 1200 else seconds / 120
        self._kept_seconds = max(seconds * 4 / 3, _rate_span(seconds))
        self._restart(_Sample(now, backlog, added, taken, backlog, backlog, backlog))

    def _restart(self, first: _Sample) -> None:
        self.since = first.at  # watched without a break from here on
        self.latest = first
        self.rise: Rise | None = None
        self._work: Work | None = None
        self._after_job: _Sample | None = None  # the first figures that show all our last job did
        self._samples = [first]  # only where something changed, and seldom more than 20
        self.waiting_since = first.at if first.backlog else None  # not seen empty from here on
        self.fell_at: float | None = None
        self.fell_to = 0
        self._halved_at = -math.inf  # when it last fell to half of its peak, or less
        self._peak = first.backlog  # since then
        self.rose_at: float | None = None
        self.rose_from = first.backlog  # its lowest since it last paused for a window
        self.drains = False  # it has fallen in a way that only a consumer explains

    def add(
        self, previous_poll: float, now: float, backlog: int, added: int | None, taken: int | None
    ) -> None:
        """`added` and `taken` are counters. If `added` has gone back, the window starts anew."""
        before, samples = self.latest, self._samples
        self.waiting_since = (self.waiting_since or now) if backlog else None
        if before.backlog == backlog and before.added == added and before.taken == taken:
            return
        self.latest = _Sample(now, backlog, added, taken, backlog, backlog, backlog)
        if added is not None and before.added is not None and added < before.added:
            self._restart(self.latest)
            return
        self.note_stillness(previous_poll, before)
        self._note_halving(now, backlog)
        last = samples[-1]
        if now - last.at < self._step:
            last.low, last.high = min(last.low, backlog), max(last.high, backlog)
            last.last = backlog
        else:
            samples.append(self.latest)
        while len(samples) > 1 and samples[1].at <= now - self._kept_seconds:
            del samples[0]
        if backlog > before.backlog:
            if now - (self.rose_at or 0) > self.seconds:
                self.rose_from = before.backlog
            self.rose_at = now
        self.rose_from = min(self.rose_from, backlog)
        if backlog < before.backlog:
            self.drains |= self._is_consumed(now, before.backlog, backlog)
            self.fell_at, self.fell_to = now, backlog

    def note_stillness(self, until: float, figures: _Sample | None = None) -> None:
        """The latest figures lasted until then, and have now changed."""
        figures = figures or self.latest
        if until - figures.at >= self._step and self._samples[-1].at < until:
            self._samples.append(replace(figures, at=until, still_since=figures.at))

    def note_backlog(self, read_at: float, now: float, backlog: int) -> None:
        """In a poll that has no counters to `add`, which were last read at `read_at`."""
        self._note_halving(now, backlog)
        last = self._samples[-1]
        if now - last.at >= self._step:
            read = self.latest
            counts = read.backlog, read.added, read.taken, backlog, backlog, backlog
            self._samples.append(_Sample(now, *counts, as_of=max(read.at, read_at)))
        else:
            last.last = backlog
            if backlog < last.low:
                last.low = backlog
            elif backlog > last.high:
                last.high = backlog
        self.waiting_since = (self.waiting_since or now) if backlog else None

    def _note_halving(self, now: float, backlog: int) -> None:
        if backlog > self._peak:
            self._peak = backlog
        elif 0 < self._peak >= 2 * backlog:
            self._halved_at, self._peak = now, backlog

    def note_own_change(self, shown_by: float, now: float) -> None:
        """After `add`. A job of ours changed the backlog, which the figures show by `shown_by`."""
        if self._after_job is None or self._after_job.at < shown_by:
            self._after_job = replace(self.latest, at=now)

    def _is_consumed(self, now: float, before: int, backlog: int) -> bool:
        """One small fall, or several to the same length, is as likely a feed being trimmed."""
        if self._may_be_log:  # which may also be cut far back, now and then
            is_falling = now - (self.fell_at or 0) <= self._step and before <= self.fell_to
            return not backlog or is_falling
        return backlog < self.fell_to or 2 * backlog <= before

    def follow_rise(
        self, previous_poll: float, now: float, queue: Queue, group: Group | None
    ) -> None:
        """After `add`. What is in flight counts too, so that taking a batch is no fall."""
        before, work = self._work, Work.of(self.latest.backlog, queue, group)
        self._work = work
        if before is None or work == before or not (self.rise or work.size > before.size):
            return
        rise = self.rise or Rise(previous_poll, before.size)
        if previous_poll - rise.high_at > self.seconds:
            rise = rise.since_high(previous_poll, before.size)
        rise.add(now, before, work)
        rise.mark(now, self.seconds)
        self.rise = rise if work.size > rise.floor else None
        if rise.high_at == now >= rise.began_at + self.seconds and not rise.is_established:
            has_waited = now - (self.waiting_since or now) >= self.seconds
            rise.is_established = rise.is_beyond_chance(self.seconds) and (
                self.has_grown(self.seconds, now, evenly=True)
                or rise.climbs_steadily(work.consumers)
                or (has_waited and rise.outgrows_dips(self.seconds))
            )

    def rates(self, span: float, now: float) -> tuple[float | None, float | None, float | None]:
        """In, out and net, a second, over about the last `span` seconds."""
        return self._rates_from(*self._base(now - span), now)

    def _base(self, start: float) -> tuple[_Sample, float]:
        """The last sample from before `start`, or else the oldest, and the moment it stands for."""
        base = self.latest
        if base.at > start:
            for base in reversed(self._samples):
                if (base.still_since or base.at) <= start:
                    break
        return base, min(start, base.at) if base.still_since else base.as_of or base.at

    def _rates_from(
        self, base: _Sample, since: float, now: float
    ) -> tuple[float | None, float | None, float | None]:
        latest, elapsed = self.latest, now - since
        if elapsed < _LEAST_RATE_SECONDS:
            return None, None, None
        net = (latest.backlog - base.backlog) / elapsed
        added = _rate(base.added, latest.added, elapsed)
        return added, _rate(base.taken, latest.taken, elapsed), net

    def trend(self, queue: Queue, seconds: float, now: float) -> Trend:
        span, ready = _rate_span(seconds), queue.figures.ready
        base, since = self._base(now - span)
        added, taken, net = self._rates_from(base, since, now)
        left_alone_since = self._after_job.at if self._after_job else 0
        if self._after_job and left_alone_since > since:  # what we removed was not consumed
            net = self._rates_from(self._after_job, left_alone_since, now)[2]
        if queue.traits.rates == "broker":
            added, taken = queue.figures.in_rate, queue.figures.out_rate
        is_exact = queue.figures.are_totals_exact(max(self.since, now - span - self._step))
        if not is_exact:  # "at least none" says nothing
            added, taken = added or None, taken or None
        outlook: Literal["unknown", "empty", "clearing", "not-draining"] = "unknown"
        clears_in = None
        if ready == 0:
            outlook = "empty"
        elif ready and net is not None and net < 0:
            outlook, clears_in = "clearing", ready / -net
        elif ready and now - max(self.waiting_since or now, left_alone_since) >= span:
            # A sawtooth is draining, whatever its net rate, although no poll may find it empty.
            is_sawtooth = now - self._halved_at < max(span, seconds)
            # So is a level backlog whose messages keep being replaced by newer ones.
            is_new = now - (queue.figures.oldest_waiting_at or 0) < span
            is_flowing = is_new and (net or 0) * span < _LEAST_GROWTH
            outlook = "unknown" if is_sawtooth or is_flowing else "not-draining"
        return Trend(
            in_rate=added,
            out_rate=taken,
            rates_exact=is_exact,
            net_rate=net,
            outlook=outlook,
            clears_in=clears_in,
        )

    def has_grown(
        self, seconds: float, now: float, least: int = 1, *, evenly: bool = False
    ) -> bool:
        """Whether the backlog grew by `least` or more, and all through the last `seconds`.

        Its floor must rise from each third to the next, and end above the first third's peak. A
        sawtooth does neither, however its teeth fall between our polls. Where we saw the third
        before, the floor must have risen from that too, or the growth began within the window.
        `evenly` also rules out a late burst that follows a trickle.
        """
        latest, start, length = self.latest, now - seconds, seconds / 3
        if latest.at <= now - length or (self.waiting_since or now) > now - length:
            return False
        thirds: list[list[int]] = [[], [], [], []]
        carried = None  # the backlog with which a third begins
        for sample in self._samples:
            if sample.at > start - length:
                third = thirds[min(3, math.ceil((sample.at - start) / length))]
                if third or carried is None:
                    third += sample.low, sample.high
                else:
                    third += sample.low, sample.high, carried
            if sample.still_since and sample.still_since <= start < sample.at:
                thirds[0].append(sample.backlog)
            carried = sample.last
        before, first, second, last = thirds
        if not (second and last):
            return False
        first = first or second[2:] or second
        if before and self.since <= start - length and min(before) >= min(first):
            return False
        if evenly and 2 * (min(second) - min(first)) < min(last) - min(second):
            return False
        floors_rise = min(first) < min(second) < min(last) < latest.backlog
        return floors_rise and max(first) < min(last) and latest.backlog >= min(first) + least


def _rate_span(seconds: float) -> float:
    return max(min(seconds, RATE_SECONDS), 4)


def _rate(before: int | None, after: int | None, seconds: float) -> float | None:
    return None if before is None or after is None or after < before else (after - before) / seconds
