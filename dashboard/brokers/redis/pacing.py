"""Sending a long pipeline in parts, so that Redis serves its other clients in between.

Redis runs all the commands that have arrived on a connection before it turns to the next one. A
near server is therefore sent each part once it has answered the last. A far one would then cost a
round trip for each part, so it is sent one every few milliseconds, without waiting for answers.
"""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self

import hiredis
from redis import exceptions
from redis._parsers.hiredis import NOT_ENOUGH_DATA

from dashboard.brokers.redis.pipelining import Command
from dashboard.brokers.redis.rate_limit import MOST_IN_A_PART, RateLimit, cost
from dashboard.model.clock import monotonic

_PART_SECONDS = 0.004  # more than one part should take Redis
_QUICK_SHARE = 1 / 2048  # of a part, for an ordinary command
FAR_SECONDS = 0.002  # a round trip
_REMEMBER_SECONDS = 10
# Packed commands, how many, how much of a part they fill, and what they cost against a rate limit.
_Part = tuple[bytes, int, float, int]


class SlowCommand(Command):
    """A command that may hold Redis for a few milliseconds, and so fills a part."""

    share = 1.0
    calls: int | None = None  # the most commands that it runs, if it is a script and that is known

    @classmethod
    def filling(cls, share: float, command: Command, calls: int | None = None) -> Self:
        """One that fills only this much of a part."""
        slow = cls(command)
        slow.share, slow.calls = share, calls
        return slow


class Repeated(list[Command]):
    """Commands that are sent again and again, and so packed only once. It must not be changed."""

    @cached_property
    def parts(self) -> list[_Part]:
        return list(_parts(self, is_counted=False))


class Pacer:
    """For one server."""

    def __init__(self) -> None:
        self.limit: RateLimit | None = None
        self.round_trip = 0.0  # the quickest of late, as a slower one includes the server's work
        self._quickest, self._period_ends = math.inf, 0.0

    @property
    def is_far(self) -> bool:
        return self.round_trip > FAR_SECONDS

    def exchange(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        """One reply for each command. An error reply is returned, as a `ResponseError`."""
        replies: list[Any] = []
        unanswered: deque[int] = deque()  # how many commands each such part has
        most_unanswered = parts_in_flight(self.round_trip)
        sent_at, shares = 0.0, list[float]()
        limit = self.limit
        parts: Iterable[_Part] = _parts(commands, is_counted=limit is not None)
        if isinstance(commands, Repeated) and not limit:
            parts = commands.parts
        for packed, size, share, count in parts:
            if len(unanswered) == most_unanswered:
                _read(connection, unanswered.popleft(), replies)
            if unanswered:
                time.sleep(max(0, sent_at + shares[-1] * _PART_SECONDS - monotonic()))
            if limit:
                limit.admit(count)
            sent_at = monotonic()
            connection.send_packed_command([packed], check_health=False)
            unanswered.append(size)
            shares.append(share)
        _read(connection, sum(unanswered), replies)
        if len(shares) == 1 and shares[0] < 0.1:
            self._note_round_trip(sent_at)
        return replies

    def _note_round_trip(self, sent_at: float) -> None:
        self._quickest = min(self._quickest, monotonic() - sent_at)
        self.round_trip = min(self.round_trip, self._quickest)
        if sent_at > self._period_ends:
            self.round_trip, self._quickest = self._quickest, math.inf
            self._period_ends = sent_at + _REMEMBER_SECONDS


def parts_in_flight(round_trip: float) -> int:
    return 1 + int(round_trip / _PART_SECONDS)


def _parts(commands: Sequence[Command], *, is_counted: bool) -> Iterator[_Part]:
    packed, share, count = list[bytes](), 0.0, 0
    for command in commands:
        own = cost(command) if is_counted else 0
        if share >= 1 or count + own > MOST_IN_A_PART:
            yield b"".join(packed), len(packed), share, count
            packed, share, count = [], 0.0, 0
        packed.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        share += command.share if type(command) is SlowCommand else _QUICK_SHARE
        count += own
    if packed:
        yield b"".join(packed), len(packed), share, count


def _read(connection: Any, count: int, replies: list[Any]) -> None:
    """redis-py waits for a reply. Those that came with it are taken straight from its hiredis."""
    end = len(replies) + count
    while len(replies) < end:
        try:
            replies.append(connection.read_response())
        except exceptions.ResponseError as error:
            replies.append(error.with_traceback(None))
        if len(replies) < end and (reader := connection._parser._reader):
            arrived = list(islice(iter(reader.gets, NOT_ENOUGH_DATA), end - len(replies)))
            if any(issubclass(each, exceptions.ConnectionError) for each in {*map(type, arrived)}):
                raise next(each for each in arrived if isinstance(each, exceptions.ConnectionError))
            replies += arrived
