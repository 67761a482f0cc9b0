"""Small facts that outlive a restart, such as the lists seen on a broker."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from dashboard.store.database import Database

S = TypeVar("S", bound=msgspec.Struct)


class StoredMemory:
    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def load(self, topic: str) -> dict[str, str]:
        query = "SELECT key, value FROM memory WHERE owner = ? AND topic = ?"
        return dict(self._database.rows(query, self._owner, topic))

    def load_structs(self, topic: str, kind: type[S]) -> dict[str, S]:
        return {key: msgspec.json.decode(text, type=kind) for key, text in self.load(topic).items()}

    def save_structs(self, topic: str, changes: Mapping[str, msgspec.Struct | None]) -> None:
        encode = msgspec.json.encode
        self.save(topic, {k: None if v is None else encode(v).decode() for k, v in changes.items()})

    def save(self, topic: str, changes: dict[str, str | None]) -> None:
        """A value of None removes its key."""
        rows = [(self._owner, topic, key, value) for key, value in changes.items()]
        removed = [row[:3] for row in rows if row[3] is None]
        kept = [row for row in rows if row[3] is not None]
        write = self._database.try_write
        write("DELETE FROM memory WHERE owner = ? AND topic = ? AND key = ?", removed)
        write("REPLACE INTO memory VALUES (?, ?, ?, ?)", kept)
