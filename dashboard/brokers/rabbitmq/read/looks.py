"""Looks and searches. Each is one pass that holds what it took and then hands it all back."""

import re
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.brokers.rabbitmq.read.taking import Delivery, Taker
from dashboard.brokers.rabbitmq.source import Source
from dashboard.model.errors import BadRequest, Problem, Refused
from dashboard.model.message import PAGE_BYTES, Matcher, Message, Page, Query

MAX_DEPTH = 1_000_000
_PASS_SECONDS = 120
_UNASKED_SECONDS = 5  # a pass that nobody asks about has been stopped
_KEPT_SECONDS = 120
_KEPT_PASSES = 4
_KEPT_MATCHES = 2000


def parse_message_id(message_id: str) -> str:
    """Its fingerprint. The rest says which of several equal messages it was."""
    if not re.fullmatch(r"[0-9a-f]{20}-[0-9]{1,9}", message_id):
        raise BadRequest("bad-id", f"{message_id[:40]!r} is not the id of a RabbitMQ message.")
    return message_id[:20]


class Sieve:
    """Picks deliveries by fingerprint, by a matcher, by both, or takes all."""

    def __init__(
        self,
        source: Source,
        ids: tuple[str, ...] | None,
        matcher: Matcher | None,
        limit: int | None = None,
    ) -> None:
        self.wanted = None if ids is None else Counter(map(parse_message_id, set(ids)))
        self.left = min(limit or MAX_DEPTH, self.wanted.total() if self.wanted else MAX_DEPTH)
        self._source, self._matcher = source, matcher
        self._occurrences: Counter[str] = Counter()

    def pick(self, delivery: Delivery) -> Message | None:
        if not self.left or (self.wanted is not None and self.wanted[delivery.fingerprint()] <= 0):
            return None
        message = delivery.message(self._source.origins)
        if self._matcher and not self._matcher.matches(message):
            return None
        fingerprint = delivery.fingerprint()
        if self.wanted is not None:
            self.wanted[fingerprint] -= 1
        self.left -= 1
        self._occurrences[fingerprint] += 1
        return replace(message, id=f"{fingerprint}-{self._occurrences[fingerprint]}")

    def sift(self, taker: Taker, go_on: Callable[[], bool]) -> Iterator[Message]:
        """The picked messages of one pass. The caller then finishes the taker."""
        while self.left and go_on() and (delivery := taker.next()):
            self._source.touch()
            taker.hold(delivery)
            if message := self.pick(delivery):
                yield message


class Looks:
    def __init__(self) -> None:
        self._passes: dict[str, _Pass] = {}
        self._lock = threading.Lock()

    def browse(self, queue_id: str, query: Query, source: Callable[[], Source]) -> Page:
        """A cursor names a pass and how many matches were given. Past its end, another begins."""
        found = re.fullmatch(r"([0-9a-f]+)\.([0-9]{1,7})", query.cursor or "0.0")
        if not found:
            raise BadRequest("bad-cursor", "That is not a cursor of this queue.")
        running, given = self._passes.get(found[1]), int(found[2])
        if running and running.queue_id == queue_id and running.covers(given):
            return running.page(given, query.limit)
        if running and running.matcher is query.matcher is not None:
            raise Refused(
                "stopped", "The count was stopped, as nobody asked for it. Start it again."
            )
        started = _Pass(source(), query, given)
        with self._lock:
            fresh = [
                p for p in self._passes.values() if p.asked_at > time.monotonic() - _KEPT_SECONDS
            ]
            self._passes = {each.token: each for each in (*fresh[-_KEPT_PASSES:], started)}
        return started.page(given, query.limit)

    def close(self) -> None:
        for each in self._passes.values():
            each.asked_at = 0
            each.join()


class _Pass(threading.Thread):
    def __init__(self, source: Source, query: Query, skip: int) -> None:
        super().__init__(name="look", daemon=True)
        self.token, self.queue_id, self.matcher = uuid.uuid4().hex, source.queue.id, query.matcher
        self.asked_at = time.monotonic()
        self._source, self._skip = source, skip
        self._searching = query.matcher is not None
        most = skip + (_KEPT_MATCHES if self._searching else query.limit)
        self._sieve = Sieve(source, query.ids, query.matcher, most)
        self._depth = MAX_DEPTH if self._searching or query.ids else most
        self._matches: list[Message] = []
        self._taker: Taker | None = None
        self._ready: int | None = None
        self._reported = 0
        self._whole = False  # nothing is left for another pass to find
        self._notes: list[str] = []
        self._problem: Problem | None = None
        self.start()

    def run(self) -> None:
        try:
            with self._source.opened() as channel:
                self._taker, self._ready = self._source.looker(channel, self._depth)
                self._collect(self._taker, self._ready)
                self._taker.finish()
        except Problem as problem:
            self._problem = problem

    def covers(self, given: int) -> bool:
        left = given - self._skip
        return left >= 0 and (self.is_alive() or self._whole or left < len(self._matches))

    def page(self, given: int, limit: int) -> Page:
        # A plain look answers only when its messages are back in the queue.
        deadline = time.monotonic() + (BROWSE_SECONDS if self._searching else _PASS_SECONDS)
        while self.is_alive() and time.monotonic() < deadline:
            self.asked_at = time.monotonic()
            self.join(0.1)
        running = self.is_alive()
        if self._problem:
            raise self._problem
        messages = self._matches[given - self._skip :][:limit]
        given += len(messages)
        ended = not running and self._whole and given - self._skip >= len(self._matches)
        taken = self._taker.taken if self._taker else 0
        scanned, self._reported = taken - self._reported, taken
        return Page(
            messages=messages,
            scanned=scanned,
            next=None if ended else f"{self.token}.{given}",
            total=self._ready,
            notes=tuple(self._notes),
        )

    def _collect(self, taker: Taker, ready: int) -> None:
        deadline, size = time.monotonic() + _PASS_SECONDS, 0
        stopped = False

        def go_on() -> bool:
            nonlocal stopped
            now = time.monotonic()
            stopped = size >= PAGE_BYTES or now - self.asked_at > _UNASKED_SECONDS
            return not stopped and now < deadline

        for number, message in enumerate(self._sieve.sift(taker, go_on)):
            if number >= self._skip:
                self._matches.append(message)
                size += message.size
        filled = not self._sieve.left and self._sieve.wanted is None
        self._whole = taker.taken >= ready or not (stopped or filled)
        if time.monotonic() >= deadline or taker.taken == MAX_DEPTH:
            self._notes.append(f"Only the first {taker.taken:,} of {ready:,} could be searched.")
        if self._source.policy.type == "quorum" and taker.taken < ready:
            self._notes.append("A quorum queue may put the messages that were looked at last.")
