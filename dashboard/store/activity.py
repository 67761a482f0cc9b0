"""The audit record: every job, and every other act that someone may have to answer for."""

import logging
import math
import sqlite3
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from dashboard.model.jobs import Act, Job
from dashboard.store.database import Database, Statement
from dashboard.store.held import Write

log = logging.getLogger(__name__)
_KEPT_SECONDS = 400 * 86_400
# A job is also kept in the table `memory`, so that one damaged page cannot orphan its trash.
SPARE_JOBS = "memory WHERE owner = '' AND topic = 'jobs'"
decode_record: Callable[[bytes | str], Job | Act] = msgspec.json.Decoder(Job | Act).decode
_Fits = Callable[[Job | Act], bool]


class ActivityStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.version = 0

    def begin(self, job: Job) -> None:
        """Raises `StorageFailed` unless the job is on disk, from where a restart will find it."""
        with self._database.transaction(durable=True) as sql:
            for statement in saving(job, with_spare=True):
                sql.executemany(*statement)
            self.version += 1

    def save(self, record: Job | Act, *, durable: bool = False) -> None:
        """While the data folder does not work it waits in memory, and is read from there."""
        is_job = isinstance(record, Job)
        record = replace(record, found=[]) if isinstance(record, Job) else record
        statements = saving(record, with_spare=is_job and durable)
        write = Write(statements, "activity", record.id, record, is_vital=is_job, is_audit=True)
        if not self._database.write(write, durable=durable) and durable:
            said = f"{record.user}: {record.summary}. {getattr(record, 'detail', '')}".strip()
            log.warning("Not yet in the audit record: %r", said)
        self.version += 1

    def job(self, job_id: str) -> Job | None:
        records = self._select(lambda each: each.id == job_id, "id = ?", job_id)
        spare = f"SELECT value FROM {SPARE_JOBS} AND key = ?"
        records = records or self._database.records(decode_record, spare, job_id)
        return next((each for each in records if isinstance(each, Job)), None)

    def unsettled_jobs(self) -> list[Job]:
        return self._jobs(_is_open, "is_open", limit=-1)

    def jobs_since(
        self, since: float, queue_id: str | None = None, until: float = math.inf
    ) -> list[Job]:
        """The latest 200, newest first."""

        def fits(each: Job | Act) -> bool:
            return since <= each.started_at <= until and queue_id in (None, each.queue)

        if queue_id:
            return self._jobs(fits, "queue = ? AND at BETWEEN ? AND ?", queue_id, since, until)
        return self._jobs(fits, "at BETWEEN ? AND ?", since, until)

    def between(self, since: float, until: float) -> list[Job | Act]:
        """All of them, oldest first."""
        return self._select(
            lambda each: since <= each.started_at <= until, "at BETWEEN ? AND ?", since, until
        )[::-1]

    def latest(self, limit: int, skip: int = 0) -> list[Job | Act]:
        if self._database.waiting("activity"):
            return self._select(bool, "1", limit=skip + limit)[skip:]
        return self._select(bool, "1", limit=limit, skip=skip)

    def prune(self, now: float) -> None:
        has_no_trash = "NOT EXISTS (SELECT 1 FROM trash WHERE job = memory.key)"
        has_ended = "NOT EXISTS (SELECT 1 FROM activity WHERE id = memory.key AND is_open)"
        self._database.try_together(
            ("DELETE FROM activity WHERE at < ?", [(now - _KEPT_SECONDS,)]),
            (f"DELETE FROM {SPARE_JOBS} AND {has_no_trash} AND {has_ended}", [()]),
        )

    def _jobs(self, fits: _Fits, where: str, *values: object, limit: int = 200) -> list[Job]:
        found = self._select(fits, where, *values, limit=limit)
        return [each for each in found if isinstance(each, Job)]

    def _select(
        self, fits: _Fits, where: str, *values: object, limit: int = -1, skip: int = 0
    ) -> list[Job | Act]:
        """`fits` says what `where` does, of the records that are not stored yet."""
        waiting = {each.id: each for each in self._database.waiting("activity")}
        query = f"SELECT record FROM activity WHERE {where} ORDER BY number DESC LIMIT ? OFFSET ?"
        stored = self._database.records(decode_record, query, *values, limit, skip)
        if not waiting:
            return stored
        found = [*filter(fits, waiting.values()), *(r for r in stored if r.id not in waiting)]
        found.sort(key=lambda each: each.started_at, reverse=True)
        return found if limit < 0 else found[:limit]


def _is_open(record: Job | Act) -> bool:
    return isinstance(record, Job) and not record.is_settled


def rewrite(sql: sqlite3.Connection, record: Job | Act) -> None:
    """In a file that is being made, and that no `ActivityStore` has open."""
    for statement in saving(record, with_spare=False):
        sql.executemany(*statement)


def saving(record: Job | Act, *, with_spare: bool) -> list[Statement]:
    encoded = msgspec.json.encode(record)
    return [
        (
            "INSERT INTO activity (id, at, queue, is_open, record) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET is_open = excluded.is_open, record = excluded.record",
            [(record.id, record.started_at, record.queue, _is_open(record), encoded)],
        ),
        (
            "REPLACE INTO memory VALUES ('', 'jobs', ?, ?)",
            [(record.id, encoded.decode())] if with_spare else [],
        ),
    ]
