"""Reading the hash of every task in a sorted set, a little in each poll."""

from collections.abc import Sequence
from typing import Any

from dashboard.brokers.frameworks.holders import Member, SortedSet
from dashboard.brokers.frameworks.rq.jobs import read_fields
from dashboard.brokers.redis.pipelining import Pipelined

TASKS_PER_POLL = 2000  # for all the queues together
_TASKS_PER_SECOND = 500  # on average, of a set that keeps changing
_STILL_SECONDS = 300  # between passes over a set that shows no change
_SMALL = 100


class Budget:
    left = TASKS_PER_POLL


class Passes:
    def __init__(self, root: bytes, key: bytes, fields: Sequence[str], budget: Budget) -> None:
        self.is_behind = False  # it should be asked again in the next poll
        self._root, self._set, self._fields, self._budget = root, SortedSet(key), fields, budget
        self._after: str | None = None
        self._outline: object = None
        self._began_at = 0.0

    def step(
        self, size: int, outline: object, now: float
    ) -> Pipelined[tuple[list[tuple[Member, list[Any]]], bool]]:
        """More tasks, and whether they end a pass. `outline` changes when the set does."""
        if self._after is None:
            waited = now - self._began_at
            self.is_behind = (size, outline) != self._outline or waited > _STILL_SECONDS
            if not self.is_behind or (size > _SMALL and waited < size / _TASKS_PER_SECOND):
                return [], False
        # Taken before the first command, as other queues are read side by side.
        if (count := min(size + 1, 1000, self._budget.left)) < min(size + 1, _SMALL):
            return [], False
        self._budget.left -= count
        if self._after is None:
            self._outline, self._began_at = (size, outline), now
        page = yield from self._set.page(self._after, count)
        values = yield from read_fields(self._root, [m.value for m in page.members], self._fields)
        self._after = None if page.is_last else page.cursor(-1)
        self.is_behind = not page.is_last or (size, outline) != self._outline
        return list(zip(page.members, values, strict=True)), page.is_last
