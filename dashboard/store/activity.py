"""The audit record: every job, and every other act that someone may have to answer for."""

import msgspec
from msgspec.structs import replace

from dashboard.model.jobs import Act, Job
from dashboard.store.database import Database

_KEPT_SECONDS = 400 * 86_400
_record = msgspec.json.Decoder(Job | Act)


class ActivityStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.version = 0

    def save(self, record: Job | Act, *, durable: bool = False) -> None:
        is_open = isinstance(record, Job) and not record.is_settled
        record = replace(record, found=[]) if isinstance(record, Job) else record
        # A deleted database file stops a job from starting, but not from recording its end.
        has_ended = isinstance(record, Job) and record.state != "running"
        with self._database.transaction(durable=durable, must_last=not has_ended) as sql:
            sql.execute(
                "INSERT INTO activity (id, at, queue, is_open, record) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (id) DO UPDATE"
                " SET is_open = excluded.is_open, record = excluded.record",
                (record.id, record.started_at, record.queue, is_open, msgspec.json.encode(record)),
            )
            self.version += 1

    def job(self, job_id: str) -> Job | None:
        return next(iter(self._jobs("id = ?", job_id)), None)

    def unsettled_jobs(self) -> list[Job]:
        return self._jobs("is_open", limit=-1)

    def jobs_since(self, since: float, queue_id: str | None = None) -> list[Job]:
        """Newest first."""
        if queue_id:
            return self._jobs("queue = ? AND at >= ?", queue_id, since)
        return self._jobs("at >= ?", since)

    def between(self, since: float, until: float) -> list[Job | Act]:
        """All of them, oldest first."""
        return self._select("at BETWEEN ? AND ?", since, until, limit=-1)[::-1]

    def latest(self, limit: int, skip: int = 0) -> list[Job | Act]:
        return self._select("1", limit=limit, skip=skip)

    def prune(self, now: float) -> None:
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM activity WHERE at < ?", (now - _KEPT_SECONDS,))

    def _jobs(self, where: str, *values: object, limit: int = 200) -> list[Job]:
        return [each for each in self._select(where, *values, limit=limit) if isinstance(each, Job)]

    def _select(self, where: str, *values: object, limit: int, skip: int = 0) -> list[Job | Act]:
        query = f"SELECT record FROM activity WHERE {where} ORDER BY number DESC LIMIT ? OFFSET ?"
        rows = self._database.rows(query, *values, limit, skip)
        return [_record.decode(record) for (record,) in rows]
