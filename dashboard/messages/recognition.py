"""Recognising a message that we sent, after a consumer has put it somewhere else.

A consumer may count its retries in it, add an error, or wrap it in a report. So a message is
reduced to its named values, and is recognised in any other that has all the stable ones:
those that are neither times nor notes of a failure.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from msgspec import Raw, Struct

from dashboard.messages.decode import decode, decode_message
from dashboard.messages.decoders import DECODERS
from dashboard.model.message import Message

_FAILURE_FIELD = re.compile(
    r"retr[yi]|attempt|tries|error|exception|fail|reason|cause|trace", re.IGNORECASE
)
_TIME_FIELD = re.compile(r"(?i:time|_at$|^ts$)|[a-z]At$")
_RETRY_TIMES = {name for each in DECODERS for name in each.retry_times}
_ID_FIELD = re.compile(r"(?:(?:message|msg|job|task)_?)?id|jid|uuid", re.IGNORECASE)
_KEPT_MESSAGES, _KEPT_BYTES = 10_000, 16_000_000  # kept of the first sent, and again of the latest
_MAX_KNOWN = 100_000
_MAX_VALUES = 300
_MAX_SHARING = 8  # a value that more messages have does not help to find one

# same: nothing differs. marked: a consumer has added or counted something. similar: a time or
# some other value differs, so it may be another message about the same thing.
Resemblance = Literal["same", "marked", "similar"]
_FieldKind = Literal["failure", "time", "id", "other"]


class IdenticalSent(Struct, eq=False):
    """Sent messages that cannot be told apart."""

    stable: frozenset[int]
    times: set[frozenset[int]]
    wholes: set[int]
    ids: frozenset[int]
    failure_notes: frozenset[int]
    count: int = 0


class _Hashes:
    """A message's values, hashed and sorted by what a consumer may do to them."""

    def __init__(self, message: Message) -> None:
        groups: dict[_FieldKind, set[int]] = defaultdict(set)
        unnamed = set()  # every value without its name, which is how a plain body is wrapped
        for name, value in islice(_values("", decode_message(message).value), _MAX_VALUES):
            groups[_kind(name)].add(hash((name, value)))
            unnamed.add(hash(("", value)))
        self.unnamed = frozenset(unnamed)
        self.whole = hash((message.body, message.fields))
        self.times, self.ids = frozenset(groups["time"]), frozenset(groups["id"])
        self.failure_notes = frozenset(groups["failure"])  # retry counts and errors
        self.stable = self.ids | groups["other"] or self.times or frozenset({self.whole})


class SentMessages:
    """Nothing is decoded until there is something to recognise, which is seldom."""

    def __init__(self) -> None:
        self.known_count = 0
        self._first: list[Message] = []
        self._latest: deque[Message] = deque()
        self._first_bytes = self._latest_bytes = 0
        self._known: dict[frozenset[int], IdenticalSent] = {}
        self._by_value: dict[int, list[IdenticalSent]] = {}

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

    def recognise(self, message: Message) -> tuple[IdenticalSent, Resemblance] | None:
        self._index_sent()
        hashes = _Hashes(message)
        values = hashes.stable | hashes.unnamed
        known = self._known.get(hashes.stable)
        if known is None:
            sharing = (each for value in values for each in self._by_value.get(value, ()))
            within = (each for each in sharing if each.stable <= values)
            known = max(within, key=lambda each: len(each.stable), default=None)
        if known is None:
            return self._similar_to(values)
        if hashes.whole in known.wholes:
            return known, "same"
        has_times = hashes.times in known.times or (
            len(known.times) <= _MAX_SHARING and any(each <= hashes.times for each in known.times)
        )
        is_retried = known.ids and hashes.failure_notes != known.failure_notes
        return known, "marked" if has_times or is_retried else "similar"

    def _similar_to(self, values: frozenset[int]) -> tuple[IdenticalSent, Resemblance] | None:
        """A sent message of which these hold a unique value, any id, and most other values."""
        for sharing in filter(None, map(self._by_value.get, values)):
            known, shared = sharing[0], len(sharing[0].stable & values) / len(sharing[0].stable)
            if len(sharing) == 1 and known.ids <= values and shared >= (0.5 if known.ids else 0.75):
                return known, "similar"
        return None

    def _index_sent(self) -> None:
        unread = [*self._first, *self._latest][: _MAX_KNOWN - self.known_count]
        self._first, self._latest = [], deque()
        self._first_bytes = self._latest_bytes = 0
        self.known_count += len(unread)
        for hashes in map(_Hashes, unread):
            if (known := self._known.get(hashes.stable)) is None:
                known = IdenticalSent(hashes.stable, set(), set(), hashes.ids, hashes.failure_notes)
                self._known[hashes.stable] = known
                for value in hashes.stable:
                    sharing = self._by_value.setdefault(value, [])
                    if len(sharing) < _MAX_SHARING:
                        sharing.append(known)
            known.count += 1
            known.times.add(hashes.times)
            known.wholes.add(hashes.whole)


@lru_cache(maxsize=1000)
def _kind(name: str) -> _FieldKind:
    if _FAILURE_FIELD.search(name):
        return "failure"
    if _TIME_FIELD.search(name) or name.lower() in _RETRY_TIMES:
        return "time"
    return "id" if _ID_FIELD.fullmatch(name) else "other"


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
