"""Which messages a plan covers: a number from the head, or those found by a look."""

import time
from collections import Counter

from dashboard.brokers.base import SAMPLE_SIZE
from dashboard.brokers.rabbitmq.read.looks import MAX_DEPTH, Sieve
from dashboard.brokers.rabbitmq.read.taking import Delivery
from dashboard.brokers.rabbitmq.session import Channel
from dashboard.brokers.rabbitmq.source import Source
from dashboard.brokers.selection import Overlap
from dashboard.model.errors import Refused
from dashboard.model.message import Message
from dashboard.model.orders import Risk, Selection

_PREVIEW_SECONDS = 120


class Choice:
    def __init__(self, source: Source, channel: Channel, selection: Selection, overlap: Overlap):
        self.removed = overlap.follow(source.queue.id)
        self.depth, consumers = channel.depth(source.name)
        self.count = min(self.depth, selection.limit or self.depth)
        self.size_bytes = self.count * (source.inspection.typical_bytes or 0)
        self.selective = selection.ids is not None or selection.matcher is not None
        self.sample: list[Message] = []
        self.origins: Counter[str | None] = Counter()  # of the messages that were looked at
        self.risks: list[Risk] = []
        self.left = 0  # how many the job has still to find
        self._wanted: Counter[str] = Counter()
        self._sieve = Sieve(source, selection.ids, selection.matcher, selection.limit)
        # Careful: no message is ever handed back. One that is not wanted goes to the tail.
        self.careful = source.harm_of_handing_back(self.depth) is not None
        if not self.careful:
            self._look(source, channel)
        elif self.selective and source.is_nearly_full(self.depth):
            raise Refused("look-would-harm", source.harm_of_handing_back(self.depth) or "")
        else:
            source.taker(channel, 0, consumers, 0)  # refuses if nothing can be taken
            self.count = min(self.count, self._sieve.left) if self.selective else self.count
            self.risks.append(
                Risk(
                    "reorders",
                    f"{source.name} cannot be looked into without harm, so there is no sample. "
                    "Messages are taken one at a time, and any that stay go to its tail.",
                )
            )

        self.counts_all = self.count == self.depth  # so one that is not wanted counts as skipped

    def discount_other_jobs(self) -> None:
        """Called when the job starts."""
        gone = self.removed.fingerprints
        self.depth = max(0, self.depth - gone.total())
        self._wanted -= gone
        if self._sieve.wanted is not None:
            self._sieve.wanted -= gone
        self.left = self._wanted.total() if self.selective and not self.careful else self.count
        if not self.selective:
            self.left = self.depth = max(0, self.count - gone.total())

    def wants(self, delivery: Delivery) -> bool:
        if not self.selective:
            wanted = True
        elif self.careful:
            wanted = self._sieve.pick(delivery) is not None
        elif wanted := self._wanted[fingerprint := delivery.fingerprint()] > 0:
            self._wanted[fingerprint] -= 1
        self.left -= wanted
        return wanted

    def _look(self, source: Source, channel: Channel) -> None:
        deadline = time.monotonic() + _PREVIEW_SECONDS
        taker, _ = source.looker(
            channel, MAX_DEPTH if self.selective else min(self.count, SAMPLE_SIZE)
        )
        size = 0
        for message in self._sieve.sift(taker, lambda: time.monotonic() < deadline):
            self.sample += [message] * (len(self.sample) < SAMPLE_SIZE)
            self.origins[message.origin.queue if message.origin else None] += 1
            self._wanted[message.id[:20]] += 1
            size += message.size
        taker.finish()
        if not self.selective:
            self.size_bytes = max(self.size_bytes, size * self.count // max(1, len(self.sample)))
        elif self._sieve.left and (time.monotonic() >= deadline or self.depth > MAX_DEPTH):
            detail = f"Only {taker.taken:,} of {self.depth:,} could be searched. Give a `limit`."
            raise Refused("too-deep", detail)
        else:
            self.count, self.size_bytes = self._wanted.total(), size
