"""Copies of messages that a job removed, kept for a week."""

import zlib
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from dashboard.model.clock import Clock
from dashboard.model.message import Message
from dashboard.model.trash import Kept, KeptState
from dashboard.store.database import UNREADABLE, Database
from dashboard.store.held import Write

KEPT_SECONDS = 7 * 86_400
# Stored in place of a `KeptState`, when later changes to it may have been lost. A restore warns of
# duplicates, and skips such a copy only on proof that its queue has it.
UNRECORDED = 3
_KEYS_AT_ONCE = 2000
_ROWS_AT_ONCE = 500
_PAGE_BYTES = 1_000_000
_KEY_IN_BATCH = "key IN (SELECT value FROM json_each(?))"
_MARK = f"UPDATE trash SET unsure = ?1 WHERE unsure != ?1 AND {_KEY_IN_BATCH}"
_message = msgspec.msgpack.Decoder(Message)


class Survey(msgspec.Struct):
    """One job's copies."""

    count: int = 0  # of the intact ones, like the next three
    size_bytes: int = 0  # as stored
    unsure: int = 0
    duplicates: int = 0
    damaged: int = 0


class Trash:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self.used_bytes = 0
        self.prune()

    def keep(
        self, job: str, messages: Sequence[Message], state: KeptState = KeptState.UNSURE
    ) -> list[int]:
        """Raises `StorageFailed` unless they are on disk."""
        now, encoded = self._clock.now(), list(map(msgspec.msgpack.encode, messages))
        insert = "INSERT INTO trash (job, at, unsure, size, message) VALUES "
        values = [value for each in encoded for value in (len(each), each + _checksum(each))]
        with self._database.transaction(durable=True) as sql:
            # Many rows to a statement: after each, this thread waits to get the interpreter back.
            for start in range(0, len(values), 2 * _ROWS_AT_ONCE):
                part = values[start : start + 2 * _ROWS_AT_ONCE]
                rows = ",".join(["(?1, ?2, ?3, ?, ?)"] * (len(part) // 2))
                sql.execute(insert + rows, (job, now, state, *part))
            (last,) = sql.execute("SELECT last_insert_rowid()").fetchone()
            self.used_bytes += sum(map(len, encoded))
        return list(range(last - len(encoded) + 1, last + 1))

    def mark(self, keys: Sequence[int], state: KeptState) -> None:
        """Like `forget`, this waits in memory while the data folder does not work."""
        for part in _json_batches(keys):
            self._write(_MARK, state, part)

    def take(self, job: str, after: int, most: int) -> list[Kept]:
        """Like `read`, but fewer if they are large.

        Raises `StorageFailed` unless the only copies are marked unsure on disk.
        """
        query = "SELECT size FROM trash WHERE job = ? AND key > ? ORDER BY key LIMIT ?"
        ((sizes,),) = self._all(f"SELECT json_group_array(size) FROM ({query})", job, after, most)
        fitting = bisect(list(accumulate(msgspec.json.decode(sizes))), 4 * _PAGE_BYTES)
        kept = self.read(job, after, max(1, fitting))
        alone = [each.key for each in kept if each.state is KeptState.REMOVED]
        with self._database.transaction() as sql:
            self._database.resume()
            sql.executemany(_MARK, [(KeptState.UNSURE, part) for part in _json_batches(alone)])
        return kept

    def mark_unrecorded(self, job: str) -> None:
        update = "UPDATE trash SET unsure = ? WHERE job = ? AND unsure != ?"
        self._write(update, UNRECORDED, job, KeptState.REMOVED)

    def forget(self, keys: Sequence[int]) -> None:
        for part in _json_batches(keys):
            sizes = self._database.rows(f"SELECT size FROM trash WHERE {_KEY_IN_BATCH}", part)
            self._write(f"DELETE FROM trash WHERE {_KEY_IN_BATCH}", part)
            freed = sum(size for (size,) in sizes)
            self.used_bytes -= freed

    def read(self, job: str, after: int, most: int) -> list[Kept]:
        """The next intact ones: `most`, unless there are no more."""
        found: list[Kept] = []
        while len(found) < most and (rows := self._rows(job, after, most - len(found))):
            found += filter(None, (_kept(*row) for row in rows))
            after = rows[-1][0]
        return found

    def jobs(self) -> list[str]:
        """The ids of those that have messages here."""
        return [job for (job,) in self._all("SELECT DISTINCT job FROM trash")]

    def pages(self, job: str) -> Iterator[tuple[list[Message], int]]:
        """A job's intact messages, about a megabyte at a time, with how many more are damaged."""
        for rows in self._pages_of_rows(job):
            messages = [kept.message for row in rows if (kept := _kept(*row))]
            yield messages, len(rows) - len(messages)

    def body_bytes(self, job: str) -> int:
        """As a broker counts them. This decodes every copy."""
        return sum(message.size for page, _ in self.pages(job) for message in page)

    def survey(self, job: str) -> Survey:
        """Checks every copy against its checksum."""
        survey, states = Survey(), Counter[int]()
        for rows in self._pages_of_rows(job):
            for _, size, state, stored in rows:
                if is_intact(size, state, stored):
                    survey.size_bytes += size
                    states[state] += 1
                else:
                    survey.damaged += 1
        survey.count, survey.unsure = states.total(), states[KeptState.UNSURE]
        survey.duplicates = states[KeptState.DUPLICATE] + states[UNRECORDED]
        return survey

    def count(self, job: str) -> int:
        rows = self._database.rows("SELECT count(*) FROM trash WHERE job = ?", job)
        return sum(count for (count,) in rows)

    def prune(self) -> None:
        oldest = self._clock.now() - KEPT_SECONDS
        self._database.try_write("DELETE FROM trash WHERE at < ?", [(oldest,)])
        for (total,) in self._database.rows("SELECT total(size) FROM trash"):
            self.used_bytes = int(total)

    def _write(self, statement: str, *values: object) -> None:
        self._database.write(Write([(statement, [values])], is_vital=True))

    def _all(self, query: str, *values: object) -> list[Any]:
        """Raises `StorageFailed`, so that a trash that cannot be read never passes for empty."""
        with self._database.transaction() as sql:
            self._database.require_readable()
            return sql.execute(query, values).fetchall()

    def _rows(self, job: str, after: int, most: int) -> list[Any]:
        query = "SELECT key, size, unsure, message FROM trash WHERE job = ? AND key > ?"
        return self._all(f"{query} ORDER BY key LIMIT ?", job, after, most)

    def _pages_of_rows(self, job: str) -> Iterator[list[Any]]:
        after, query = 0, "SELECT size FROM trash WHERE job = ? AND key > ? ORDER BY key LIMIT 1000"
        while sizes := [size for (size,) in self._all(query, job, after)]:
            rows = self._rows(job, after, max(1, bisect(list(accumulate(sizes)), _PAGE_BYTES)))
            if not rows:
                return
            yield rows
            after = rows[-1][0]


def is_intact(size: int, state: int, stored: bytes) -> bool:
    """SQLite does not notice changed bytes within a value, so a checksum follows each message."""
    try:
        if len(stored) == size:  # version 0.1.0 wrote none
            _message.decode(stored)
        elif stored[size:] != _checksum(stored[:size]):
            return False
        return 0 <= state <= UNRECORDED
    except UNREADABLE:
        return False


def _kept(key: int, size: int, state: int, stored: bytes) -> Kept | None:
    if not is_intact(size, state, stored):
        return None
    known = KeptState.UNSURE if state == UNRECORDED else KeptState(state)
    return Kept(key, _message.decode(stored[:size]), known)


def _checksum(encoded: bytes) -> bytes:
    return zlib.crc32(encoded).to_bytes(4)


def _json_batches(keys: Sequence[int]) -> Iterator[str]:
    """In parts, so that a large job does not keep the database from everyone else."""
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        yield msgspec.json.encode(keys[start : start + _KEYS_AT_ONCE]).decode()
