"""What the queues that have one prefix share."""

import random
import re
from typing import TYPE_CHECKING, cast

from dashboard.brokers.frameworks.bullmq.clients import Clients
from dashboard.brokers.frameworks.database import Database, Shared
from dashboard.brokers.redis.pipelining import Pipelined, gather

if TYPE_CHECKING:
    from dashboard.brokers.frameworks.bullmq.family import BullFamilyQueue

_TASKS_PER_POLL = 2000
_TASKS_PER_PAGE = 1000
_METAS_PER_SECOND = 50  # in a whole database
_MAX_META_SECONDS = 20
_OF_ANOTHER_QUEUE = re.compile(rb":(wait|paused|active|delayed|prioritized|failed|events)$")


class BullShared(Shared):
    def __init__(self, database: Database, prefix: bytes) -> None:
        super().__init__(database, prefix)
        self.clients = database.shared(Clients, b"")
        self._clients_version = self.clients.version
        self._tasks_left = _TASKS_PER_POLL

    def hides(self, key: bytes) -> bool:
        """A task's logs, a flow's failures, metrics, and Bull's channels."""
        if not key.startswith(self.prefix + b":"):
            return False
        name, _, rest = key[len(self.prefix) + 1 :].partition(b":")
        return bool(rest) and name in self.queues and not _OF_ANOTHER_QUEUE.search(rest)

    def allow(self, wanted: int) -> int:
        """How many tasks' hashes a queue may read in this poll."""
        allowed = min(wanted, _TASKS_PER_PAGE)
        if allowed > self._tasks_left:
            return 0
        self._tasks_left -= allowed
        return allowed

    def poll(self, now: float) -> Pipelined[None]:
        """No count shows a pause. It is read in turn, and less often the more queues there are."""
        clients, self._tasks_left = self.clients, _TASKS_PER_POLL
        clients.watched[self.prefix] = len(self.queues)
        yield from clients.read(now)
        longest = min(_MAX_META_SECONDS, self.database.settings.stale_after / 4)
        period = min(longest, clients.fleet_size / _METAS_PER_SECOND)
        queues = cast("list[BullFamilyQueue]", self.queues.values())
        due = [each for each in queues if now >= each.meta_due_at]
        for each in due:
            each.meta_due_at = now + period * (1 if each.meta_due_at else random.random())
        has_changed = any((yield from gather(each.read_uncounted(now) for each in due)))
        self.version += has_changed or self._clients_version != clients.version
        self._clients_version = clients.version
