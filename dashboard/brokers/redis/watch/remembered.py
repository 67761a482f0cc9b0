"""What is stored about the keys of one database."""

import msgspec

from dashboard.brokers.base import Memory
from dashboard.brokers.redis.watch.ages import Head
from dashboard.brokers.redis.watch.loss import Losses
from dashboard.model.details import Side
from dashboard.model.kinds import Kind
from dashboard.model.names import to_bytes, to_text

_FORGET_EMPTY_SECONDS = 86_400
_MAX_EMPTY = 2000


class Remembered(msgspec.Struct, omit_defaults=True):
    """An empty list or sorted set does not exist in Redis, so only we know that it was there."""

    kind: Kind
    empty_since: float | None = None
    push: Side | None = None  # as a user answered
    seen_push: Side | None = None
    head: Head | None = None
    # Its framework, prefix and name.
    owner: tuple[str, bytes, bytes] | None = msgspec.field(default=None, name="jobs")
    layout: bytes = b""  # of that framework's keys
    losses: dict[str, Losses] = {}


def long_empty(records: dict[bytes, Remembered], now: float) -> list[bytes]:
    """The keys to forget: those empty for a day, and past a cap those empty for longest."""
    empty = [(record.empty_since, key) for key, record in records.items() if record.empty_since]
    empty.sort(reverse=True)
    return [
        key
        for rank, (since, key) in enumerate(empty)
        if rank >= _MAX_EMPTY or now - since > _FORGET_EMPTY_SECONDS
    ]


class StoredKeys:
    """Writes only what has changed, once in a poll."""

    def __init__(self, memory: Memory, db: int) -> None:
        self._memory, self._topic = memory, f"keys/{db}"
        self._saved = memory.load(self._topic)
        self._unsaved: dict[str, str | None] = {}

    def load(self) -> list[tuple[bytes, Remembered]]:
        saved = self._saved.items()
        return [
            (to_bytes(name), msgspec.json.decode(text, type=Remembered)) for name, text in saved
        ]

    def put(self, key: bytes, record: Remembered) -> None:
        stored = msgspec.json.encode(record).decode()
        if self._saved.get(name := to_text(key)) != stored:
            self._saved[name] = self._unsaved[name] = stored

    def remove(self, key: bytes) -> None:
        if self._saved.pop(name := to_text(key), None):
            self._unsaved[name] = None

    def save(self) -> None:
        if self._unsaved:
            self._memory.save(self._topic, self._unsaved)
            self._unsaved = {}
