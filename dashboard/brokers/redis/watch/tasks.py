"""Watching a job framework's queue, through its adapter."""

import math
import random
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from dashboard.brokers.deleting import with_deletion
from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.redis.node import CommandRefused
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.brokers.redis.watch.base import DetailsTurn, Poll
from dashboard.brokers.redis.watch.flow import Flow
from dashboard.brokers.redis.watch.lists import LIST_ACTIONS, ListWatch
from dashboard.brokers.redis.watch.probes import FoldedProbe
from dashboard.model.queue import Framework, Queue, Refusal
from dashboard.model.tasks import Tasks, TaskState

_SOON_SECONDS = 1  # the least time between two readings of details that the counts call for


class FrameworkQueueWatch(ListWatch):
    def __init__(
        self, template: Queue, owner: FrameworkQueue, turn: DetailsTurn, flow: Flow
    ) -> None:
        super().__init__(template, owner.lists, turn, flow)
        self._probe = FoldedProbe(owner.count_commands())
        self.probe = self._probe.commands
        self.unproven_since: float | None = None  # it is empty, and its framework does not list it
        self._proof_due = math.inf
        self.owner = owner
        self._version = owner.shared.version
        self._details_at = 0.0
        self._notes: tuple[str, ...] = ()
        self._details_for: object = None  # the outline of the counts when they were read

    def update(self, replies: list[Any], poll: Poll) -> Pipelined[None]:
        self.expected = self._replies if replies == self.expected else None
        yield from super().update((yield from self._probe.unfold(replies)), poll)
        if self.expected is not None:
            self.expected, self.probe = self._probe.fold(self.expected), self._probe.commands

    def describe_error(self, refused: CommandRefused) -> Queue:
        """It is still the framework's, whatever has become of one of its keys."""
        framework = Framework(name=self.owner.framework, tool=self.owner.tool)
        return with_deletion(replace(self.template, framework=framework, error=refused.detail))

    def deferrable_seconds(self) -> float:
        return 0

    def is_untouched(self, poll: Poll) -> Pipelined[bool]:
        yield from ()
        return False

    def read_details(self, poll: Poll, in_turn: bool) -> Pipelined[None]:
        yield from super().read_details(poll, in_turn)
        if self.turn.is_requested or self._details_for is None or poll.now >= self._details_due():
            yield from self._read_task_details(poll.now)
            self._details_at, self._details_for = poll.now, self._outline()
        if poll.now >= self._proof_due:
            self._proof_due = poll.now + 2 * self.turn.period
            is_proven = yield from self.owner.prove()
            self.unproven_since = None if is_proven else self.unproven_since or poll.now

    def _read_task_details(self, now: float) -> Pipelined[None]:
        """A user who may read only the counts still gets those."""
        try:
            yield from self.owner.read_details(self._replies, now)
            self._notes = ()
        except CommandRefused as refused:
            if refused.kind != "no-permission":
                raise
            self._notes = (f"Some of its details cannot be read. {refused.detail}",)

    def describe(self, poll: Poll) -> Queue:
        queue = super().describe(poll)
        if queue.figures.consumers or (queue.tasks and any(queue.tasks.states.values())):
            self.unproven_since, self._proof_due = None, math.inf
        elif self._proof_due == math.inf:
            self._proof_due = poll.now + self.turn.period * random.random()
        self.turn.at = min(self.turn.at, self._proof_due)
        return queue

    def rest(self, poll: Poll) -> None:
        super().rest(poll)
        is_wanted = self.owner.is_behind or not self.owner.is_idle(self._replies)
        if is_wanted or self._outline() != self._details_for:
            self.turn.at = min(self.turn.at, self._details_due())

    def is_deleted(self, now: float) -> bool:
        """It is given a turn to come back, as it does when its producer starts after a wipe."""
        since = self.unproven_since
        return bool(since and now - since > self.turn.period and not self.owner.vanishes_when_empty)

    def follow_shared(self) -> None:
        """Take in what its framework's queues share, which costs Redis nothing more."""
        if self._version != self.owner.shared.version and self.queue and not self.error:
            queue = self._with_tasks(self.queue, self.owner.tasks(self._replies))
            if self.owner.is_behind or queue.figures.consumers != self.queue.figures.consumers:
                self.turn.hurry()
            self.queue = self.queue if queue == self.queue else queue

    def _details_due(self) -> float:
        if self.owner.is_behind and not self._notes:
            return 0
        is_called_for = self._outline() != self._details_for
        period = self.turn.period
        return self._details_at + (min(_SOON_SECONDS, period / 8) if is_called_for else period)

    def _outline(self) -> object:
        return self.owner.outline(self._replies)

    def _with_figures(self) -> Queue:
        tasks, in_lists = self.owner.tasks(self._replies), sum(self._replies[: len(self._keys)])
        waiting = tasks.states.get("waiting") or in_lists
        self.flow.settle(self.template, waiting - in_lists)
        return self._with_tasks(replace(self.template, figures=self.flow.figures(waiting)), tasks)

    def _with_tasks(self, queue: Queue, tasks: Tasks) -> Queue:
        owner, states = self.owner, tasks.states
        self._version = owner.shared.version
        later = _later(states)
        can, cannot, actions = _allowed(owner, list(states))
        readable = frozenset(state for state in states if owner.holders(state))
        live = owner.count_workers(tasks)
        queue = replace(
            queue,
            can=can | self.template.can,
            cannot=cannot,
            figures=replace(queue.figures, in_flight=states.get("active"), consumers=live),
            tasks=replace(
                tasks, readable=readable, actions=actions, notes=tasks.notes + self._notes
            ),
            framework=Framework(
                name=owner.framework,
                scheduled=_later(owner.count(self._replies)) if later is None else later,
                failed=states.get("failed"),
                tool=owner.tool,
            ),
        )
        return with_deletion(queue)


def _later(states: Mapping[TaskState, int | None]) -> int | None:
    counts = [count for state, count in states.items() if state in ("scheduled", "retrying")]
    return sum(filter(None, counts)) if counts and None not in counts else None


def _allowed(
    owner: FrameworkQueue, states: list[TaskState]
) -> tuple[frozenset[str], dict[str, Refusal], dict[str, frozenset[TaskState]]]:
    """A queue's `can` and `cannot`, and the states that allow each action on tasks."""
    reasons = dict.fromkeys(LIST_ACTIONS, owner.refusal)
    reasons |= {action: owner.why_not(action) for action in ("retry", "discard", "pause", "resume")}
    actions = {
        action: frozenset(state for state in states if not owner.why_not(action, state))
        for action in ("retry", "discard")
    }
    if not owner.refusal:
        reasons["discard"] = None
        actions["discard"] |= {"waiting"}
    cannot = {action: why for action, why in reasons.items() if why}
    allowed = {action: each for action, each in actions.items() if each}
    return frozenset(reasons.keys() - cannot), cannot, allowed
