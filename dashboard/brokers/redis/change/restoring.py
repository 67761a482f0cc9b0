"""Taking copies from the trash until each is back, once, whatever they are copies of."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Literal

import msgspec

from dashboard.actions.restore import RestoreOrder
from dashboard.brokers.base import Control, Step
from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.change.failover_guard import FailoverGuard
from dashboard.brokers.redis.change.key_runs import KeyRuns
from dashboard.brokers.redis.change.receipts import Receipts
from dashboard.brokers.redis.change.selected import batch_size
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import Command
from dashboard.brokers.redis.read.lists import ListReader
from dashboard.brokers.redis.scripts.results import Outcome, Receipt, Result
from dashboard.brokers.selection import Spool
from dashboard.model.names import to_bytes
from dashboard.model.trash import Kept, KeptState

_BACK = "An earlier restore has put it back."
_NEVER_LEFT = "Its removal was never made, or was undone."
_IN_LIST = "It is in the list, as its removal was undone."


class Destination:
    """One key that is restored to, and what shows which messages it has already."""

    def __init__(self, keyspace: Keyspace, key: bytes, trash_id: str, count_elements: bool) -> None:
        self.key = key
        self.receipts = receipts = Receipts(keyspace, key, trash_id)
        receipts.read()
        receipts.open("restoring")
        self.elements: Counter[int] | None = None  # by hash, where receipts cannot tell
        # Without the right to write receipts, their absence is no sign that anything was undone.
        if count_elements and receipts.is_open and not receipts.lists_every_removal:
            batches = ListReader(keyspace, key).batches()
            self.elements = Counter(hash(each) for batch in batches for each in batch.items)

    def why_skip(self, kept: Kept) -> str | None:
        receipts = self.receipts
        if kept.state is KeptState.REMOVED:
            return None
        # Earlier versions left the ids of the messages that Redis has.
        if kept.key in receipts.restored or kept.message.id.encode() in receipts.notes:
            self._match_element(kept)
            return _BACK if kept.key in receipts.restored else _NEVER_LEFT
        if kept.key in receipts.removed:
            return None
        if receipts.lists_every_removal or kept.message.gone:
            return _NEVER_LEFT
        return _IN_LIST if kept.state is KeptState.DUPLICATE and self._match_element(kept) else None

    def entry_arguments(self, kept: Kept) -> Command:
        message, receipts = kept.message, self.receipts
        values = [part for pair in message.fields for part in pair] or [message.body]
        group, owner = scripts.optional(message.group), to_bytes(message.consumer or "")
        is_undone = receipts.was_job_undone and kept.key not in receipts.removed
        removal: Literal["made", "undone", "unsure"]
        removal = "made" if kept.state is KeptState.REMOVED else "undone" if is_undone else "unsure"
        return message.id, removal, group, owner, message.deliveries or 0, len(values), *values

    def _match_element(self, kept: Kept) -> bool:
        """Whether the list has an equal element that no other copy has been matched with."""
        if not self.elements or not self.elements[body := hash(kept.message.body)]:
            return False
        self.elements[body] -= 1
        return True


class Restoring:
    """Copies stay until the job's end, since a restart before then can undo all that it wrote."""

    def __init__(self, order: RestoreOrder, guard: FailoverGuard, *, is_list: bool = False) -> None:
        self._count, self._guard, self._is_list = order.trashed.count, guard, is_list
        self._most = batch_size(order.trashed.size_bytes // order.trashed.count)
        self._destinations: dict[bytes, Destination] = {}
        self._put_back, self._skipped = KeyRuns(), KeyRuns()
        self._only_copies: set[int] = set()  # marked unsure on being taken, though not yet sent
        self._forgotten = 0  # how many that were put back have left the trash
        self._is_unanswered = self._is_complete = False

    def run(self, control: Control, *, last_first: bool = False) -> Iterator[Step]:
        self._guard.at_end.append(partial(self._settle, control))
        left = self._count
        take = self._from_last(control) if last_first else partial(self._take, control)
        while left > 0 and (room := control.allowance(self._most)):
            if not (batch := take(room)):
                yield Step(skipped={"It has left the trash since the preview.": left})
                break
            left -= len(batch)
            for key, part in groupby(batch, self._key_for):
                yield from self._restore(control, key, list(part))
        self._is_complete = left <= 0 or bool(room)

    def _key_for(self, kept: Kept) -> bytes:
        raise NotImplementedError

    def _command(self, to: Destination, batch: list[Kept], receipt: Receipt | None) -> Command:
        """A script that restores at least the first of them, and returns a `Result`."""
        raise NotImplementedError

    def _take(self, control: Control, most: int) -> list[Kept]:
        batch = control.take_kept(most)
        self._only_copies.update(kept.key for kept in batch if kept.state is KeptState.REMOVED)
        return batch

    def _from_last(self, control: Control) -> Callable[[int], list[Kept]]:
        spool = Spool()
        while batch := self._take(control, self._most):
            spool.extend(batch)
        backwards = reversed(spool)
        return lambda most: msgspec.convert(list(islice(backwards, most)), list[Kept])

    def _restore(self, control: Control, key: bytes, batch: list[Kept]) -> Iterator[Step]:
        if not (to := self._destinations.get(key)):
            is_in_doubt = self._is_list and any(k.state is KeptState.DUPLICATE for k in batch)
            to = Destination(self._guard.keyspace, key, control.trash_id, is_in_doubt)
            self._destinations[key] = to
        reasons = {kept.key: why for kept in batch if (why := to.why_skip(kept))}
        self._skipped.extend(reasons)
        yield Step(skipped=Counter(reasons.values()))
        batch = [kept for kept in batch if kept.key not in reasons]
        while batch:
            result = self._send(to, batch)
            yield from result.steps()
            batch = batch[len(result.outcomes) :]
        if not to.receipts.is_open:  # without receipts, a crash must find few copies in doubt
            self._guard.check()
            self._forget_survived(control)

    def _send(self, to: Destination, batch: list[Kept]) -> Result:
        keys = [kept.key for kept in batch]
        command = self._command(to, batch, to.receipts.receipt("in", keys))
        only_copies = self._only_copies.intersection(keys)
        self._only_copies -= only_copies
        self._is_unanswered = True
        result = Result(*self._guard.keyspace.write(*command))
        self._is_unanswered = False
        put_back = result.done(keys)
        skipped = result.having(keys, Outcome.STILL_IN_STREAM, Outcome.STILL_THERE)
        self._put_back.extend(put_back)
        self._skipped.extend(skipped)
        self._only_copies |= only_copies.difference(put_back, skipped)
        return result

    def _forget_survived(self, control: Control) -> None:
        survived = max(self._forgotten, self._guard.survived)
        for keys in self._put_back.drain(survived - self._forgotten):
            control.forget_kept(keys)
        self._forgotten = survived

    def _settle(self, control: Control, has_survived: bool) -> None:
        control.mark_kept(list(self._only_copies), KeptState.REMOVED)
        is_over = has_survived and self._is_complete
        # A later restore would match the same elements again, and needs the same copies for them.
        if not is_over and any(to.elements is not None for to in self._destinations.values()):
            return
        self._forget_survived(control)
        if has_survived:
            for keys in self._skipped.drain():
                control.forget_kept(keys)
            for receipts in (to.receipts for to in self._destinations.values()):
                if is_over or not (receipts.notes or self._is_unanswered):
                    receipts.delete()
