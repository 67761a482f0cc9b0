"""On a broker where many queues change at once, most polls take only their counts.

The rest of such a queue is deferred for a few polls, and then read for all that time together.
Counts alone cannot show a loss, so whatever may be one is read in full at once.
"""

from msgspec import Struct

from dashboard.brokers.redis.watch.activity import Activity

MANY_CHANGING = 100  # queues in one poll; up to this many are all read in full
LONGEST_SECONDS = 10


class Deferral(Struct, frozen=True):
    """What the servers' counters rule out since the last poll, and so which counts can be taken."""

    seconds: float  # since the last poll
    most_popped: float  # from all lists together
    has_trimmed_lists: bool
    has_deleted_entries: bool  # from the middle of some stream
    has_changed_groups: bool  # other than by reading, which alone keeps Redis's own lag right

    @classmethod
    def after_probes(cls, activity: Activity) -> "Deferral | None":
        """None if the counters are hidden, or something has happened to the whole server."""
        if activity.failed_at or not activity.is_on_time:
            return None
        change = activity.change_so_far()
        if change is None or change.is_replaced or change.calls["flushes"]:
            return None
        calls = change.calls
        return cls(
            seconds=activity.current.at - activity.previous.at,
            most_popped=0 if change.evicted else change.most_consumed("list", was_read=False),
            has_trimmed_lists=bool(calls["list trims"]),
            has_deleted_entries=bool(calls["entry deletions"]),
            has_changed_groups=bool(calls["group moves"] or calls["replacements"]),
        )
