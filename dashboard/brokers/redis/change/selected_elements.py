"""The list elements that a plan selects, and the script that takes them."""

import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from itertools import groupby
from typing import Any

from dashboard.brokers.base import SAMPLE_SIZE, Control, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.keeping import Keeper, Receipt
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.change.targets import ListTarget
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.scans import Scans
from dashboard.brokers.selection import Overlap, Spool, paced
from dashboard.messages.fingerprint import fingerprint
from dashboard.model.message import Message, Selection
from dashboard.model.queue import Queue
from dashboard.model.wording import counted

# How far past its place to look for an element: at first, and when it has just been seen there.
_NEAR, _FAR = 200, 10_000
Handler = Callable[[Control, int, list[Message]], Outcomes]


class Elements:
    """The elements that a selection names, and the script that takes them out."""

    def __init__(
        self,
        source: Queue,
        reader: ListReader,
        selection: Selection,
        overlap: Overlap,
        scans: Scans,
    ):
        self.reader = reader
        self.spool = Spool()
        self.sample: list[Message] = []
        self.size_bytes = self._largest = 0
        self._overlap, self._removed = overlap, overlap.follow(source.id)
        self._tombstone = f"queuedeck:taken:{uuid.uuid4().hex}"
        self._slid = [0] * len(reader.lists)
        self._slack = _NEAR
        with scans.run(reader.scan(selection)) as scan:
            for batch in scan:
                chosen = list(map(batch.message, batch.matching()))
                chosen = chosen[: selection.limit - self.spool.count] if selection.limit else chosen
                self.spool.extend([(each.id, each.body) for each in chosen])
                self.sample += chosen[: SAMPLE_SIZE - len(self.sample)]
                sizes = [len(each.body) for each in chosen]
                self.size_bytes, self._largest = (
                    self.size_bytes + sum(sizes),
                    max([self._largest, *sizes]),
                )
                if self.spool.count == selection.limit:
                    break
        self.phrase = f"{counted(self.spool.count, 'message')} from {source.name}"

    def run(self, control: Control, handle: Handler) -> Iterator[Step]:
        """`handle` is given elements of one list, and may deal with only the first few.

        Searching far for each missing element would take quadratic time, so those are looked for
        together afterwards, in one pass.
        """
        missing = yield from self._work_through(self.spool, control, handle)
        if missing and control.allowance(1):
            found = self._find_again(missing)
            self._slack, self._slid = _FAR, [0] * len(self._slid)
            missing += yield from self._work_through(found, control, handle)
            yield Step(skipped={"It has left the list since the preview.": missing.total()})

    def _work_through(
        self, spool: Spool, control: Control, handle: Handler
    ) -> Generator[Step, None, Counter[str]]:
        missing: Counter[str] = Counter()
        for batch in paced(control, spool, spool.count, batch_size(self._largest)):
            is_gone = self._removed.accounts_for
            fresh = [Message(id=id_, body=body) for id_, body in batch if not is_gone(id_[:20])]
            if len(fresh) < len(batch):
                yield Step(
                    skipped={"Another job has moved or discarded it.": len(batch) - len(fresh)}
                )
            for part, group in groupby(fresh, lambda message: int(message.id[21])):
                left, most = list(group), len(fresh)
                while left:
                    outcomes = handle(control, part, left[:most])
                    letters = list(zip(left, outcomes.letters.decode(), strict=False))
                    self._overlap.tell(self._removed, (m.id[:20] for m, o in letters if o == "d"))
                    missing.update(m.id[:20] for m, outcome in letters if outcome == "m")
                    yield from outcomes.steps()
                    left, most = left[len(letters) :], 2 * len(letters)
        return missing

    def _find_again(self, missing: Counter[str]) -> Spool:
        found = Spool()
        for chunk in self.reader.elements():
            again = []
            for index, element in enumerate(chunk.items):
                if missing[key := fingerprint(element)]:
                    missing[key] -= 1
                    # The leading 0 keeps its id apart from that of an equal one already taken.
                    start, _, place = chunk.message(index).id.rpartition("-")
                    again.append((f"{start}-0{place}", element))
            found.extend(again)
        return found

    def take(
        self,
        part: int,
        batch: list[Message],
        target: ListTarget | None = None,
        receipt: Receipt | None = None,
        bodies: list[bytes] | None = None,
    ) -> Outcomes:
        receipts, heading = receipt or (None, "")
        into = target.key_for(part) if target else None
        keys = [key for key in (into, receipts) if key is not None]
        options: Command = (target.verb if target else "remove", 2 if target else 0)
        options += (len(keys) + 1 if receipts else 0, heading, self._slack)
        outcomes = self._call(part, keys, options, batch, bodies)
        self._slid[part] += outcomes.extra
        return outcomes

    def look_for(self, part: int, batch: list[Message]) -> Outcomes:
        """Which of the first few are still there."""
        outcomes = self._call(part, [], ("check", 0, 0, "", self._slack), batch)
        outcomes.check()
        self._slid[part] += outcomes.extra
        return outcomes

    def remove_copied(self, part: int, batch: list[Message]) -> int:
        """Returns how many had left the list since `look_for`."""
        missed = 0
        while batch:
            outcomes = self._call(part, [], ("remove", 0, 0, "", _FAR), batch)
            outcomes.check()
            self._slid[part] += outcomes.extra
            missed += outcomes.letters.count(b"m")
            batch = batch[len(outcomes.letters) :]
        return missed

    def _call(
        self,
        part: int,
        other_keys: list[bytes],
        options: Command,
        batch: list[Message],
        bodies: list[bytes] | None = None,
    ) -> Outcomes:
        keys = self.reader.lists[part], *other_keys
        command: list[Any] = ["EVAL", scripts.TAKE_ELEMENTS, len(keys), *keys, self.reader.head]
        command += *options, self._tombstone
        for index, message in enumerate(batch):
            place = int(message.id[23:].rstrip("lr")) + self._slid[part]
            command += place, message.body, b"=" + bodies[index] if bodies else b""
        keyspace = self.reader.keyspace
        return Outcomes(*(keyspace.write if batch else keyspace.read)(*command))

    def kept_and_taken(
        self,
        control: Control,
        keeper: Keeper,
        part: int,
        batch: list[Message],
        target: ListTarget | None = None,
        bodies: list[bytes] | None = None,
    ) -> Outcomes:
        return keeper.keep_and_remove(
            control,
            self.reader.lists[part],
            batch,
            lambda receipt: self.take(part, batch, target, receipt, bodies),
        )
