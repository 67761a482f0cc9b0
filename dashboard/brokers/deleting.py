"""What deleting a queue has in common on every broker.

A deletion counts the messages that it takes, and those that come after its preview add to its
total. One that finds none counts the queue itself, so that it has something to do.
"""

from collections.abc import Callable, Iterator
from functools import cache

from msgspec.structs import replace

from dashboard.brokers.base import Control, Operation, Step
from dashboard.model.queue import Queue, Refusal
from dashboard.model.wording import counted

_GONE = "It was consumed, or expired, after the preview."


def with_deletion(queue: Queue) -> Queue:
    """Whether it allows `delete` and `empty` follows from what else it allows."""
    is_schedule = queue.kind == "schedule" and queue.read_by is not None
    is_stream_queue = bool(queue.policy and queue.policy.type == "stream" and queue.can)
    # On Redis a framework's queue is many keys, some of which it shares with other queues.
    owner = queue.framework if queue.kind != "rabbitmq" else None
    discards = "discard" in queue.can
    states = queue.tasks.actions.get("discard", ("waiting",)) if queue.tasks else ("waiting",)
    allows = {
        "delete": is_schedule or is_stream_queue or (discards and not owner),
        "empty": is_schedule or (discards and "waiting" in states),
    }
    cannot = queue.cannot
    if refusal := cannot.get("discard"):
        cannot = {**cannot, **{action: refusal for action, may in allows.items() if not may}}
    if owner:
        detail = (
            f"{queue.name} belongs to {owner.name}, whose workers and producers would "
            "make it again. Empty it, or discard its tasks state by state."
        )
        cannot = {**cannot, "delete": Refusal("not-possible", detail)}
    can = _shared_union(queue.can, *(action for action, may in allows.items() if may))
    return replace(queue, can=can, cannot=cannot)


@cache
def _shared_union(actions: frozenset[str], *more: str) -> frozenset[str]:
    """There are few different sets, and one for each queue would take a kilobyte."""
    return actions.union(more)


class Tally:
    """Makes the steps of a job that goes through its queue more than once."""

    def __init__(self, previewed: int) -> None:
        self.handled = 0
        self._previewed, self._total = previewed, max(1, previewed)

    def expect(self, count: int) -> Step:
        """So many are still to be taken. A job that is stopped before them is then not `done`."""
        more = max(0, self.handled + count - self._total)
        self._total += more
        return Step(more=more)

    def count(self, step: Step) -> Step:
        """Without what it skipped, which a later pass may take."""
        more = self.expect(step.done + step.lost).more
        self.handled += step.done + step.lost
        return Step(done=step.done, lost=step.lost, more=more, detail=step.detail)

    def finish(self, detail: str) -> Step:
        left = self._total - self.handled
        if not self._previewed and not self.handled:
            return Step(done=1, more=1 - self._total, detail=detail)
        missing = max(0, self._previewed - self.handled)
        return Step(skipped={_GONE: missing}, more=missing - left, detail=detail)


def deletion(
    what: str, previewed: Operation, run: Callable[[Control], Iterator[Step]], noun: str = "message"
) -> Operation:
    """`previewed` has the count and the sample of what it holds."""
    count = previewed.count
    held = f" and its {counted(count, noun)}" if count else f", which holds no {noun}"
    return replace(previewed, count=max(1, count), summary=f"Delete {what}{held}", run=run)


def restoration(what: str, count: int, noun: str = "message") -> str:
    return f"Restore {what}" + (f" with {counted(count, noun)}" if count else "")
