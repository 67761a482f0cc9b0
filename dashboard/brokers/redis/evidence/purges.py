"""Whether tasks left their waiting lists by some other way than to a worker."""

from typing import NamedTuple

from dashboard.brokers.frameworks.base import FrameworkQueue
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.evidence.server_counts import ServerCounts, Totals
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.clock import monotonic

_PACE_SECONDS = 0.3  # of watching, before a queue's pace means anything
_TOO_FAST = 20  # times that pace


class Removal(NamedTuple):
    was_of_most: bool  # so that those which waited are unlikely to wait still


class _Reading(NamedTuple):
    at: float
    length: int
    before: Totals | None  # the server's, on either side of the length
    after: Totals | None


class Purges:
    """Each task that a worker takes from a list costs a pop, and Redis counts those.

    It counts them for the whole server, so where other queues are busy enough to hide a purge,
    a list that empties far faster than it was being read is doubted too.
    """

    def __init__(self, owner: FrameworkQueue) -> None:
        self._keyspace, self._lists = owner.database.keyspace, owner.lists
        self._server = ServerCounts(self._keyspace, owner.taken_by)
        self._last: _Reading | None = None
        self._seconds, self._taken, self._other_pops = 0.0, 0, 0  # while tasks waited

    def check(self) -> Removal | None:
        """Since the last call."""
        last, now = self._last, self._read()
        self._last = now
        if not last or not last.length:
            return None
        fall, seconds = max(0, last.length - now.length), now.at - last.at
        was_of_most = fall > now.length
        pops, has_deleted = None, True
        if last.before and now.after and now.after.pops >= last.before.pops:
            pops = now.after.pops - last.before.pops
            has_deleted = now.after.deletions != last.before.deletions
        if (pops is not None and pops < fall) or (
            was_of_most and has_deleted and self._may_be_hidden(fall, pops, seconds)
        ):
            return Removal(was_of_most)
        self._seconds, self._taken = self._seconds + seconds, self._taken + fall
        self._other_pops += (pops or fall) - fall
        return None

    def _may_be_hidden(self, fall: int, pops: int | None, seconds: float) -> bool:
        if self._seconds < _PACE_SECONDS:
            return False
        share = seconds / self._seconds
        could_be_others = pops is None or pops - fall < 3 * share * self._other_pops
        return could_be_others and fall > _TOO_FAST * share * self._taken

    def _read(self) -> _Reading:
        before = self._server.totals()
        length = self._keyspace.run(self._read_length())
        return _Reading(monotonic(), length, before, self._server.totals())

    def _read_length(self) -> Pipelined[int]:
        replies = yield [("LLEN", key) for key in self._lists]
        return sum(or_else(each, 0) for each in replies)
