"""Recognising a message that we sent, after a consumer has put it somewhere else.

A consumer may count its retries in it, add an error, or wrap it in a report. So a message is
reduced to its named values, and is recognised in any other that has all of those that last.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

from msgspec import Raw, Struct

from dashboard.messages.decode import decode, decode_message
from dashboard.model.message import Message

_FAILURE_FIELD = re.compile(
    r"retr[yi]|attempt|tries|error|exception|fail|reason|cause|trace", re.IGNORECASE
)
_TIME_FIELD = re.compile(r"(?i:time|_at$|^ts$|^eta$)|[a-z]At$")
_ID_FIELD = re.compile(r"(?:(?:message|msg|job|task)_?)?id|jid|uuid", re.IGNORECASE)
_KEPT_MESSAGES, _KEPT_BYTES = 10_000, 16_000_000  # of the first that were sent, and of the latest
_MAX_KNOWN = 100_000
_MAX_VALUES = 300
_MAX_SHARING = 8  # a value that more messages have does not help to find one

# same: nothing differs. marked: a consumer has added or counted something. similar: a time or
# some other value differs, so it may be another message about the same thing.
Resemblance = Literal["same", "marked", "similar"]


class Known(Struct, eq=False):
    """Sent messages that cannot be told apart."""

    lasting: frozenset[int]
    times: set[frozenset[int]]
    wholes: set[int]
    ids: frozenset[int]
    failure_notes: frozenset[int]
    count: int = 0


class _Parts(Struct):
    lasting: frozenset[int]
    times: frozenset[int]
    unnamed: frozenset[int]  # every value without its name, which is how a plain body is wrapped
    whole: int
    ids: frozenset[int]
    failure_notes: frozenset[int]  # retry counts and errors


class SentMessages:
    """Nothing is decoded until there is something to recognise, which is seldom."""

    def __init__(self) -> None:
        self.known_count = 0
        self._first: list[Message] = []
        self._latest: deque[Message] = deque()
        self._first_bytes = self._latest_bytes = 0
        self._known: dict[frozenset[int], Known] = {}
        self._by_value: dict[int, list[Known]] = {}

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if len(self._first) < _KEPT_MESSAGES and self._first_bytes < _KEPT_BYTES:
                self._first.append(message)
                self._first_bytes += message.size
            else:
                self._latest.append(message)
                self._latest_bytes += message.size
        while len(self._latest) > _KEPT_MESSAGES or self._latest_bytes > _KEPT_BYTES:
            self._latest_bytes -= self._latest.popleft().size

    def recognise(self, message: Message) -> tuple[Known, Resemblance] | None:
        self._learn()
        parts = _parts(message)
        values = parts.lasting | parts.unnamed
        known = self._known.get(parts.lasting)
        if known is None:
            sharing = (each for value in values for each in self._by_value.get(value, ()))
            within = (each for each in sharing if each.lasting <= values)
            known = max(within, key=lambda each: len(each.lasting), default=None)
        if known is None:
            return self._nearly(values)
        if parts.whole in known.wholes:
            return known, "same"
        has_times = parts.times in known.times or (
            len(known.times) <= _MAX_SHARING and any(each <= parts.times for each in known.times)
        )
        is_retried = known.ids and parts.failure_notes != known.failure_notes
        return known, "marked" if has_times or is_retried else "similar"

    def _nearly(self, values: frozenset[int]) -> tuple[Known, Resemblance] | None:
        """One that shares a value of its own, its id if it has one, and most of the rest."""
        for sharing in filter(None, map(self._by_value.get, values)):
            known, shared = sharing[0], len(sharing[0].lasting & values) / len(sharing[0].lasting)
            if len(sharing) == 1 and known.ids <= values and shared >= (0.5 if known.ids else 0.75):
                return known, "similar"
        return None

    def _learn(self) -> None:
        unread = [*self._first, *self._latest][: _MAX_KNOWN - self.known_count]
        self._first, self._latest = [], deque()
        self._first_bytes = self._latest_bytes = 0
        self.known_count += len(unread)
        for parts in map(_parts, unread):
            if (known := self._known.get(parts.lasting)) is None:
                known = Known(parts.lasting, set(), set(), parts.ids, parts.failure_notes)
                self._known[parts.lasting] = known
                for value in parts.lasting:
                    sharing = self._by_value.setdefault(value, [])
                    sharing += [known] * (len(sharing) < _MAX_SHARING)
            known.count += 1
            known.times.add(parts.times)
            known.wholes.add(parts.whole)


def _parts(message: Message) -> _Parts:
    groups: dict[str, set[int]] = {"lasting": set(), "time": set(), "failure": set(), "id": set()}
    unnamed = set()
    for _, (name, value) in zip(
        range(_MAX_VALUES), _values("", decode_message(message).value), strict=False
    ):
        groups[_kind(name)].add(hash((name, value)))
        unnamed.add(hash(("", value)))
    whole = hash((message.body, message.fields))
    lasting = frozenset(groups["lasting"] | groups["id"] or groups["time"] or {whole})
    times, ids, failure_notes = (frozenset(groups[kind]) for kind in ("time", "id", "failure"))
    return _Parts(lasting, times, frozenset(unnamed), whole, ids, failure_notes)


@lru_cache(maxsize=1000)
def _kind(name: str) -> str:
    kinds = (("failure", _FAILURE_FIELD.search), ("time", _TIME_FIELD.search))
    found = next((kind for kind, is_one in kinds if is_one(name)), None)
    return found or ("id" if _ID_FIELD.fullmatch(name) else "lasting")


def _values(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """As text, since a stream field's 5 is JSON's 5 once a consumer has parsed it."""
    if isinstance(value, str) and value.startswith(("{", "[")) and depth < 20:
        value = decode(value.encode(errors="replace")).value
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _values(key, each, depth + 1)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _values(f"{name}[{index}]" if name else f"[{index}]", each, depth + 1)
    else:
        yield name, bytes(value).decode() if isinstance(value, Raw) else str(value)
