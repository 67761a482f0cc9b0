"""The list elements that a plan selects."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby, starmap
from operator import attrgetter, not_
from typing import Any

from dashboard.actions.base import Action
from dashboard.actions.message_action import SelectionOrder
from dashboard.brokers.base import Control, Step
from dashboard.brokers.overlap import Fingerprints
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.context import Context
from dashboard.brokers.redis.change.selected import Handler, Selected
from dashboard.brokers.redis.change.targets import Target
from dashboard.brokers.redis.read.lists import Element, ListReader
from dashboard.brokers.redis.scripts.results import Outcome, Receipt, Result
from dashboard.brokers.selection import Spool, paced
from dashboard.model.details import Side
from dashboard.model.element_ids import format_element_id
from dashboard.model.message import Message
from dashboard.model.names import to_bytes
from dashboard.model.wording import counted

# How far past its place to look for an element: at first, and when it has just been seen there.
_NEAR, _FAR = 200, 10_000
_BATCH = 500
DEEP = 160_000  # as in elements.lua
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
        self._length, self._deep = source.figures.length or 0, 0
        self._marker = f"queuedeck:taken:{uuid.uuid4().hex}"
        self._is_second_pass = False
        pages = (batch.elements(batch.matching()) for batch in self.reader.scan(order.selection))
        super().__init__(pages, order.selection.limit, context)
        if not (source.framework or source.role == "dead-letter"):
            self.notes.append(_IN_USE)
        if self._deep:
            self.notes.append(
                f"To reach {counted(self._deep, 'message')} this deep in the list, Redis has to "
                "walk from one end, which holds up its other clients. So they are removed one at "
                "a time, or with their close neighbours."
            )

    def messages(self, batch: list[Element]) -> list[Message]:
        head, again = self.reader.guessed_head, self._is_second_pass
        return [
            Message(id=format_element_id(e.fingerprint, e.part, e.place, head, again), body=e.body)
            for e in batch
        ]

    def _run(self, handle: Handler[Element], control: Control) -> Iterator[Step]:
        gone, missing = Fingerprints(), Fingerprints()
        for fingerprints in self._removed_by_others.new_pages():
            gone.add(fingerprints)
        yield from self._work_through(self.spool, handle, control, gone, missing)
        # Searching far for each missing element would take quadratic time, so one pass finds all.
        if missing.total and control.allowance(1):
            found = Spool()
            for page in self.reader.search(missing):
                found.extend(page)
            self._is_second_pass, self._shift = True, 0
            yield from self._work_through(found, handle, control, gone, missing)
            yield Step(skipped={"It has left the list since the preview.": missing.total})

    def _work_through(
        self,
        spool: Spool,
        handle: Handler[Element],
        control: Control,
        gone: Fingerprints,
        missing: Fingerprints,
    ) -> Iterator[Step]:
        """Passes over those that are `gone`, and adds to `missing` those not near their places."""
        fingerprint = attrgetter("fingerprint")
        elements = starmap(Element, spool)
        for batch in paced(control, elements, spool.count, _BATCH, lambda each: len(each.body)):
            is_gone = gone.take(list(map(fingerprint, batch)))
            fresh = list(compress(batch, map(not_, is_gone)))
            if skipped := len(batch) - len(fresh):
                yield Step(skipped={"Another job has moved or discarded it.": skipped})
            for part, group in groupby(fresh, attrgetter("part")):
                if part != self.part:
                    self.part, self._shift = part, 0
                left, most = list(group), len(fresh)
                while left:
                    result = handle(control, left[:most])
                    removed = map(fingerprint, result.done(left))
                    self._overlap.note_removed(self._removed_by_others, removed)
                    yield from result.steps()
                    missing.add(map(fingerprint, result.having(left, Outcome.NOT_NEAR)))
                    left, most = left[len(result.outcomes) :], 2 * len(result.outcomes)

    def remove_found(self, batch: list[Element]) -> Result:
        outcomes = b""
        while left := batch[len(outcomes) :]:
            result = self._call(self.queue_scripts.remove, left, self._arguments(left, far=True))
            outcomes += result.checked().outcomes
        return Result(outcomes)

    def _call(
        self,
        script: bytes,
        batch: list[Element],
        arguments: Iterable[Any],
        receipt: Receipt | None = None,
        *targets: bytes,
    ) -> Result:
        """A script that takes any elements removes them all with one LREM."""
        with self._keyspace.deployment.own_lrems.script() as note_lrems:
            result = super()._call(script, batch, arguments, receipt, *targets)
            note_lrems(script is not self.queue_scripts.find and Outcome.DONE in result.outcomes)
        return result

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
        # Those selected before it will have gone by then, and no longer lie in the way.
        for before, each in enumerate(page, self.spool.count) if page[-1].place > DEEP else ():
            self._deep += each.place - before > DEEP and self._length - each.place > DEEP
        return [len(each.body) for each in page]
