"""The tasks that workers have taken and not acknowledged, in one hash for all queues."""

import json
import sys
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from heapq import heappush, heappushpop
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from dashboard.brokers.frameworks.celery.records import moment
from dashboard.brokers.frameworks.celery.retry_errors import Attempt
from dashboard.brokers.frameworks.recent_failures import SAMPLE
from dashboard.brokers.frameworks.replies import or_else
from dashboard.brokers.redis import bounded
from dashboard.brokers.redis.pipelining import Pipelined
from dashboard.model.clock import monotonic
from dashboard.model.message import Message, TaskTime

T = TypeVar("T")
HeldState = Literal["active", "scheduled", "retrying"]
_POLL_SECONDS = 0.1
_AT_ONCE = 250
_MAX_KEPT = 250_000  # the others are read anew in each pass
_TAGS_A_SECOND = 10_000  # on average, which sets the rest between passes


class _Headers(Struct, gc=False):
    id: str | None = None
    task: str | None = None
    eta: str | None = None
    retries: int | None = None


class _Envelope(Struct, gc=False):
    headers: _Headers = msgspec.field(default_factory=_Headers)


_ENTRY = msgspec.json.Decoder(tuple[_Envelope, str | None, str | None])


class Held(Struct, frozen=True, gc=False):
    route: str
    task: str | None
    id: str | None
    eta: float  # 0 for none
    retries: int

    def state(self, now: float) -> HeldState:
        return "active" if self.eta <= now else "retrying" if self.retries else "scheduled"


class Tally(Struct):
    """Of one queue."""

    ids: set[str | None] = set()  # of those that were active when they were read
    untimed: int = 0
    due: tuple["array[float]", "array[float]"] = msgspec.field(  # of first tries, and of retries
        default_factory=lambda: (array("d"), array("d"))
    )
    failed_at: "array[float]" = msgspec.field(default_factory=lambda: array("d"))  # of the retries
    newest: list[tuple[float, bytes]] = []  # the times and tags of the latest of those, as a heap
    latest: list[Attempt] = []  # the same, once they are read

    def add_retry(self, tag: bytes, taken_at: float) -> None:
        """A worker takes the next attempt as soon as the last has failed, if it has room."""
        self.failed_at.append(taken_at)
        push = heappush if len(self.newest) < SAMPLE else heappushpop
        push(self.newest, (taken_at, tag))

    def counts(self, now: float) -> dict[HeldState, int]:
        scheduled, retrying = (len(each) - bisect_right(each, now) for each in self.due)
        active = self.untimed + sum(map(len, self.due)) - scheduled - retrying
        return {"active": active, "scheduled": scheduled, "retrying": retrying}

    def next_due_at(self, now: float) -> float | None:
        later = [each[at] for each in self.due if (at := bisect_right(each, now)) < len(each)]
        return min(later, default=None)


def parse_held(value: bytes) -> Held | None:
    """A value is the message, its exchange and its routing key."""
    try:
        envelope, _, route = _ENTRY.decode(value)
    except (ValueError, RecursionError):
        return None
    headers = envelope.headers
    name, eta = headers.task and sys.intern(headers.task), moment(headers.eta) or 0
    return Held(sys.intern(route or ""), name, headers.id, eta, headers.retries or 0)


def held_message(value: bytes, held: Held, state: HeldState, taken_at: float) -> Message:
    times: dict[TaskTime, float] = {"due": held.eta} if held.eta else {}
    return Message(
        id=held.id or "",
        task_id=held.id,
        state=state,
        task=held.task,
        body=json.dumps(json.loads(value)[0]).encode(),
        at=max(held.eta, taken_at),
        times=times,
        deliveries=held.retries or None,
    )


def _attempt(failed_at: float, value: bytes) -> Attempt | None:
    if not (held := parse_held(value)):
        return None
    headers = json.loads(value)[0]["headers"]
    call = f"{headers.get('argsrepr')} {headers.get('kwargsrepr')}"[:4000]
    return Attempt(failed_at, held.id or "", held.task or "", call.encode(errors="replace"))


