"""The stream entries that a plan selects, and the script that takes them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from dashboard.brokers.base import SAMPLE_SIZE, Control
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.keeping import Keeper, Receipt
from dashboard.brokers.redis.change.outcomes import Outcomes
from dashboard.brokers.redis.node import as_dict
from dashboard.brokers.redis.read.streams import Pending, StreamReader
from dashboard.brokers.scans import Batch, Scans
from dashboard.brokers.selection import Spool, paced
from dashboard.model.errors import Refused
from dashboard.model.jobs import Risk
from dashboard.model.message import Matcher, Message, Selection
from dashboard.model.names import to_bytes, to_text
from dashboard.model.wording import counted, duration, listed

_SIZED_A_PAGE = 32


class Entries:
    """The entries that a selection names: a group's pending ones, or a groupless stream's."""

    def __init__(
        self,
        stream: StreamReader,
        selection: Selection,
        scans: Scans,
        stale_after: float,
        spare: str | None = None,
        sized: bool = True,
    ) -> None:
        self.stream = stream
        self.spool = Spool()
        self.group: str | None = None
        self.notes: list[str] = []
        self.risks: list[Risk] = []
        self.size_bytes = self.largest_bytes = 0  # as far as a sample shows
        self._selection, self._stale_after = selection, stale_after
        self._owners: Counter[bytes] = Counter()
        self._passed_over = 0
        first: list[Pending] = []
        youngest = float("inf")
        pages = self._pages(None if spare is None else to_bytes(spare))
        with scans.run(self._without_bodies(page) for page in pages) as scan:
            for batch in scan:
                page = list(batch.items[: selection.limit and selection.limit - self.spool.count])
                self.spool.extend(page)
                if page and sized:
                    self._measure(page)
                self._owners.update([entry[1] for entry in page])
                first += page[: SAMPLE_SIZE - len(first)]
                youngest = min([youngest, *[entry[2] for entry in page]])
                if self.spool.count == selection.limit:
                    break
        self.sample = self.messages(first)
        self._explain(youngest / 1000, stale_after)

    @property
    def phrase(self) -> str:
        """`512 messages from worker-3 in orders › billing`."""
        source = f"{self.stream.name} › {self.group}" if self.group else self.stream.name
        if self.group and len(self._owners) == 1:
            source = f"{to_text(next(iter(self._owners)))} in {source}"
        return f"{counted(self.spool.count, 'message')} from {source}"

    def messages(self, entries: list[Pending]) -> list[Message]:
        chunks = self.stream.with_bodies(entries, self.group)
        return [chunk.message(index) for chunk in chunks for index in range(len(chunk.items))]

    def batches(self, control: Control, most: int) -> Iterator[list[Pending]]:
        return paced(control, self.spool, self.spool.count, most)

    def take(
        self,
        action: str,
        batch: list[Pending],
        new_owner: str = "",
        target: bytes | None = None,
        receipt: Receipt | None = None,
        fields: tuple[tuple[bytes, bytes], ...] = (),
    ) -> Outcomes:
        receipts, heading = receipt or (None, "")
        keys = [key for key in (self.stream.key, target, receipts) if key is not None]
        command: tuple[Any, ...] = (
            *("EVAL", scripts.TAKE_ENTRIES, len(keys), *keys, action, scripts.optional(self.group)),
            next(iter(self._owners)) if len(self._owners) == 1 else "",
            *(to_bytes(new_owner), 0 if target is None else 2, len(keys) if receipts else 0),
            *(heading, self._stale_after * 1000),
            *(2 * len(fields), *chain(*fields), *chain.from_iterable(batch)),
        )
        keyspace = self.stream.keyspace
        return Outcomes(*(keyspace.write if batch else keyspace.read)(*command))

    def kept_and_taken(
        self,
        control: Control,
        keeper: Keeper,
        batch: list[Pending],
        target: bytes | None,
        rewritten: Message | None,
    ) -> Outcomes:
        found = {message.id: message for message in self.messages(batch)}
        messages = [found.get(entry[0].decode()) or Message(gone=True) for entry in batch]
        action, fields = ("add", rewritten.fields) if rewritten else ("remove", ())
        return keeper.keep_and_remove(
            control,
            self.stream.key,
            messages,
            lambda receipt: self.take(action, batch, "", target, receipt, fields),
        )

    def _measure(self, page: list[Pending]) -> None:
        sizes = [each.size for each in self.messages(page[:: len(page) // _SIZED_A_PAGE + 1])] or [
            0
        ]
        self.size_bytes += sum(sizes) * len(page) // len(sizes)
        self.largest_bytes = max(self.largest_bytes, *sizes)

    def _without_bodies(self, page: list[Pending]) -> Batch:
        """A plan counts and keeps ids, and reads only the bodies that it must."""
        return Batch(page, lambda i: self.messages([page[i]])[0], lambda i: page[i][0].decode())

    def _pages(self, spare: bytes | None) -> Iterator[list[Pending]]:
        selection, stream = self._selection, self.stream
        if selection.state == "waiting":
            yield from self._ungrouped()
            return
        self.group, _ = stream.group(selection.group)
        if selection.consumer is not None:
            require_consumer(stream, self.group, selection.consumer)
        # A group that was moved back holds entries beyond its position, so ask for the last one.
        end = stream.keyspace.read("XPENDING", stream.key, to_bytes(self.group))[2] or b"0-0"
        for page in stream.pending(self.group, selection.consumer, selection.ids, end=end):
            idle = [entry for entry in page if entry[2] >= selection.min_idle_ms]
            self._passed_over += len(page) - len(idle)
            page = [entry for entry in idle if entry[1] != spare]
            if selection.matcher:
                chunks = stream.with_bodies(page, self.group)
                ids = set(_matching_ids(chunks, selection.matcher))
                page = [entry for entry in page if entry[0] in ids]
            yield page

    def _ungrouped(self) -> Iterator[list[Pending]]:
        selection, stream = self._selection, self.stream
        if stream.groups():
            raise Refused(
                "has-groups",
                f"Removing entries from {stream.name} would take them from every group. "
                "Choose a group's pending entries, or move the group past them.",
            )
        if selection.ids is None:
            last = as_dict(stream.keyspace.read("XINFO", "STREAM", stream.key))[
                b"last-generated-id"
            ]
            chunks = stream.entries(b"-", last)
        else:
            chunks = stream.by_id(selection.ids)
        for chunk in chunks:
            yield [[each, b"", 0, 0] for each in _matching_ids([chunk], selection.matcher)]

    def _explain(self, youngest: float, stale_after: float) -> None:
        selection = self._selection
        if self._passed_over:
            self.notes.append(
                f"Left out: {counted(self._passed_over, 'entry', 'entries')} idle for less than "
                f"{duration(selection.min_idle_ms / 1000)}."
            )
        if any(message.gone for message in self.sample):
            self.notes.append(
                "Some were trimmed or deleted. They will be cleared and counted as lost."
            )
        if self.group and youngest < stale_after:
            owners = listed(list(map(to_text, self._owners)))
            ago = duration(youngest)
            text = (
                f"{owners} may still be working on them: one was delivered {ago} ago. Those in "
                "use are taken even if they are delivered again meanwhile."
            )
            self.risks.append(Risk("active-consumer", text))


def _matching_ids(batches: Iterable[Batch], matcher: Matcher | None) -> Iterator[bytes]:
    for batch in batches:
        batch.matcher = matcher
        yield from (batch.items[index][0] for index in batch.matching())


def require_consumer(stream: StreamReader, group: str, consumer: str) -> None:
    if consumer not in (known := stream.consumers(group)):
        raise Refused(
            "no-such-consumer",
            f"{group} has no consumer called {consumer}; it has {listed(list(known)) or 'none'}.",
        )
