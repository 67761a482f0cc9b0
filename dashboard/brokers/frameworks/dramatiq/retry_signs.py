"""Telling from RabbitMQ's counts alone that delayed tasks are retries.

A worker publishes a failed task to `.DQ` and acknowledges it, as it would for an actor that sends a
delayed message. Only time tells the two apart: retries come due by a known backoff, and return.
"""

from collections import deque
from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from dashboard.brokers.frameworks.recent_failures import HOUR
from dashboard.model.retries import InferredFailures
from dashboard.model.tasks import Failures

_STEP_SECONDS = 4
_KEPT_SECONDS = 520
# By when the backoff differs from any steady delay. Tasks that go on arriving blur it for longer.
_BURST_PROOF_SECONDS, _FLOW_PROOF_SECONDS = 150, 450
_BURST_SECONDS = 45
_EARLY_SECONDS, _LATE_SECONDS = 6, 10  # by which acknowledgements may show, against lengths
_LEAST = 10
# Seconds from a first failure within which nearly all retries come due, by the default backoff.
_RETRIES = ((15, 30), (50, 85), (125, 190), (270, 400))


class Sample(NamedTuple):
    at: float
    length: int  # of `.DQ`
    delayed: int  # the rest are counters: published to `.DQ`
    came_due: int  # acknowledged there
    finished: int  # acknowledged in the queue itself


class _Suspicion(Struct):
    base: int  # the length before
    first_at: float
    last_at: float
    most: int = 0
    is_likely: bool = False


class RetrySigns:
    def __init__(self) -> None:
        self._samples: deque[Sample] = deque()
        self._suspicion: _Suspicion | None = None

    def note(self, sample: Sample) -> None:
        samples = self._samples
        if samples and sample.at - samples[-1].at < _STEP_SECONDS:
            return
        if samples and (sample.delayed < samples[-1].delayed or sample.at < samples[-1].at):
            samples.clear()  # RabbitMQ has restarted
        samples.append(sample)
        while samples[0].at < sample.at - _KEPT_SECONDS:
            samples.popleft()
        known = self._suspicion
        if known and (sample.length <= known.base or sample.at - known.last_at > HOUR):
            self._suspicion = None
        if sample.length >= _LEAST:
            start = min(reversed(samples), key=lambda each: each.length)
            self._judge([each for each in samples if each.at >= start.at])

    def added_to(self, dead: Failures, length: int) -> Failures:
        known = self._suspicion
        if not known or (count := min(known.most, length - known.base)) <= 0:
            return dead
        if not known.is_likely:
            return InferredFailures(**asdict(dead), delayed=count, is_likely=False)
        return InferredFailures(
            delayed=count,
            is_likely=True,
            states=("failed", "scheduled"),
            last_hour=(dead.last_hour or 0) + count,
            first_at=min(dead.first_at or known.first_at, known.first_at),
            last_at=max(dead.last_at or 0, known.last_at),
            sample=dead.sample,
        )

    def _judge(self, rise: list[Sample]) -> None:
        start, last = rise[0], rise[-1]
        grown = last.length - start.length
        delayed, finished = last.delayed - start.delayed, last.finished - start.finished
        if grown < _LEAST or finished < 0.9 * max(delayed, grown):
            return
        have_all_failed = delayed >= 0.9 * finished
        early = max(each.length for each in rise if each.at <= start.at + _BURST_SECONDS)
        is_burst = early - start.length >= 0.9 * grown
        known = self._suspicion
        fits = (
            not (known and known.is_likely)
            and start is not self._samples[0]  # or we may have missed how it began
            and last.at - start.at >= (_BURST_PROOF_SECONDS if is_burst else _FLOW_PROOF_SECONDS)
            and _follows_backoff(rise)
        )
        if not (have_all_failed or fits):
            return
        # Among other work, a lasting mix of short and long delays could fit too. A burst cannot.
        is_likely = fits and (have_all_failed or is_burst)
        if not known or (is_likely and not known.is_likely):
            known = self._suspicion = _Suspicion(start.length, start.at, last.at, 0, is_likely)
        if last.length - known.base > known.most:
            known.most, known.last_at = last.length - known.base, last.at


def _follows_backoff(rise: list[Sample]) -> bool:
    """Whether all along as many came due as would have, had each that was added kept failing."""
    start = rise[0]
    added = [(b.at, b.length - a.length) for a, b in pairwise(rise) if b.length != a.length]

    def expected(at: float) -> float:
        return sum(count * _retries_by(at - since) for since, count in added)

    for each in rise:
        grown = each.length - start.length
        scatter = 0.1 * grown + sqrt(grown)
        least, most = expected(each.at - _LATE_SECONDS), expected(each.at + _EARLY_SECONDS)
        if not least - scatter <= each.came_due - start.came_due <= most + scatter:
            return False
    return rise[-1].came_due - start.came_due >= rise[-1].length - start.length


def _retries_by(age: float) -> float:
    return sum(min(1, max(0, (age - first) / (last - first))) for first, last in _RETRIES)
