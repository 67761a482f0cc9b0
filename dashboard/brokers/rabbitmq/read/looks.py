"""Looks and searches. Each is one pass that holds what it took and then hands it all back."""

import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from itertools import islice

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.brokers.rabbitmq.read.sieve import MAX_DEPTH, Sieve
from dashboard.brokers.rabbitmq.read.taking import Taker
from dashboard.brokers.rabbitmq.source import Source
from dashboard.messages.match import Tally
from dashboard.model.clock import monotonic
from dashboard.model.errors import BadRequest, Problem, Refused
from dashboard.model.message import PAGE_BYTES, Message, Page, Query
from dashboard.model.wording import counted

_PASS_SECONDS = 120
_UNASKED_SECONDS = 5  # a pass that nobody asks about has been stopped
_KEPT_SECONDS = 120
_KEPT_PASSES = 4
_KEPT_MATCHES = 2000
_QUORUM_LOOK = 500
_BULK_PAGE = 1000  # whoever asks for this many is a program, and is waited for


class Looks:
    def __init__(self) -> None:
        self._passes: dict[str, _Pass] = {}
        self._lock = threading.Lock()

    def browse(self, queue_id: str, query: Query, source: Callable[[], Source]) -> Page:
        """A cursor names a pass, how many matches were given, and the last of them.

        Past the end of that pass another begins, and skips as many.
        """
        found = re.fullmatch(r"([0-9a-f]+)\.([0-9]{1,7})\.([0-9a-f-]*)", query.cursor or "0.0.")
        if not found:
            raise BadRequest("bad-cursor", "That is not a cursor of this queue.")
        running, given, last = self._passes.get(found[1]), int(found[2]), found[3]
        if running and running.queue_id == queue_id and running.covers(given):
            return running.page(given, last, query.limit)
        if query.cursor and isinstance(query.matcher, Tally):
            raise Refused("stopped", "The count was stopped, as nobody asked for it. Start again.")
        opened = source()
        if given and opened.is_reordered_by_looks:
            detail = (
                "A quorum queue changes order when looked into, so there is no next page. Search."
            )
            raise Refused("order-changed", detail)
        started = _Pass(opened, query, given, last)
        with self._lock:
            since = monotonic() - _KEPT_SECONDS
            fresh = [each for each in self._passes.values() if each.asked_at > since]
            self._passes = {each.token: each for each in (*fresh[-_KEPT_PASSES:], started)}
        return started.page(given, last, query.limit)

    def close(self) -> None:
        for each in self._passes.values():
            each.asked_at = 0
            each.join()


class _Pass(threading.Thread):
    def __init__(self, source: Source, query: Query, skip: int, last_skipped: str) -> None:
        super().__init__(name="look", daemon=True)
        self.token, self.queue_id = uuid.uuid4().hex, source.queue.id
        self.asked_at = monotonic()
        self._source, self._first = source, skip  # the number of the first match that is kept
        self._last_skipped = last_skipped
        self._searching = query.matcher is not None
        self._is_bulk = query.limit >= _BULK_PAGE
        looked = max(query.limit, _QUORUM_LOOK) if source.is_reordered_by_looks else query.limit
        self._depth = MAX_DEPTH if self._searching or query.ids else skip + looked
        self._sieve = Sieve(source, query.ids, query.matcher, None)
        self._matches: deque[Message] = deque()
        self._size = 0
        self._lock = threading.Lock()
        self._taker: Taker | None = None
        self._ready: int | None = None
        self._reported = 0
        self._stopped = False
        self._whole = False  # nothing is left for another pass to find
        self._waited = 0.0  # for the reader to take what was found
        self._notes: list[str] = []
        self._incomplete: str | None = None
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
        left = given - self._first
        return left >= 0 and (self.is_alive() or self._whole or left < len(self._matches))

    def page(self, given: int, last: str, limit: int) -> Page:
        with self._lock:
            while self._first < given and self._matches:
                self._size -= self._matches.popleft().size
                self._first += 1
        # A plain look answers only when its messages are back in the queue.
        deadline = monotonic() + (BROWSE_SECONDS if self._searching else _PASS_SECONDS)
        while self.is_alive() and monotonic() < deadline:
            self.asked_at = monotonic()
            if (
                self._searching
                and self._is_bulk
                and (self._is_full() or len(self._matches) >= limit)
            ):
                break
            self.join(0.01)
        running = self.is_alive()
        if self._problem:
            raise self._problem
        with self._lock:
            messages = list(islice(self._matches, limit))
        ended = not running and self._whole and len(messages) == len(self._matches)
        taken = self._taker.taken if self._taker else 0
        scanned, self._reported = taken - self._reported, taken
        last = messages[-1].id if messages else last
        return Page(
            messages=messages,
            scanned=scanned,
            next=None if ended else f"{self.token}.{given + len(messages)}.{last}",
            total=self._ready,
            notes=tuple(self._notes),
            incomplete=self._incomplete,
        )

    def _is_full(self) -> bool:
        return len(self._matches) >= _KEPT_MATCHES or self._size >= PAGE_BYTES

    def _is_wanted(self, deadline: float) -> bool:
        while monotonic() - self.asked_at <= _UNASKED_SECONDS:
            if monotonic() >= deadline:
                return False
            if not self._is_full():
                return True
            if not (self._searching and self._is_bulk):
                break
            began = monotonic()
            time.sleep(0.005)
            self._waited += monotonic() - began
        self._stopped = True
        return False

    def _collect(self, taker: Taker, ready: int) -> None:
        deadline, skip = monotonic() + _PASS_SECONDS, self._first
        picked = self._sieve.sift(taker, lambda: self._is_wanted(deadline))
        skipped = deque(islice(picked, skip), maxlen=1)
        is_in_step = not skip or (skipped and skipped[0].id == self._last_skipped)
        if not (is_in_step or self._stopped):
            self._incomplete = (
                "The queue changed between two looks, so some messages may be missing or repeated."
            )
        for message in picked:
            with self._lock:
                self._matches.append(message)
                self._size += message.size
        is_late = monotonic() >= deadline and taker.taken < ready
        if is_late and self._waited > _PASS_SECONDS / 2 and not self._source.is_reordered_by_looks:
            is_late, self._stopped = (
                False,
                True,
            )  # a slow reader: another pass gets further
        cut_short = is_late or taker.taken == MAX_DEPTH < ready
        at_its_depth = taker.taken >= self._depth
        self._whole = taker.taken >= ready or cut_short or not (self._stopped or at_its_depth)
        missing = (
            0 if self._stopped or at_its_depth or not self._sieve.left else ready - taker.taken
        )
        if cut_short:
            self._incomplete = f"Only the first {taker.taken:,} of {ready:,} could be read."
        elif missing:
            self._notes.append(
                f"{counted(missing, 'message')} left during the look: consumed, or past their TTL "
                "and released when the head was taken."
            )
        if self._source.is_reordered_by_looks and taker.taken < ready:
            self._notes.append("A quorum queue puts the messages that were looked at last.")
