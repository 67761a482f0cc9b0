"""Copying messages to the trash as they leave Redis."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from dashboard.brokers.base import Control
from dashboard.brokers.redis.change.outcomes import Outcomes
from dashboard.brokers.redis.change.receipts import Receipts, heading
from dashboard.brokers.redis.change.survival import Survival
from dashboard.model.errors import Problem
from dashboard.model.message import Message
from dashboard.model.trash import KeptState

Receipt = tuple[bytes, str]  # the key of the set, and the start of the member to add


class Keeper:
    """Until its removal has survived, a copy is marked as one that its queue may hold too."""

    def __init__(self, survival: Survival) -> None:
        self._survival = survival
        self._receipts: dict[bytes, Receipts] = {}
        self._removed: list[int] = []
        self._unanswered: list[int] = []

    def keep_and_remove(
        self,
        control: Control,
        key: bytes,
        messages: Sequence[Message],
        remove: Callable[[Receipt | None], Outcomes],
    ) -> Outcomes:
        receipts = self._receipts.get(key) or self._open(control, key)
        self._unanswered = keys = control.keep(messages)
        control.mark_kept(keys, KeptState.DUPLICATE)
        outcomes = remove((receipts.key, heading("out", keys)) if receipts.key else None)
        self._unanswered = []
        self._removed += [each for index, each in enumerate(keys) if outcomes.is_done(index)]
        control.forget_kept([each for n, each in enumerate(keys) if not outcomes.is_done(n)])
        return outcomes

    def _open(self, control: Control, key: bytes) -> Receipts:
        if not self._receipts:
            self._survival.at_end.append(partial(self._settle, control))
        self._receipts[key] = receipts = Receipts(self._survival.keyspace, key, control.trash_id)
        receipts.open("removing")
        return receipts

    def _settle(self, control: Control, has_survived: bool) -> None:
        if has_survived:
            control.mark_kept(self._removed, KeptState.REMOVED)
            control.mark_kept(self._unanswered, KeptState.UNSURE)
            for receipts in () if self._unanswered else self._receipts.values():
                receipts.delete()
            return
        # Later on, missing receipts might as well have been evicted.
        with suppress(Problem):
            for receipts in (each for each in self._receipts.values() if each.key):
                receipts.read()
                if not receipts.lists_every_removal:
                    receipts.open("undone")
