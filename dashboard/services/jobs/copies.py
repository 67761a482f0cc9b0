"""One job's share of the trash."""

from collections.abc import Iterator, Sequence

from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.storage import StorageFailed
from dashboard.model.trash import Aside, Kept, KeptState, aside_id
from dashboard.store.trash import Trash

KEPT_OVERHEAD = 100  # about how many bytes the trash adds to a message


class Copies:
    """The half of an operation's `Control` that concerns the trash."""

    def __init__(self, trash: Trash, trash_id: str, limit_bytes: float, optional: bool) -> None:
        """`optional`: the risk was accepted that there is no room for copies of what is sent."""
        self.trash_id = trash_id
        self._trash, self._limit_bytes, self._optional = trash, limit_bytes, optional
        self._unproven: list[int] = []
        self._last_taken = 0
        self._cannot_take: Refused | None = None

    def keep(self, messages: Sequence[Message], *, briefly: bool = False) -> list[int]:
        return self._keep(self.trash_id, messages, briefly=briefly)

    def keep_spares(self, messages: Sequence[Message]) -> list[int]:
        return self._keep(self.trash_id, messages, KeptState.DUPLICATE)

    def keep_aside(self, part: Aside, record: bytes) -> int:
        """A definition is small, and is kept even if the trash is full."""
        own_id, messages = aside_id(self.trash_id, part), [Message(record=record)]
        return self._keep(own_id, messages, briefly=part == "definition")[0]

    def kept_aside(self, part: Aside) -> Iterator[Kept]:
        after = 0
        while found := self._trash.read(aside_id(self.trash_id, part), after, 1):
            yield found[0]
            after = found[0].key

    def _keep(
        self,
        own_id: str,
        messages: Sequence[Message],
        state: KeptState = KeptState.UNSURE,
        *,
        briefly: bool = False,
    ) -> list[int]:
        size_bytes = sum(each.size + len(each.wire) + len(each.record) for each in messages)
        if not (briefly or self._has_room(size_bytes)):
            raise Refused("trash-full", "The trash is full, so the rest were left where they are.")
        try:
            return self._trash.keep(own_id, messages, state)
        except StorageFailed as failure:
            detail = f"{failure.cause}, so no more could be copied to the trash or removed."
            raise Refused("trash-failed", detail) from None

    def wants_copies(self, size_bytes: int) -> bool:
        return not self._optional or self._has_room(size_bytes)

    def mark_kept(self, keys: Sequence[int], state: KeptState) -> None:
        self._trash.mark(keys, state)

    def forget_kept(self, keys: Sequence[int]) -> None:
        self._trash.forget(keys)

    def keep_until_proven(self, keys: Sequence[int]) -> None:
        self._trash.mark(keys, KeptState.DUPLICATE)
        self._unproven += keys

    def forget_proven(self) -> None:
        """Call only when all that was sent is finished, as evidence may not say which ones are."""
        self._trash.forget(self._unproven)
        self._unproven = []

    def take_kept(self, most: int) -> list[Kept]:
        try:
            kept = self._trash.take(self.trash_id, self._last_taken, most)
        except StorageFailed as failure:
            detail = f"{failure.cause}, so the rest were left in the trash."
            self._cannot_take = Refused("trash-failed", detail)
            raise self._cannot_take from None
        self._last_taken = kept[-1].key if kept else self._last_taken
        return kept

    def _has_room(self, size_bytes: int) -> bool:
        return self._trash.used_bytes + size_bytes <= self._limit_bytes
