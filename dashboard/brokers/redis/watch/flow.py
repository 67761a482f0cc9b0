"""A queue's traffic, measured from poll to poll over the lists that it keeps messages in."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.activity import Activity, Moment
from dashboard.brokers.redis.watch.ages import Arrivals, Head
from dashboard.brokers.redis.watch.departures import Departures
from dashboard.brokers.redis.watch.direction import Direction
from dashboard.brokers.redis.watch.ends import (
    OPPOSITE,
    SIDES,
    SMALL_BYTES,
    Budget,
    Look,
    Step,
    Tail,
    compare,
    look,
    max_depth,
)
from dashboard.model.details import Side
from dashboard.model.queue import Figures, Queue

_LEAST_DEPTH = 100
_BALANCED_SECONDS = 10  # how long a list that changed at a constant length is read in every poll


class _Part(Struct):
    """One list."""

    arrivals: Arrivals
    last: Look | None = None
    size: int | None = None  # of its elements
    last_added: int = 0
    is_unclear: bool = False
    counted: int | None = None  # its latest length, if that is newer than `last`
    fallen: int = 0  # the sum of the falls in its length, from `last` to `counted`
    unsettled: tuple[Look, Step | None] | None = None  # read in this poll

    def latest_length(self, last: Look) -> int:
        return last.length if self.counted is None else self.counted

    def with_falls(self, before: Look, after: Look, step: Step) -> Step:
        """The lengths between two looks may show that more has passed than the looks do."""
        taken = self.fallen + max(0, self.latest_length(before) - after.length)
        if taken <= step.taken:
            return step
        kind: Literal["renewed", "unclear"] = "renewed" if step.kind == "renewed" else "unclear"
        return Step(taken + after.length - before.length, taken, kind)


class Flow:
    def __init__(
        self, activity: Activity, db: int, window: float, direction: Direction, head: Head | None
    ) -> None:
        self.direction = direction
        self.departures = Departures(activity, db, window, "list")
        self.is_busy = False  # its length alone may not show the next change
        self.is_untouched = False  # Redis says that nothing has changed it since the last poll
        self.changed_at = activity.current.at
        self.stay_seconds = math.inf  # how long a new element stays, as last measured
        self._activity, self._window, self._stored_head = activity, window, head
        self._parts: dict[bytes, _Part] = {}
        self._push: Side | None = None
        self._added = self._taken = 0
        self._elsewhere: int | None = None
        self._undercounted_until: float | None = None
        self._taken_at: float | None = None
        self._hidden_take_at: float | None = None
        self._balanced_at = -math.inf
        self._read_in: Moment = activity.current
        self._job_versions: tuple[int | None, int | None] = (None, None)  # before two last reads

    def read(self, key: bytes, length: int, push: Side | None, budget: Budget) -> Pipelined[int]:
        """`length` is the probe's. Returns the length that goes with what was read."""
        part = self._parts.get(key) or self._parts.setdefault(key, _Part(Arrivals()))
        push = self._push = self.direction.seen or push
        before, after, step = part.last, Look(length), None
        if length and before and before.length and length != before.length:
            after, step = yield from self._search(key, part, length, budget)
        elif length and self._is_worth_a_look(part, length) and budget.allows_look(part.size):
            after, step = yield from look(key, before, (), 0, push)
            if before and step and step.kind == "unclear" and after.digests != before.digests:
                after, step = yield from self._search(key, part, after.length, budget)
        if before and not step:
            if before.length == length:  # not read, so taken to be as it was
                after = before
            step = compare(before, after, {}, 0, push)
        part.unsettled = after, step
        return after.length

    def _is_worth_a_look(self, part: _Part, length: int) -> bool:
        """Large elements are not fetched again and again from a list that stands still."""
        is_still = part.last is not None and part.last.length == length and not self.is_busy
        is_idle = self._activity.current.at - self.changed_at > self._window
        return not (is_still and is_idle and (part.size or 0) > 10 * SMALL_BYTES)

    def _search(
        self, key: bytes, part: _Part, length: int, budget: Budget
    ) -> Pipelined[tuple[Look, Step | None]]:
        """First near the tail, and only if that tells too little, deep from both ends."""
        before, push, deepest = part.last, self._push, max_depth(part.size)
        if before is None or not budget.allows_look(part.size):
            return Look(length), None
        expected = max(length - before.length, 0) + 3 * part.last_added
        depth = min(deepest, expected + _LEAST_DEPTH)
        if not budget.allows_search(2 * depth):
            depth = min(deepest, _LEAST_DEPTH)
        after, step = yield from look(key, before, (push,) if push else SIDES, depth, push)
        if step and step.kind == "unclear" and before.elements:
            reach = min(deepest, after.length)
            if (push or depth < reach) and budget.allows_search(4 * reach):
                depth = min(deepest, 2 * after.length + _LEAST_DEPTH)
                after, step = yield from look(key, before, SIDES, depth, push)
        return after, step

    def note_length(self, key: bytes, length: int) -> None:
        """In a poll that reads no more of it."""
        if (part := self._parts[key]).last:
            part.fallen += max(0, part.latest_length(part.last) - length)
            part.counted = length

    def tail(self, key: bytes) -> Tail | None:
        """None where reading one end would not show that nothing has changed."""
        part, side = self._parts.get(key), self._push or "right"
        if not (part and part.last) or part.is_unclear or self._is_balanced():
            return None
        elements = part.last.elements.get(side) if (part.size or 0) <= SMALL_BYTES else None
        return Tail.of(key, side, elements) if elements else None

    def note_untouched(self) -> None:
        self.is_busy, self._read_in = False, self._activity.current

    def _is_balanced(self) -> bool:
        return self._activity.current.at - self._balanced_at < _BALANCED_SECONDS

    def begin(self) -> None:
        """Called before the lists are read."""
        self._job_versions = (self._job_versions[1], self.direction.job_version())

    def settle(self, queue: Queue, elsewhere: int = 0) -> None:
        """Take in what was read. `elsewhere`: how many messages wait outside the lists."""
        activity, now = self._activity, self._activity.current.at
        version = self.direction.job_version()
        is_ours = version is None or version != self._job_versions[0]
        self.is_busy, is_exact = self._is_balanced(), True
        is_empty, is_unclear = True, False
        for part in self._parts.values():
            if part.unsettled:
                (after, step), before, part.unsettled = part.unsettled, part.last, None
                if before is None or step is None:
                    self._start(part, after)
                elif before.length or after.length or part.counted is not None:
                    step = part.with_falls(before, after, step)
                    is_exact &= self._advance(part, before, after, step, queue, is_ours=is_ours)
                self._keep(part, after)
                is_empty, is_unclear = is_empty and not after.length, is_unclear or part.is_unclear
        growth = elsewhere - (elsewhere if self._elsewhere is None else self._elsewhere)
        self._elsewhere, self._read_in = elsewhere, activity.current
        if growth:
            self._added, self._taken = self._added + max(growth, 0), self._taken - min(growth, 0)
            self.departures.add_unproven(-min(growth, 0))
        if (
            elsewhere
            or is_unclear
            or (is_empty and activity.is_pushed_to and not self.is_untouched)
        ):
            self._undercounted_until = math.inf
        elif not is_exact or self._undercounted_until == math.inf:
            self._undercounted_until = now

    def _start(self, part: _Part, first: Look) -> None:
        part.arrivals.restart(first.length, self._activity.current.at, is_exact=False)
        if self._stored_head:
            part.arrivals.recall(self._stored_head, first.digests)
        part.is_unclear = bool(first.length and not first.digests and self._has_consumers())

    def _keep(self, part: _Part, after: Look) -> None:
        if after.size is not None or not part.last or part.last.length != after.length:
            head = OPPOSITE[self._push] if self._push else None
            part.arrivals.note_ends(after.digests, head, self._activity.current.at)
        part.counted, part.fallen = None, 0
        part.last, part.size = after, after.size or (part.size if after.length else None)
        is_idle = self._activity.current.at - self.changed_at > self._window
        if is_idle and (part.size or 0) > SMALL_BYTES:  # to bound our memory
            after.elements, after.landmark = {}, None

    def _advance(
        self, part: _Part, before: Look, after: Look, step: Step, queue: Queue, *, is_ours: bool
    ) -> bool:
        """Returns whether the counts were exact."""
        activity, now = self._activity, self._activity.current.at
        has_changed = bool(step.added or step.taken)
        if step.kind == "unclear" and not step.taken and not self._may_hide_takes(before, after):
            step = replace(step, kind="exact")
        elif step.kind == "unclear" and not step.taken and step.added and not step.unchanged:
            self._hidden_take_at = now
        part.is_unclear, part.last_added = step.kind == "unclear", step.added
        if not has_changed:
            return not part.is_unclear
        self.changed_at = now
        self._added, self._taken = self._added + step.added, self._taken + step.taken
        dropped = self._note_taken(part, before, after, step, queue, is_ours=is_ours)
        if step.added and step.taken:
            self.is_busy = True
            self._balanced_at = now if step.added == step.taken else self._balanced_at
            # A feed is trimmed in the same way, and a queue that is only trimmed has no consumer.
            if not (is_ours or (dropped and queue.role == "work")):
                self._taken_at = now
        if step.kind == "exact" and not (is_ours or activity.has_replaced_server):
            self.direction.note(step, before.length, has_consumers=self._has_consumers())
        is_timely = activity.is_on_time and not activity.has_replaced_server
        if step.kind == "exact":
            seconds = now - self._read_in.at
            self.stay_seconds = seconds * after.length / step.taken if step.taken else math.inf
            part.arrivals.advance(step.added, after.length, now, is_exact=is_timely)
        else:
            is_new = step.kind == "renewed" and is_timely
            part.arrivals.restart(after.length, now, is_exact=is_new)
        return step.kind == "exact" or not (before.length or activity.popped_at)

    def _note_taken(
        self, part: _Part, before: Look, after: Look, step: Step, queue: Queue, *, is_ours: bool
    ) -> int:
        """Returns how many of them were dropped."""
        activity, judged = self._activity, 0 if is_ours else step.taken
        # Where the last poll did not read it, only the fall in length is known to be since then.
        was_unread = self._read_in is not activity.previous
        was_left_alone = activity.has_replaced_server and part.counted is None
        if step.kind == "unclear" or (was_unread and not was_left_alone):
            judged = min(judged, max(0, part.latest_length(before) - after.length))
        if earlier := step.taken - judged:
            self.departures.add_unproven(earlier)
            if activity.deferred_polls and not is_ours:
                self.departures.note_pace(earlier / activity.polls_since(self._read_in))
        if not judged:
            return 0
        first_seen = activity.previous.at if part.counted else 0.0
        there_by = part.arrivals.oldest.at if part.arrivals.oldest else first_seen
        remaining = max(0, before.length - step.taken)
        return self.departures.add(judged, remaining, queue.expires_at, there_by)

    def _has_consumers(self) -> bool:
        return self._activity.current.at - self._activity.popped_at < self._window

    def _may_hide_takes(self, before: Look, after: Look) -> bool:
        """Where its own elements show nothing, the server may show that no list lost any."""
        activity = self._activity
        if after.length == before.length:
            return activity.popped_at > self._read_in.at and activity.pushed_at > self._read_in.at
        change = activity.change()
        return change is None or change.is_replaced or change.most_consumed("list", True) > 0

    def lasting_head(self, now: float) -> Head | None:
        since = now - self._window
        heads = [
            head for each in self._parts.values() if (head := each.arrivals.lasting_head(since))
        ]
        return min(heads, key=lambda head: head.there_by) if heads else None

    def figures(self, waiting: int) -> Figures:
        oldest, is_exact = None, not self._elsewhere
        for part in self._parts.values():
            own = part.arrivals.oldest
            if own and part.is_unclear and own.at == self._read_in.at:
                is_exact = False  # "at least no time" says nothing
            elif own:
                oldest = oldest if oldest and oldest.at <= own.at else own
                is_exact &= own.is_exact
        return Figures(
            length=waiting,
            ready=waiting,
            oldest_waiting_at=oldest.at if oldest else None,
            oldest_waiting_exact=is_exact,
            added_total=self._added,
            taken_total=self._taken,
            undercounted_until=self._undercounted_until,
            hidden_take_at=self._hidden_take_at,
            acked_at=self._taken_at,
            exits=self.departures.exits,
        )