class Unacked:
    """An entry never changes, so a pass lists their tags and reads only the new ones."""

    def __init__(self, prefix: bytes) -> None:
        self.key, self.index = prefix + b"unacked", prefix + b"unacked_index"
        self.tallies: dict[str, Tally] | None = None  # by queue, as of the last whole pass
        self.known: dict[bytes, Held] = {}  # by delivery tag
        self._outline: object = None
        self._rest_until = 0.0
        self._cursor: bytes | None = None  # of the pass that is under way
        self._has_times = True  # the pass goes through the index, and else through the hash
        self._seen: dict[bytes, Held] = {}
        self._attempts: dict[bytes, Attempt] = {}  # by delivery tag
        self._so_far: dict[str, Tally] = defaultdict(Tally)

    def poll(self, queue_of: Callable[[Held], str], now: float) -> Pipelined[None]:
        began = monotonic()
        if self._cursor is None and not (yield from self._begin()):
            return
        while self._cursor is not None and monotonic() - began < _POLL_SECONDS:
            reply = yield from self._scan(self._cursor)
            if or_else(reply) is None:
                self.tallies = self._cursor = self._outline = None
                return
            yield from self._take_in(reply[1], queue_of, now)
            self._cursor = None if reply[0] == b"0" else reply[0]
        if self._cursor is None:
            for tally in self._so_far.values():
                first, again = (array("d", sorted(each)) for each in tally.due)
                tally.due = first, again
                tally.failed_at = array("d", sorted(tally.failed_at))
            yield from self._read_attempts()
            self.tallies, self.known = dict(self._so_far), self._seen

    def _scan(self, cursor: bytes) -> Pipelined[Any]:
        if not self._has_times:
            return (yield from bounded.scan_hash(self.key, cursor, _AT_ONCE))
        return (yield [("ZSCAN", self.index, cursor, "COUNT", _AT_ONCE)])[0]

    def _read(
        self, tags: list[bytes], keep: Callable[[bytes, bytes], T]
    ) -> Pipelined[dict[bytes, T]]:
        """What `keep` makes of each tag that is still there, and its value."""
        kept = yield from bounded.in_parts(
            partial(bounded.first_of_fields, self.key),
            tags,
            lambda tag, reply: keep(tag, reply) if or_else(reply) else None,
        )
        return {tag: each for tag, each in zip(tags, kept, strict=True) if each}

    def _read_attempts(self) -> Pipelined[None]:
        dated = [each for tally in self._so_far.values() for each in tally.newest]
        new = {tag: at for at, tag in dated if tag not in self._attempts}
        read = yield from self._read(list(new), lambda tag, value: _attempt(new[tag], value))
        known = self._attempts | {tag: each for tag, each in read.items() if each}
        self._attempts = {tag: known[tag] for _, tag in dated if tag in known}
        for tally in self._so_far.values():
            tally.latest = [known[tag] for _, tag in tally.newest if tag in known]

    def _begin(self) -> Pipelined[bool]:
        if monotonic() < self._rest_until:
            return False
        (size,) = yield [("HLEN", self.key)]
        if not or_else(size):
            self.tallies, self.known, self._outline = {} if size == 0 else None, {}, None
            return False
        (newest,) = yield [("ZREVRANGE", self.index, 0, 0)]
        if (size, or_else(newest)) == self._outline:
            return False
        self._outline, self._rest_until = (
            (size, or_else(newest)),
            monotonic() + size / _TAGS_A_SECOND,
        )
        self._has_times = bool(or_else(newest))
        self._cursor, self._seen, self._so_far = b"0", {}, defaultdict(Tally)
        return True

    def _take_in(
        self, entries: list[bytes], queue_of: Callable[[Held], str], now: float
    ) -> Pipelined[None]:
        tags = entries[::2]
        new = [tag for tag in tags if tag not in self.known]
        read = yield from self._read(new, lambda _, value: parse_held(value))
        for tag, score in zip(tags, entries[1::2], strict=True):
            if tag in self._seen or not (held := self.known.get(tag) or read.get(tag)):
                continue
            if len(self._seen) < _MAX_KEPT:
                self._seen[tag] = held
            tally = self._so_far[queue_of(held)]
            if held.eta:
                tally.due[bool(held.retries)].append(held.eta)
            else:
                tally.untimed += 1
            if self._has_times and held.state(now) == "retrying":
                tally.add_retry(tag, float(score))
            if held.eta <= now + 60:
                tally.ids.add(held.id)
