"""Rules about the limits that people state for a queue in the settings."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.finding import Wording
from dashboard.model.wording import counted, duration
from dashboard.triage import advice
from dashboard.triage.backlog import Backlog, BacklogSymptom
from dashboard.triage.window import Window


def _waiting(backlog: Backlog) -> int:
    return (backlog.group.lag if backlog.group else backlog.queue.figures.backlog) or 0


def _next_step(backlog: Backlog) -> str:
    if not backlog.should_drain:
        return "Deal with what waits in it, or raise the limit in the settings."
    group = backlog.group
    if (len(group.consumers) if group else backlog.queue.figures.consumers) == 0:
        return advice.when_nobody_takes(backlog, 0)
    return advice.when_too_slow(backlog)


class TooOld(BacklogSymptom, frozen=True):
    code = "too-old"
    needs = "limits"
    age: float | None  # None where it cannot be measured
    limit: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        limit = backlog.settings.max_age
        if not (limit and (waiting := _waiting(backlog))):
            return
        age = _age(backlog, window)
        if age is None:
            if not backlog.queue.error and backlog.has_lasted(backlog.watched_since):
                # Dated now, so that this time does not count towards a later warning's severity.
                yield cls(backlog, None, limit, proven=False, since=backlog.now)
        elif age > limit:
            yield cls(backlog, age, limit, affected=waiting)

    def describe(self) -> Wording:
        if self.age is None:
            return Wording(
                "The age of its messages is not known, so its max_age cannot be checked.",
                "Set max_depth instead or, on RabbitMQ, have producers set the timestamp property.",
            )
        return Wording(
            f"The oldest message has waited {duration(self.age)} or more; "
            f"its max_age is {duration(self.limit)}.",
            _next_step(self.backlog),
            [f"{counted(self.affected or 0, 'message')} waiting."],
        )


def _age(backlog: Backlog, window: Window | None) -> float | None:
    """By the broker's word, or else the least that watching proves."""
    figures, policy = backlog.queue.figures, backlog.queue.policy
    if stated := (backlog.group or figures).oldest_waiting_at:
        return backlog.now - stated
    if not backlog.arrivals:
        return None
    if not (arrived := backlog.arrivals.oldest_at):
        return 0
    # What has just left may not have been reported yet, unless nothing takes from the queue.
    last_taken = max(figures.acked_at or 0, (window and window.fell_at) or 0)
    may_leave = figures.consumers or backlog.is_recent(last_taken) or (policy and policy.ttl_ms)
    return backlog.now - arrived - (backlog.evidence_seconds if may_leave else 0)


class TooDeep(BacklogSymptom, frozen=True):
    code = "too-deep"
    needs = "limits"
    waiting: int
    limit: int

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        limit = backlog.settings.max_depth
        if limit is not None and (waiting := _waiting(backlog)) > limit:
            yield cls(backlog, waiting, limit, affected=waiting)

    def describe(self) -> Wording:
        waiting = counted(self.waiting, "message")
        summary = f"{waiting} waiting; its max_depth is {self.limit:,}."
        return Wording(summary, _next_step(self.backlog))


class TooQuiet(BacklogSymptom, frozen=True):
    code, applies_to, needs_watching = "too-quiet", "whole", True
    needs = "limits"
    rate: float | None  # None where it cannot be measured
    limit: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        limit, now, seconds = backlog.settings.min_rate, backlog.now, backlog.seconds
        if not limit or backlog.queue.error or not backlog.has_lasted(backlog.watched_since):
            return
        rate = None
        if window and backlog.queue.figures.added_total is not None:
            rate, _, _ = window.rates(seconds, now)
        elif backlog.arrivals:
            rate = backlog.arrivals.rate(now)
        counted_from = max(backlog.watched_since, now - seconds)
        if (rate or 0) < limit and not backlog.queue.figures.are_totals_exact(counted_from):
            rate = None  # more may have come and gone between two polls
        if rate is None or rate < limit:
            yield cls(backlog, rate, limit, proven=rate is not None, since=now - seconds)

    def describe(self) -> Wording:
        if self.rate is None:
            return Wording(
                "What arrives here cannot be counted, so its min_rate cannot be checked.",
                "Watch its producer by other means.",
            )
        arrived = f"{self.rate:.3g}/s" if self.rate else "Nothing"
        return Wording(
            f"{arrived} arrived in the last {duration(self.backlog.seconds)}; "
            f"its min_rate is {self.limit:g}/s.",
            "Check that its producers are running, and still send to this queue.",
        )
