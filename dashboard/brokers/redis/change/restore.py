"""Putting back what a job left in the trash: each message once, and none left out."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice

import msgspec

from dashboard.actions.restore import RestoreOrder
from dashboard.brokers.base import Control, Operation, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.outcomes import Outcomes, batch_size
from dashboard.brokers.redis.change.receipts import Receipts, heading
from dashboard.brokers.redis.change.survival import Survival
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.selection import Spool
from dashboard.model.message import Message
from dashboard.model.names import to_bytes
from dashboard.model.trash import Kept, KeptState
from dashboard.model.wording import counted

_BACK = "An earlier restore has put it back."
_NEVER_LEFT = "Its removal was never made, or was undone."
_IN_LIST = "It is in the list, as its removal was undone."


class _Queue:
    """One key that is restored to, and what shows which messages it has already."""

    def __init__(self, survival: Survival, key: bytes, trash_id: str) -> None:
        self.key = key
        self.receipts = Receipts(survival.keyspace, key, trash_id)
        self.receipts.read()
        self.receipts.open("restoring")
        self.elements: Counter[int] | None = None  # by hash, where receipts cannot tell
        self._keyspace = survival.keyspace

    def count_elements(self) -> None:
        chunks = ListReader(self._keyspace, (self.key,), None, None).elements()
        self.elements = Counter(hash(element) for chunk in chunks for element in chunk.items)

    def why_skip(self, kept: Kept) -> str | None:
        receipts = self.receipts
        if kept.state is KeptState.REMOVED:
            return None
        # Earlier versions left the ids of the messages that Redis has.
        if kept.key in receipts.restored or kept.message.id.encode() in receipts.notes:
            self._accounts_for(kept)
            return _BACK if kept.key in receipts.restored else _NEVER_LEFT
        if kept.key in receipts.removed:
            return None
        if receipts.lists_every_removal or kept.message.gone:
            return _NEVER_LEFT
        return _IN_LIST if kept.state is KeptState.DUPLICATE and self._accounts_for(kept) else None

    def _accounts_for(self, kept: Kept) -> bool:
        """Whether the list has an equal element that no other copy has been matched with."""
        if not self.elements or not self.elements[body := hash(kept.message.body)]:
            return False
        self.elements[body] -= 1
        return True


class _Restore:
    """Copies stay until the job's end, since a restart before then can undo all that it wrote."""

    def __init__(
        self, order: RestoreOrder, survival: Survival, add: str, key_of: Callable[[Message], bytes]
    ) -> None:
        self._order, self._survival, self._add, self._key_of = order, survival, add, key_of
        self._most = batch_size(order.trashed.size_bytes // order.trashed.count)
        self._queues: dict[bytes, _Queue] = {}
        self._put_back: list[int] = []
        self._skipped: list[int] = []
        self._alone: set[int] = set()  # taken as the only copy, and not sent
        self._forgotten = 0  # of `_put_back`
        self._is_unanswered = self._is_complete = False

    def run(self, control: Control, *, last_first: bool) -> Iterator[Step]:
        self._survival.at_end.append(partial(self._settle, control))
        left = self._order.trashed.count
        take = self._from_last(control) if last_first else partial(self._take, control)
        while left > 0 and (room := control.allowance(self._most)):
            if not (batch := take(room)):
                yield Step(skipped={"It has left the trash since the preview.": left})
                break
            left -= len(batch)
            for key, part in groupby(batch, lambda kept: self._key_of(kept.message)):
                yield from self._restore(control, key, list(part))
        self._is_complete = left <= 0 or bool(room)

    def _take(self, control: Control, most: int) -> list[Kept]:
        batch = control.take_kept(most)
        self._alone.update(kept.key for kept in batch if kept.state is KeptState.REMOVED)
        return batch

    def _from_last(self, control: Control) -> Callable[[int], list[Kept]]:
        spool = Spool()
        while batch := self._take(control, self._most):
            spool.extend(batch)
        backwards = reversed(spool)
        return lambda most: msgspec.convert(list(islice(backwards, most)), list[Kept])

    def _restore(self, control: Control, key: bytes, batch: list[Kept]) -> Iterator[Step]:
        queue = self._queues.get(key) or self._open(control, key, batch)
        reasons = {kept.key: why for kept in batch if (why := queue.why_skip(kept))}
        self._skipped += reasons
        yield Step(skipped=Counter(reasons.values()))
        if batch := [kept for kept in batch if kept.key not in reasons]:
            yield from self._send(queue, batch).steps()
        if not queue.receipts.key:  # so that a crash leaves few in doubt
            self._survival.check()
            self._forget_survived(control)

    def _open(self, control: Control, key: bytes, batch: list[Kept]) -> _Queue:
        self._queues[key] = queue = _Queue(self._survival, key, control.trash_id)
        is_in_doubt = any(kept.state is KeptState.DUPLICATE for kept in batch)
        # Without the right to write receipts, their absence is no sign that anything was undone.
        is_undone = queue.receipts.key and not queue.receipts.lists_every_removal
        if is_in_doubt and is_undone and self._order.address.kind == "list":
            queue.count_elements()
        return queue

    def _send(self, queue: _Queue, batch: list[Kept]) -> Outcomes:
        keys = [kept.key for kept in batch]
        names = list(filter(None, [queue.receipts.key]))
        script: Command = ("EVAL", scripts.PUT_BACK, 1 + len(names), queue.key, *names)
        arguments = [argument for kept in batch for argument in _arguments(kept, queue.receipts)]
        alone = self._alone.intersection(keys)
        self._alone -= alone
        self._is_unanswered = True
        write = self._survival.keyspace.write
        outcomes = Outcomes(*write(*script, self._add, heading("in", keys), *arguments))
        self._is_unanswered = False
        for key, letter in zip(keys, outcomes.letters.decode().ljust(len(keys), "f"), strict=True):
            if letter != "f":
                (self._put_back if letter == "d" else self._skipped).append(key)
            elif key in alone:
                self._alone.add(key)
        return outcomes

    def _forget_survived(self, control: Control) -> None:
        survived = max(self._forgotten, self._survival.survived)
        control.forget_kept(self._put_back[self._forgotten : survived])
        self._forgotten = survived

    def _settle(self, control: Control, has_survived: bool) -> None:
        control.mark_kept(list(self._alone), KeptState.REMOVED)
        is_over = has_survived and self._is_complete
        # A later restore would match the same elements again, and needs the same copies for them.
        if not is_over and any(queue.elements is not None for queue in self._queues.values()):
            return
        self._forget_survived(control)
        if has_survived:
            control.forget_kept(self._skipped)
            for receipts in (queue.receipts for queue in self._queues.values()):
                if is_over or not (receipts.notes or self._is_unanswered):
                    receipts.delete()


def prepare_restore(
    order: RestoreOrder,
    survival: Survival,
    add: str,
    key_of: Callable[[Message], bytes],
    *,
    last_first: bool = False,
) -> Operation:
    pending = any(message.group is not None for message in order.trashed.sample)
    note = (
        "They become pending again, with the consumer that held them. "
        "One that has since left the stream is added anew, and every group receives it."
    )
    return Operation(
        count=order.trashed.count,
        summary=f"Restore {counted(order.trashed.count, 'message')} to {order.address.name}",
        run=partial(_Restore(order, survival, add, key_of).run, last_first=last_first),
        sample=order.trashed.sample,
        notes=[note if pending else "They are added in the order that they had."],
        targets=[order.address],
    )


def _arguments(kept: Kept, receipts: Receipts) -> tuple[bytes | str | int, ...]:
    message = kept.message
    values = [part for pair in message.fields for part in pair] or [message.body]
    group, owner = scripts.optional(message.group), to_bytes(message.consumer or "")
    is_undone = b"undone" in receipts.notes and kept.key not in receipts.removed
    removal = "made" if kept.state is KeptState.REMOVED else "undone" if is_undone else "unsure"
    return message.id, removal, group, owner, message.deliveries or 0, len(values), *values
