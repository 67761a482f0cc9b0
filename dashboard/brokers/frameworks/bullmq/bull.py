"""A queue of Bull 4, which came before BullMQ. It is watched and read, but never changed."""

from typing import Self

from dashboard.brokers.frameworks.bullmq.family import BullFamilyQueue
from dashboard.brokers.frameworks.bullmq.queue import BullMqQueue
from dashboard.brokers.frameworks.database import Database
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis.pipelining import Pipelined


class BullQueue(BullFamilyQueue):
    framework = "Bull"
    tool = "Bull's `job.retry()`, `job.promote()`, `job.remove()` or `queue.pause()`"
    hidden_parts = (b"priority", b"completed", b"repeat")  # a prioritized task is in the list too

    def __init__(self, prefix: bytes, name: bytes, layout: bytes = b"4") -> None:
        super().__init__(prefix, name, layout)
        self._is_watched = False

    def attach(self, database: Database) -> Self:
        self._is_watched = True
        return super().attach(database)

    def prove(self) -> Pipelined[bool]:
        """A program of the user's own could keep such a counter, so its tasks must fit as well."""
        (counter,) = yield [("GET", self.key(b"id"))]
        if not (or_else(counter) or b"").isdigit():
            return False
        if self._is_watched:
            return True
        heads = yield [
            *(("LRANGE", key, 0, 0) for key in (*self.lists, self.key(b"active"))),
            *(("ZRANGE", self.key(part), 0, 0) for part in (b"delayed", b"failed", b"completed")),
        ]
        ids = [each[0] for each in heads if or_else(each)]
        fits = yield [("HEXISTS", self.key(each), "opts") for each in ids]
        return 1 in fits

    def read_meta(self) -> Pipelined[bool]:
        paused, is_successor = yield [
            ("EXISTS", self.key(b"meta-paused")),
            ("HEXISTS", self.key(b"meta"), "opts.maxLenEvents"),
        ]
        if is_successor == 1 and not paused:
            self.database.found.append(BullMqQueue(self.prefix, self.name))
        before, self.is_paused = self.is_paused, None if or_else(paused) is None else bool(paused)
        return before != self.is_paused
