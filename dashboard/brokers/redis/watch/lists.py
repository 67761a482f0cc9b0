"""Watching lists."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.redis.node import checked
from dashboard.brokers.redis.pipelining import Pipelined, gather
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll, Watch
from dashboard.brokers.redis.watch.deferral import Deferral
from dashboard.brokers.redis.watch.flow import Flow
from dashboard.model.details import ListDetails
from dashboard.model.queue import Queue

LIST_ACTIONS = frozenset(("requeue", "discard", "publish"))
_IDLE_SECONDS = 60  # after which a list that nothing marks as a queue is read less often
_IDLE_TURNS = 3  # that it then skips


class ListWatch(Watch):
    def __init__(
        self, template: Queue, keys: Sequence[bytes], turn: DetailsTurn, flow: Flow
    ) -> None:
        super().__init__(template, [("LLEN", key) for key in keys], turn)
        self.flow, self.departures = flow, flow.departures
        self._keys = keys
        self._replies: list[Any] = []  # to the probe, beginning with the length of each key

    def note_touches(self, *, is_untouched: bool) -> None:
        if is_untouched != self.flow.is_untouched:
            self.flow.is_untouched = is_untouched
            self.review_if_empty()

    def review_if_empty(self) -> None:
        """Whether an empty list's counts are exact can change while its length does not."""
        if not any(self._replies[: len(self._keys)]):
            self.turn.hurry()

    def read_counts(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        self._replies = self.expected = list(map(checked, replies))
        yield from ()

    def deferrable_seconds(self) -> float:
        """A list of what workers hold is judged by ages, which must not be late."""
        details = self.template.details
        if len(self.probe) > 1 or (type(details) is ListDetails and details.taken_from):
            return 0
        return min(self.turn.longest_deferral, self.flow.stay_seconds / 3)

    def may_be_losing(self, replies: list[Any], poll: Poll, deferral: Deferral) -> bool:
        """A capped list keeps its length. What leaves it was dropped, if nothing was popped."""
        is_feed = self.flow.departures.is_trimmed and not self.template.role
        may_be_capped = deferral.has_trimmed_lists and not deferral.most_popped and not is_feed
        return may_be_capped or super().may_be_losing(replies, poll, deferral)

    def with_counts(
        self, queue: Queue, replies: list[Any], poll: Poll, deferral: Deferral
    ) -> Queue | None:
        (length,), figures = replies, queue.figures
        if type(length) is not int or figures.length is None:
            return None
        if (fall := figures.length - length) > deferral.most_popped:
            return None
        self.flow.note_length(self._keys[0], length)
        oldest = figures.oldest_waiting_at if figures.length else poll.now
        if oldest and figures.length and (fall > 0 or self.flow.is_busy):
            oldest += deferral.seconds  # its head moves on, so it keeps the age last read
        figures = replace(
            figures, length=length, ready=length, oldest_waiting_at=oldest if length else None
        )
        return replace(queue, figures=figures)

    def is_untouched(self, poll: Poll) -> Pipelined[bool]:
        """Nothing has left a list that is as long as it was, and has the same newest elements."""
        tail = self.flow.tail(self._keys[0]) if len(self.probe) == 1 else None
        if tail is None or (yield [tail.command]) != [tail.elements]:
            return False
        self.flow.note_untouched()
        return True

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        """A list can gain and lose as many between two polls, so its ends are read in turn too."""
        flow, lengths, push = self.flow, self._replies, self.template.push
        flow.begin()
        reads = [flow.read(k, lengths[n], push, poll.list_budget) for n, k in enumerate(self._keys)]
        lengths[: len(reads)] = yield from gather(reads)

    def describe(self, poll: Poll) -> Queue:
        """The same object as before if nothing changed, so that later stages can skip it."""
        queue = self._with_figures()
        self.rest(poll)
        return self.queue if self.queue and queue == self.queue else queue

    def rest(self, poll: Poll) -> None:
        self.turn.postpone(poll.now, is_first=self.queue is None)
        if self.template.role != "work" and poll.now - self.flow.changed_at > _IDLE_SECONDS:
            self.turn.at += _IDLE_TURNS * self.turn.period
        if not any(self._replies):
            self.turn.cancel()
        elif self.flow.is_busy:
            self.turn.is_wished = True

    def _with_figures(self) -> Queue:
        self.flow.settle(self.template)
        return replace(self.template, figures=self.flow.figures(self._replies[0]))
