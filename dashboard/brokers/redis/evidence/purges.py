"""Whether tasks can have left their waiting lists by some other way than to a worker."""

from collections import Counter
from typing import NamedTuple

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.evidence.server_counts import ServerCounts
from dashboard.brokers.redis.pipelining import Command, Pipelined

_MAX_ARRIVALS = 10_000  # between two readings; a task behind more than these is not found again


class Removal(NamedTuple):
    was_of_most: bool  # so that those which waited are unlikely to wait still


class _Reading(NamedTuple):
    before: Counter[bytes] | None  # the server's calls, on either side of the rest
    length: int
    newest: bytes | None
    after: Counter[bytes] | None


class Purges:
    """Redis counts commands for the whole server, so they can rule a removal out, or prove one.

    One is proven if the lists fell by more than workers took. Where success leaves no record, it
    is also assumed whenever a command ran that could have made it, unless it is known to be ours.
    """

    def __init__(self, owner: FrameworkQueue) -> None:
        self._owner, self._keyspace = owner, owner.database.keyspace
        self._server = ServerCounts(self._keyspace)
        self._last: _Reading | None = None

    def check(self, added: int = 0) -> Removal | None:
        """Since the last call, after which we `added` this many."""
        last, now = self._last, self._read()
        self._last = now
        if not last or not last.length + added:
            return None
        fall = last.length - now.length
        calls = _rise(last.before, now.after)
        if calls is not None and sum(calls[each] for each in self._owner.taken_by) < fall:
            return Removal(fall > now.length)
        if self._owner.records_success or (added and now.length == last.length + added):
            return None
        if (calls is None or self._owner.count_deletions(calls)) and not self._holds(last.newest):
            return Removal(fall + added > now.length)
        if calls is None:
            return Removal(False) if fall + added > 0 else None
        return Removal(False) if calls[b"lrem"] or calls[b"ltrim"] else None

    def _holds(self, newest: bytes | None) -> bool:
        """A list that still has an earlier task has not been deleted meanwhile."""
        if newest is None:
            return False
        rank, key = 1 if self._owner.push == "left" else -1, self._owner.lists[0]
        (index,) = self._keyspace.ask(
            [("LPOS", key, newest, "RANK", rank, "MAXLEN", _MAX_ARRIVALS)]
        )
        return or_else(index) is not None

    def _read(self) -> _Reading:
        # Where success is recorded no LREM is doubted, so no job need wait for an exact count.
        calls = self._server.calls if self._owner.records_success else self._server.others_calls
        before = calls()
        length, newest = self._keyspace.run(self._read_lists())
        return _Reading(before, length, newest, calls())

    def _read_lists(self) -> Pipelined[tuple[int, bytes | None]]:
        owner = self._owner
        lengths: list[Command] = [("LLEN", key) for key in owner.lists]
        if owner.records_success:
            return sum(or_else(each, 0) for each in (yield lengths)), None
        newest, *replies = yield [
            ("LINDEX", owner.lists[0], 0 if owner.push == "left" else -1),
            *lengths,
        ]
        return sum(or_else(each, 0) for each in replies), or_else(newest)


def _rise(before: Counter[bytes] | None, after: Counter[bytes] | None) -> Counter[bytes] | None:
    """None if Redis does not say, or has begun to count anew."""
    return None if before is None or after is None or before - after else after - before
