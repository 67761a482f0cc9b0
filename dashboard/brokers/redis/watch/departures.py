"""How the elements of a list or a schedule left it. Neither can show that one was finished."""

import math

from dashboard.brokers.redis.watch.activity import Activity
from dashboard.brokers.redis.watch.counters import Popped
from dashboard.model.exits import Exits
from dashboard.model.reading import LossCause

_PACE_MARGIN = 2  # consumers may have gone this much faster than they were seen to
_ACTIVE_POLLS = 3
IN_PASSING = 5  # so many new elements may be on their way to a consumer that keeps up


class Pace:
    """How many messages a queue's consumers may have taken after our last look at it."""

    def __init__(self, activity: Activity, window: float) -> None:
        self._activity, self._window = activity, window
        self._most_in_a_poll, self._at, self._poll = 0, -math.inf, 0

    def note(self, taken: int) -> None:
        now = self._activity.current.at
        earlier = self._most_in_a_poll if now - self._at < self._window else 0
        self._most_in_a_poll, self._at, self._poll = max(taken, earlier), now, self._activity.polls

    def most_unseen(self, waiting_since: float | None, *, is_wiped: bool) -> int:
        """0 if none was at work. Of a certain wipe, one that had paused gets no credit.

        `waiting_since`: when the oldest message came. With nothing to take, a consumer only waits.
        """
        activity = self._activity
        patience = _ACTIVE_POLLS + activity.deferred_polls
        has_paused = is_wiped and activity.polls - self._poll > patience
        has_stopped = has_paused or activity.previous.at - self._at >= self._window
        are_all_new = waiting_since and activity.polls_before_last(waiting_since) < patience
        if not self._most_in_a_poll or (has_stopped and not are_all_new):
            return 0
        return math.ceil(_PACE_MARGIN * self._most_in_a_poll * activity.polls_unseen)


class Departures:
    def __init__(self, activity: Activity, db: int, window: float, kind: Popped) -> None:
        self.exits = Exits(activity.current.at)
        self.losses: list[tuple[LossCause, int]] = []  # for the catalog to take
        self.is_trimmed = False  # its producers keep it short, as they do a feed
        self._activity, self._db, self._window, self._kind = activity, db, window, kind
        self._pace = Pace(activity, window)

    def add(self, count: int, remaining: int, expires_at: float | None, there_by: float) -> int:
        """Judge `count` elements that left since the last poll, and return how many were dropped.

        `remaining`: how many of those that it held then are left. `there_by`: when the oldest came.
        """
        dropped, cause = self._dropped(count, remaining, expires_at, there_by)
        if dropped and cause:
            self.losses.append((cause, dropped))
        elif dropped:
            self.is_trimmed |= remaining > 0
        elif not self._activity.has_replaced_server:  # or a wipe would pass for a pace
            self._pace.note(count)
        self._count(dropped, count - dropped)
        return dropped

    def note_pace(self, taken_in_a_poll: float) -> None:
        self._pace.note(math.ceil(taken_in_a_poll))

    def add_unproven(self, count: int) -> None:
        self._count(0, count)

    def _count(self, dropped: int, unproven: int) -> None:
        exits = self.exits
        self.exits = Exits(exits.since, 0, exits.dropped + dropped, exits.unproven + unproven)

    def _dropped(
        self, count: int, remaining: int, expires_at: float | None, there_by: float
    ) -> tuple[int, LossCause | None]:
        activity, kind = self._activity, self._kind
        # What a server's consumers took just before it was replaced is in no counter.
        if (change := activity.change()) is None or change.has_kept_all:
            return 0, None
        was_read = activity.read_at[kind] >= min(there_by, activity.previous.at)
        proven = int(max(0, count - change.most_consumed(kind, was_read)))
        cause = activity.cause_of_loss(expires_at) if change.is_replaced or not remaining else None
        if cause in ("restart", "flush", "expiry"):
            is_wiped = cause == "expiry" or (not remaining and activity.is_emptied(self._db))
            unexplained = max(0, count - self._most_unseen(count, there_by, is_wiped=is_wiped))
            if cause != "restart":
                return max(proven, unexplained if is_wiped else 0), cause
            # What the old server's consumers did at the very end is in no counter.
            return unexplained if is_wiped else min(proven, unexplained), cause
        calls = change.calls
        may_drop = calls["deletions"] or calls[f"{kind} trims"] or change.expired or change.evicted
        return proven if may_drop else 0, cause

    def _most_unseen(self, count: int, there_by: float, *, is_wiped: bool) -> int:
        activity, is_list = self._activity, self._kind == "list"
        # A schedule's members wait for their time, however new they are.
        most = self._pace.most_unseen(there_by if is_list else None, is_wiped=is_wiped)
        # Little is known of the pace of a list that is mostly empty, as a healthy one is.
        is_new = is_list and there_by >= activity.previous.at
        if is_new and activity.previous.at - activity.popped_before < self._window:
            return max(most, IN_PASSING if is_wiped else count)
        return most
