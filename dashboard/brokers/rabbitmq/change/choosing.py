"""Which messages a plan covers: a number from the head, or those found by a look."""

from collections import Counter

from dashboard.brokers.base import SAMPLE_SIZE
from dashboard.brokers.rabbitmq.read.looks import look
from dashboard.brokers.rabbitmq.read.selector import MAX_DEPTH, Selector, Wanted
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.scans import Scans
from dashboard.brokers.selection import Overlap
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Message, Selection
from dashboard.model.wording import counted

_ORIGINS = 1000  # how far to look for a message that says where it came from


class Choice:
    def __init__(
        self,
        source: Source,
        channel: Channel,
        selection: Selection,
        overlap: Overlap,
        scans: Scans,
        *,
        to_origin: bool,
        to_tail: bool,
    ):
        self.removed = overlap.follow(source.queue.id)
        self.depth, consumers = channel.depth(source.name)
        self.count = min(self.depth, selection.limit or self.depth)
        self.size_bytes = self.count * (source.inspection.typical_bytes or 0)
        self.selective = selection.ids is not None or selection.matcher is not None
        self.sample: list[Message] = []
        self.origins: Counter[str | None] = Counter()  # of the messages that were looked at
        self.risks: list[Risk] = []
        self.notes: list[str] = []
        self.left = 0  # how many the job has still to find
        self._taken_by_other_jobs = 0
        self._found: Wanted | None = None  # by the preview's look
        self._selector = Selector(source, selection)
        harm = source.harm_of_handing_back(self.depth)
        # Careful: no message is ever handed back. One that is not wanted goes to the tail.
        self.careful = harm is not None
        self._rotates = self.careful and (self.selective or to_tail)
        if self._rotates and (no_room := source.harm_of_rotating(self.depth)):
            raise Refused("look-would-harm", no_room)
        if withheld := source.inspection.withheld:
            self.notes.append(
                f"{source.name} holds back {counted(withheld, 'more message')} for a retry or for "
                "dead-lettering. Those cannot be taken, and stay."
            )
        if self.careful:
            source.taker(channel, 0, consumers, 0)  # refuses if nothing can be taken
            self.count = min(self.count, self._selector.left) if self.selective else self.count
            text = (
                f"{source.name} cannot be looked into without harm, so there is no sample. "
                "Messages are taken one at a time, and any that stay go to its tail."
            )
            self.risks.append(Risk("reorders", text))
        elif self.selective or not source.is_reordered_by_looks:
            self._look(source, channel, selection, scans, SAMPLE_SIZE)
            if to_origin and not any(self.origins) and self.count > self.origins.total():
                self.sample = []
                self.origins.clear()
                self._look(source, channel, selection, scans, _ORIGINS)
        else:
            self.notes.append("There is no sample, since a look would change this queue's order.")
        self.counts_all = self.count == self.depth  # so one that is not wanted counts as skipped

    def harm_now(self, source: Source, ready: int) -> str | None:
        """Why the way of taking messages that the preview chose is no longer safe."""
        if not self.careful:
            return source.harm_of_handing_back(ready)
        return source.harm_of_rotating(ready) if self._rotates else None

    def discount_other_jobs(self) -> None:
        """Called when the job starts."""
        gone = self.removed.fingerprints
        self.depth = max(0, self.depth - gone.total())
        self._taken_by_other_jobs = gone.total()
        if wanted := self._found or self._selector.wanted:
            before = wanted.count
            wanted.forget_places(gone, of_all=self.careful)
            self._taken_by_other_jobs = before - wanted.count
        self.left = self._found.count if self._found else self.count
        if not self.selective:
            self.left = self.depth = max(0, self.count - gone.total())

    def reasons_for_missing(self, count: int) -> dict[str, int]:
        """Why a job that reached the end of the queue did not meet this many of its messages."""
        if (
            self.careful
            and self._selector.wanted is None
            and self.selective
            and not self.counts_all
        ):
            return {"Fewer messages match than the limit.": count}
        taken = min(count, self._taken_by_other_jobs)
        gone = "It was consumed or expired after the preview, or a consumer now holds it."
        return {"Another job took it after the preview.": taken, gone: count - taken}

    def wants(self, delivery: Delivery) -> bool:
        if self._found:
            wanted = self._found.id_of(delivery) is not None
        else:
            wanted = not self.selective or self._selector.pick(delivery) is not None
        self.left -= wanted
        return wanted

    def _look(
        self, source: Source, channel: Channel, selection: Selection, scans: Scans, most: int
    ) -> None:
        depth = MAX_DEPTH if self.selective else min(self.count, most)
        ids, size = [], 0
        with scans.run(look(source, channel, selection, depth)) as scan:
            for message in scan.messages():
                if len(self.sample) < SAMPLE_SIZE:
                    self.sample.append(message)
                self.origins[message.origin.queue if message.origin else None] += 1
                ids.append(message.id)
                size += message.size
        if not self.selective:
            self.size_bytes = max(self.size_bytes, size * self.count // max(1, len(ids)))
            return
        if scan.incomplete or not scan.is_ended:
            detail = f"Only {scan.scanned:,} of {self.depth:,} could be searched. Give a `limit`."
            raise Refused("too-deep", detail)
        self._found, self.count, self.size_bytes = Wanted(ids), len(ids), size
        if source.is_reordered_by_looks:
            self.notes.append("A quorum queue may change the order of the messages that stay.")
