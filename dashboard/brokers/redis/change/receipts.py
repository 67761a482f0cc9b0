"""A record in Redis of which copies in the trash have left their queue, or gone back to it.

The trash and Redis cannot commit together. So the script that moves a batch also adds a receipt to
a set beside the queue, and whatever undoes the move undoes the receipt too. The set goes when the
job's writes have survived. Its members are:

    removing, restoring     a job has begun
    undone                  the server went back to before the job that was removing
    out 7-9:dmd             of the copies 7, 8 and 9, the first and last have left the queue
    in 7-7,9-9:dd           these two are back
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Literal

from redis.exceptions import NoPermissionError

from dashboard.brokers.redis import scripts
from dashboard.brokers.redis.deployment import Keyspace
from dashboard.brokers.redis.node import checked
from dashboard.model.errors import Unavailable


class Receipts:
    def __init__(self, keyspace: Keyspace, queue_key: bytes, trash_id: str) -> None:
        tag = queue_key.partition(b"{")[2].partition(b"}")[0] or queue_key
        self._key = b"queuedeck:receipts:{%s}:%s" % (tag, trash_id.encode())
        self._keyspace = keyspace
        self._is_beside = keyspace.in_one_slot(queue_key, self._key)
        self.key: bytes | None = None  # once it has been opened, if this user may write it
        self.removed: set[int] = set()
        self.restored: set[int] = set()
        self.notes: set[bytes] = set()  # the other members

    def open(self, note: Literal["removing", "restoring", "undone"]) -> None:
        if self._is_beside:
            (reply,) = self._keyspace.ask([("EVAL", scripts.OPEN_RECEIPTS, 1, self._key, note)])
            if not isinstance(reply, NoPermissionError) and checked(reply):
                self.key = self._key

    def read(self) -> None:
        cursor = None
        while self._is_beside and cursor != b"0":
            (reply,) = self._keyspace.ask([("SSCAN", self._key, cursor or 0, "COUNT", 500)])
            if isinstance(reply, NoPermissionError):
                return
            cursor, members = checked(reply)
            for member in members:
                self._note(member)

    @property
    def lists_every_removal(self) -> bool:
        """False if this server's data is from before the job, which then tells nothing of it."""
        return b"removing" in self.notes

    def delete(self) -> None:
        if self.key:
            with suppress(Unavailable):  # it expires by itself
                self._keyspace.ask([("EXPIRE", self.key, 0)])

    def _note(self, member: bytes) -> None:
        way, _, receipt = member.partition(b" ")
        if not receipt:
            return self.notes.add(member)
        spans, _, letters = receipt.partition(b":")
        ends = (map(int, span.split(b"-")) for span in spans.split(b","))
        keys = chain.from_iterable(range(first, last + 1) for first, last in ends)
        moved = (key for key, letter in zip(keys, letters, strict=False) if letter == ord("d"))
        return (self.removed if way == b"out" else self.restored).update(moved)


def heading(way: Literal["out", "in"], keys: Sequence[int]) -> str:
    """A receipt, but for the letters that its script adds."""
    runs = ([key for _, key in run] for _, run in groupby(enumerate(keys), lambda p: p[1] - p[0]))
    return f"{way} {','.join(f'{run[0]}-{run[-1]}' for run in runs)}:"
