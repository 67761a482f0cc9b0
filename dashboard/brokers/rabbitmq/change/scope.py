"""Which messages a move covers: counted for its preview, and recognised again by its job."""

from abc import ABC, abstractmethod
from collections import Counter

from dashboard.brokers.rabbitmq.change.context import Context
from dashboard.brokers.rabbitmq.change.sending import WINDOW
from dashboard.brokers.rabbitmq.read.selector import Selector
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.source import Source
from dashboard.model.jobs import Risk
from dashboard.model.message import Message, Selection
from dashboard.model.wording import counted, listed


class MoveScope(ABC):
    """A number of messages from the head or, if `is_selective`, those picked by id or content."""

    rotates: bool  # messages that stay go to the tail, and are never handed back
    window = WINDOW

    def __init__(self, source: Source, selection: Selection, depth: int, context: Context) -> None:
        self.source, self.selection, self.context = source, selection, context
        self.depth = depth  # the job goes no deeper, or messages that fail again would come round
        self.count = min(depth, selection.limit or depth)
        self.size_bytes = self.count * (source.inspection.typical_bytes or 0)
        self.is_selective = selection.ids is not None or selection.matcher is not None
        self.sample: list[Message] = []
        self.origins: Counter[str | None] = Counter()  # of the messages that were looked at
        self.risks: list[Risk] = []
        self.notes: list[str] = []
        self.remaining = 0  # how many a running job has still to find
        self.removed_by_others = context.overlap.follow(source.queue.id)
        self._selector = Selector(source, selection)
        self._lost_to_others = 0  # how many of the chosen messages those jobs removed
        if unknown := source.policy.unknown:
            self.notes.append(f"{source.name} has {listed([*unknown])}, whose effect is not known.")
        if withheld := source.inspection.withheld:
            self.notes.append(
                f"{source.name} holds back {counted(withheld, 'more message')} for a retry or for "
                "dead-lettering. Those cannot be taken, and stay."
            )

    def phrase(self) -> str:
        return f"{counted(self.count, 'message')} from {self.source.name}"

    def size_of_all_bodies(self, *, may_look: bool) -> int | None:
        """The whole queue's, in bytes, if the preview saw them or, with `may_look`, cheaply can."""
        return None

    def begin(self) -> None:
        """Leave out what our other jobs have removed since the preview."""
        ids, removed, total = self._selector.ids, Counter[str](), 0
        for fingerprints in self.removed_by_others.new_pages():
            total += len(fingerprints)
            removed.update(each for each in fingerprints if ids and each in ids)
        self._lost_to_others = total
        if ids:
            self._lost_to_others = ids.discount(removed, is_reordered=self.rotates)
        if self.is_selective:
            self.remaining, self.depth = self.count, max(0, self.depth - total)
        else:
            self.remaining = self.depth = max(0, self.count - total)

    def wants(self, delivery: Delivery) -> bool:
        """Ask once about each message, in the queue's order."""
        is_wanted = self.remaining > 0 and self._selector.selects(delivery)
        self.remaining -= is_wanted
        return is_wanted

    def reasons_for_missing(self, count: int) -> dict[str, int]:
        """Why a job that reached the end of the queue did not meet this many of its messages."""
        taken = min(count, self._lost_to_others)
        gone = "It was consumed or expired after the preview, or a consumer now holds it."
        return {"Another job took it after the preview.": taken, gone: count - taken}

    @abstractmethod
    def harm_now(self, ready: int) -> str | None:
        """Why this way of taking messages is no longer safe, if it is not."""
