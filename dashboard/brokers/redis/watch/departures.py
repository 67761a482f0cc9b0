"""How the elements of a list or a schedule left it. Neither can show that one was finished."""

import math
from collections import Counter

from dashboard.brokers.redis.watch.activity import Activity, Moment
from dashboard.brokers.redis.watch.counters import Change, Popped
from dashboard.model.exits import Exits
from dashboard.model.reading import LossCause

_PACE_MARGIN = 2  # consumers may have gone this much faster than they were ever seen to


class Departures:
    def __init__(self, activity: Activity, db: int, window: float, kind: Popped) -> None:
        self.exits = Exits(activity.current.at)
        self.losses: Counter[LossCause] = Counter()  # dropped, and not by a command naming the key
        self.left_at = -math.inf  # when any last left
        self._activity, self._db, self._window, self._kind = activity, db, window, kind
        self._most_in_a_poll, self._consumed_at = 0, -math.inf

    def add(
        self,
        count: int,
        remaining: int,
        start: Moment,
        expires_at: float | None,
        there_by: float,
    ) -> int:
        """Judge `count` elements that have left since `start`, and return how many were dropped.

        `remaining`: how many of those that it held then are left. `there_by`: when the oldest came.
        """
        dropped, cause = self._dropped(count, remaining, start, expires_at, there_by)
        if dropped and cause:
            self.losses[cause] += dropped
        if not dropped:
            is_recent = self._activity.current.at - self._consumed_at < self._window
            self._most_in_a_poll = max(count, self._most_in_a_poll if is_recent else 0)
            self._consumed_at = self._activity.current.at
        self._count(dropped, count - dropped)
        return dropped

    def add_unproven(self, count: int) -> None:
        if count:
            self._count(0, count)

    def _count(self, dropped: int, unproven: int) -> None:
        exits, self.left_at = self.exits, self._activity.current.at
        self.exits = Exits(exits.since, 0, exits.dropped + dropped, exits.unproven + unproven)

    def _dropped(
        self, count: int, remaining: int, start: Moment, expires_at: float | None, there_by: float
    ) -> tuple[int, LossCause | None]:
        activity = self._activity
        unexplained = max(0, count - self._usual(count, start, there_by))
        has_expired = not remaining and expires_at is not None and expires_at <= activity.now()
        if (change := activity.since(start)) is None:
            return unexplained if has_expired else 0, "expiry"
        was_read = activity.read_at[self._kind] >= min(there_by, start.at)
        proven = int(max(0, count - change.most_consumed(self._kind, was_read)))
        is_wiped = not remaining and activity.is_emptied(self._db, start)
        if change.is_replaced:  # what the old server's consumers did at the end is not counted
            return unexplained if is_wiped else min(proven, unexplained), "restart"
        if not remaining and change.calls["flushes"]:
            return max(proven, unexplained if is_wiped else 0), "flush"
        if has_expired and change.expired:
            return proven, "expiry"
        return (proven, self._cause(change, remaining)) if self._may_drop(change) else (0, None)

    def _usual(self, count: int, start: Moment, there_by: float) -> int:
        """How many its consumers may have taken unseen, going by what they did before."""
        activity = self._activity
        if start.at - self._consumed_at < self._window:
            most = _PACE_MARGIN * self._most_in_a_poll
            return math.ceil(most * activity.polls_missed_since(start))
        # No pace is known for a list that is mostly empty, as a healthy one is.
        is_new = self._kind == "list" and there_by >= activity.before_previous_at
        return count if is_new and start.at - activity.popped_before < self._window else 0

    def _may_drop(self, change: Change) -> bool:
        calls = change.calls
        return any(
            (calls["deletions"], calls[f"{self._kind} trims"], change.expired, change.evicted)
        )

    def _cause(self, change: Change, remaining: int) -> LossCause | None:
        return "eviction" if change.evicted and not remaining else None
