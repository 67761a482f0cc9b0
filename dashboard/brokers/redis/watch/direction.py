"""Which end of a list its producers push to. A wrong answer would reorder people's messages."""

from dashboard.brokers.redis.watch.ends import Step
from dashboard.brokers.redis.watch.own_changes import JobVersion
from dashboard.model.details import Side

_ENOUGH = 3  # votes, beyond those for the other end
_MOST = 9  # so that a list whose producers change ends is followed


class Direction:
    """Each poll in which one end gains elements is a vote for that end."""

    def __init__(self, seen: Side | None, job_version: JobVersion) -> None:
        self.seen = seen
        self.job_version = job_version
        self._lead = {None: 0, "left": -_ENOUGH, "right": _ENOUGH}[seen]  # of the right end
        self._losing: set[Side] = set()

    def note(self, step: Step, old_length: int, *, has_consumers: bool) -> None:
        """`has_consumers`: some list on the server may lately have been popped."""
        if step.lost_at:
            self._losing.add(step.lost_at)
        side = step.gained_at
        # A consumer may put back what it took: at the head, or behind another if it was alone.
        if side is None or self._losing == {side} or (has_consumers and old_length == 1):
            return
        is_clear = not has_consumers or (not self._losing and step.added >= _ENOUGH)
        votes = _ENOUGH if is_clear and self.seen is None else 1
        self._lead = max(-_MOST, min(_MOST, self._lead + (votes if side == "right" else -votes)))
        if abs(self._lead) >= _ENOUGH:
            self.seen = "right" if self._lead > 0 else "left"
