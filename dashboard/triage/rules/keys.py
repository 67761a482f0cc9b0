"""Rules about a key that has a TTL, or that holds the tasks being worked on."""

from collections.abc import Iterator
from typing import Self

from dashboard.model.details import ListDetails
from dashboard.model.finding import Wording
from dashboard.model.wording import counted, duration
from dashboard.triage.backlog import LONG, Backlog, BacklogSymptom
from dashboard.triage.window import Window

_LEAST_SECONDS = 5  # for which messages must have waited, however near the expiry is


class KeyExpiring(BacklogSymptom, frozen=True):
    code, applies_to, escalates = "expiring", "whole", False
    seconds_left: float

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        queue, now = backlog.queue, backlog.now
        if not (queue.expires_at and window and (queue.may_hold_work or window.drains)):
            return
        figures, left = queue.figures, max(0, queue.expires_at - now)
        waiting = (
            figures.length if not queue.groups else (figures.ready or 0) + (figures.in_flight or 0)
        )
        if not waiting:
            return
        # A TTL that is far off, is being renewed, or that consumers will beat is only a suspicion.
        since = min(filter(None, (window.waiting_since, figures.oldest_pending_at)), default=now)
        waited = now - max(since, window.since, queue.expiry_seen_at or 0)
        has_waited = waited >= min(backlog.seconds / 2, max(left, _LEAST_SECONDS))
        _, leaving, net = window.rates(backlog.seconds, now)
        will_drain = max(leaving or 0, -(net or 0)) * left >= waiting
        is_near = left <= LONG * backlog.seconds and backlog.should_drain
        proven = is_near and has_waited and not will_drain
        is_urgent = proven and left <= backlog.seconds
        yield cls(backlog, left, proven=proven, urgent=is_urgent, affected=waiting)

    def describe(self) -> Wording:
        return Wording(
            f"Its key expires in {duration(self.seconds_left)}, with all that it then holds: now "
            f"{counted(self.affected or 0, 'message')}.",
            "Run PERSIST on the key, and stop its producers from setting a TTL: that deletes the "
            "whole queue, not its old messages.",
        )


class AbandonedTask(BacklogSymptom, frozen=True):
    """Redis never returns an element that a worker moved to its processing list."""

    code, applies_to, needs_watching = "consumer-stuck", "queues", True
    escalates = False
    origin: str

    @classmethod
    def detect(cls, backlog: Backlog, window: Window | None) -> Iterator[Self]:
        details, since = backlog.queue.details, backlog.queue.figures.oldest_waiting_at
        origin = details.taken_from if type(details) is ListDetails else None
        if origin and since and backlog.should_drain and backlog.now - since >= backlog.seconds / 2:
            # A long task looks the same, until it has lasted far longer than the window.
            yield cls(backlog, origin, proven=backlog.is_long_ago(since), since=since)

    def describe(self) -> Wording:
        held = duration(self.backlog.now - (self.since or self.backlog.now))
        return Wording(
            f"A task taken from {self.origin} has been here for {held}. If its worker has died, "
            "nothing will return it.",
            f"Check that no worker still has it, and requeue it to {self.origin}. Starting another "
            "worker does not help.",
        )
