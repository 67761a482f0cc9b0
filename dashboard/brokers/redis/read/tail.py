"""Listening to a channel while someone asks. That makes us a subscriber, so it is kept short."""

import threading
from collections import deque
from contextlib import suppress
from itertools import islice

import redis

from dashboard.brokers.base import BROWSE_SECONDS
from dashboard.brokers.redis.node import Node, refusal
from dashboard.model.clock import Clock, monotonic
from dashboard.model.errors import BadRequest, Refused, Unavailable
from dashboard.model.message import PAGE_BYTES, Message, Page, Query
from dashboard.model.wording import counted

_UNASKED_SECONDS = 10
_KEPT = 10_000
_MAX_TAILS = 8


class Tails:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tails: dict[bytes, _Tail] = {}
        self._lock = threading.Lock()

    def is_tailed(self, channel: bytes) -> bool:
        return (tail := self._tails.get(channel)) is not None and tail.is_alive()

    def browse(self, node: Node, channel: bytes, query: Query) -> Page:
        with self._lock:
            self._tails = {name: tail for name, tail in self._tails.items() if tail.is_alive()}
            if channel not in self._tails:
                if len(self._tails) >= _MAX_TAILS:
                    raise Refused(
                        "too-many-tails", f"{_MAX_TAILS} channels are being tailed already."
                    )
                self._tails[channel] = _Tail(node, channel, self._clock)
            tail = self._tails[channel]
        return tail.page(query)

    def close(self) -> None:
        for tail in self._tails.values():
            tail.until = 0
            tail.join()


class _Tail(threading.Thread):
    def __init__(self, node: Node, channel: bytes, clock: Clock) -> None:
        super().__init__(name="tail", daemon=True)
        self.until = monotonic() + _UNASKED_SECONDS
        self._node, self._clock = node, clock
        self._heard: deque[Message] = deque()
        self._size = 0
        # Numbers start from the clock, so that a cursor from an earlier tail is simply behind.
        self._first = self._number = int(clock.now() * 1e6)
        self._arrived = threading.Condition()
        self._connection = node.connect()
        try:
            self._connection.send_command("SUBSCRIBE", channel)
            self._connection.read_response()
        except redis.RedisError as error:
            self._hang_up()
            if isinstance(error, redis.ResponseError):
                raise refusal(error) from None
            raise Unavailable("unreachable", f"Redis at {node.label} did not answer.") from None
        self.start()

    def run(self) -> None:
        with suppress(redis.RedisError):
            while monotonic() < self.until:
                if self._connection.can_read(timeout=0.2):
                    self._hear(self._connection.read_response()[2])
        self._hang_up()

    def page(self, query: Query) -> Page:
        if query.cursor and not (query.cursor.isdecimal() and len(query.cursor) < 20):
            raise BadRequest("bad-cursor", "That is not a cursor of this channel.")
        after = max(int(query.cursor or 0), self._first)
        was_away = query.cursor and int(query.cursor) < self._first
        self.until = monotonic() + _UNASKED_SECONDS
        with self._arrived:
            if query.cursor and not was_away:
                self._arrived.wait_for(lambda: self._number > after, BROWSE_SECONDS)
            new, newest = [each for each in self._heard if int(each.id) > after], self._number
        matching = (
            each
            for each in (new if query.cursor else reversed(new))
            if (query.ids is None or each.id in query.ids)
            and (not query.matcher or query.matcher.matches(each))
        )
        messages = list(islice(matching, query.limit))
        if not query.cursor:  # it begins with the latest that someone else's tail has heard
            return Page(messages=messages[::-1], scanned=len(new), next=str(newest))
        last = int(messages[-1].id) if len(messages) == query.limit else newest
        gap = None
        if was_away:
            gap = "Queuedeck was not listening for a time, and missed whatever was published then."
        elif passed := max(0, newest - after - len(new)):
            gap = f"{counted(passed, 'message')} went by too fast to show."
        scanned = len(new) - (newest - last)
        return Page(messages=messages, scanned=scanned, next=str(last), incomplete=gap)

    def _hear(self, body: bytes) -> None:
        with self._arrived:
            self._number += 1
            self._heard.append(Message(id=str(self._number), body=body, at=self._clock.now()))
            self._size += len(body)
            while len(self._heard) > _KEPT or self._size > PAGE_BYTES:
                self._size -= len(self._heard.popleft().body)
            self._arrived.notify_all()

    def _hang_up(self) -> None:
        self._connection.disconnect()
        self._node.pool.release(self._connection)
