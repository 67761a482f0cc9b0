"""The list elements that a plan selects."""

import uuid
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

from dashboard.actions.base import Action
from dashboard.actions.message_action import SelectionOrder
from dashboard.brokers.base import Control, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.selected import Handler, Selected, batch_size
from dashboard.brokers.redis.change.targets import Target
from dashboard.brokers.redis.read.lists import Element, ListReader
from dashboard.brokers.redis.scripts.results import Outcome, Result
from dashboard.brokers.selection import Spool, paced
from dashboard.model.details import Side
from dashboard.model.element_ids import format_element_id
from dashboard.model.message import Message
from dashboard.model.names import to_bytes

# How far past its place to look for an element: at first, and when it has just been seen there.
_NEAR, _FAR = 200, 10_000
_IN_USE = "A consumer that reads first and removes later may be working on an element that waits."


class Elements(Selected[Element]):
    """A script may deal with only the first few of a batch. The rest are then sent again."""

    queue_scripts = scripts.ELEMENTS

    def __init__(
        self,
        order: SelectionOrder[Action],
        context: Context,
        push: Side | None,
        guess: Side | None = None,
    ) -> None:
        source, address = order.source, order.address
        # A job records the direction that was polled. Any other must show in the elements' ids.
        is_guess = push is None or push != source.push
        key, owner = to_bytes(address.name), context.require_changeable(address)
        lists = owner.lists if owner else ()
        self.reader = ListReader(context.keyspace, key, lists, push or guess, is_guess=is_guess)
        self.keys, self.origin = self.reader.lists, source.name
        self._overlap, self._removed_by_others = context.overlap, context.overlap.follow(source.id)
        self._marker = f"queuedeck:taken:{uuid.uuid4().hex}"
        self._is_second_pass = False
        pages = (batch.elements(batch.matching()) for batch in self.reader.scan(order.selection))
        super().__init__(pages, order.selection.limit, context)
        if not (source.framework or source.role == "dead-letter"):
            self.notes.append(_IN_USE)

    def messages(self, batch: list[Element]) -> list[Message]:
        head, again = self.reader.guessed_head, self._is_second_pass
        return [
            Message(id=format_element_id(e.fingerprint, e.part, e.place, head, again), body=e.body)
            for e in batch
        ]

    def _run(self, handle: Handler[Element], control: Control) -> Iterator[Step]:
        missing = yield from self._work_through(self.spool, handle, control)
        # Searching far for each missing element would take quadratic time, so one pass finds all.
        if missing and control.allowance(1):
            found = Spool()
            for page in self.reader.search(missing):
                found.extend(page)
            self._is_second_pass, self._shift = True, 0
            missing += yield from self._work_through(found, handle, control)
            yield Step(skipped={"It has left the list since the preview.": missing.total()})

    def _work_through(
        self, spool: Spool, handle: Handler[Element], control: Control
    ) -> Generator[Step, None, Counter[str]]:
        """Returns the fingerprints of those that were not near their places."""
        missing: Counter[str] = Counter()
        is_gone, fingerprint = self._removed_by_others.accounts_for, attrgetter("fingerprint")
        for batch in paced(control, spool, spool.count, batch_size(self._largest_bytes)):
            fresh = [each for each in starmap(Element, batch) if not is_gone(each.fingerprint)]
            if gone := len(batch) - len(fresh):
                yield Step(skipped={"Another job has moved or discarded it.": gone})
            for part, group in groupby(fresh, attrgetter("part")):
                if part != self.part:
                    self.part, self._shift = part, 0
                left, most = list(group), len(fresh)
                while left:
                    result = handle(control, left[:most])
                    self._overlap.note_removed(
                        self._removed_by_others, map(fingerprint, result.done(left))
                    )
                    missing.update(map(fingerprint, result.having(left, Outcome.NOT_NEAR)))
                    yield from result.steps()
                    left, most = left[len(result.outcomes) :], 2 * len(result.outcomes)
        return missing

    def remove_found(self, batch: list[Element]) -> Result:
        outcomes = b""
        while left := batch[len(outcomes) :]:
            result = self._call(self.queue_scripts.remove, left, self._arguments(left, far=True))
            outcomes += result.checked().outcomes
        return Result(outcomes)

    def _arguments(
        self,
        batch: list[Element],
        to: Target | None = None,
        edited: Sequence[Message] = (),
        far: bool = False,
    ) -> list[Any]:
        margin = _FAR if far or self._is_second_pass else _NEAR
        arguments: list[Any] = [self.reader.head, margin, self._marker]
        if to:
            arguments.append(to.command)
        for index, element in enumerate(batch):
            arguments += element.place + self._shift, element.body
            if to:
                arguments.append(b"=" + edited[index].body if edited else b"")
        return arguments

    def _measure(self, page: list[Element]) -> list[int]:
        return [len(each.body) for each in page]
