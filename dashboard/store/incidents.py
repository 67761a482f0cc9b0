"""Incidents, open and ended, and their timelines."""

from collections.abc import Callable, Iterable, Iterator, Set
from itertools import islice, starmap
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from dashboard.model.incident import Incident, IncidentEvent, LiveIncident, worst_incident_first
from dashboard.store.database import Database
from dashboard.store.held import Write

C = TypeVar("C")
KEPT_DAYS = 90
_MAX_ENDED = 100_000
_WRITTEN_AT_ONCE = 100
decode_incident = msgspec.json.Decoder(Incident).decode
decode_event = msgspec.json.Decoder(IncidentEvent).decode
_encode = msgspec.json.encode


class IncidentStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, incidents: Iterable[tuple[Incident, msgspec.Struct | None]]) -> None:
        """Each with its course, if it is open."""
        self._write(starmap(_saving, incidents))

    def add_events(self, events: Iterable[tuple[IncidentEvent, Incident]]) -> None:
        """Each with the incident as it was then."""
        self._write(starmap(_adding, events))

    def _write(self, writes: Iterator[Write]) -> None:
        """A few at a time, since thousands can open in one poll, and each is kilobytes."""
        while some := list(islice(writes, _WRITTEN_AT_ONCE)):
            self._database.write(*some)

    def still_open(self, course_type: type[C]) -> list[tuple[Incident, C]]:
        """With the course of each."""

        def decode(record: bytes, course: bytes) -> tuple[Incident, C]:
            return decode_incident(record), msgspec.json.decode(course, type=course_type)

        ended = {each.id for each in self._database.waiting("incidents") if each.ending}
        query = "SELECT record, course FROM incidents WHERE ended_at IS NULL"
        return [each for each in self._database.records(decode, query) if each[0].id not in ended]

    def get(self, incident_id: str) -> Incident | None:
        found = self._select(lambda each: each.id == incident_id, "id = ?", incident_id)
        return next(iter(found), None)

    def ended(self, since: float, until: float, queue_id: str | None, limit: int) -> list[Incident]:
        """Those that were open at some time in the range and have ended, latest ending first."""
        of_queue = "queue = ?3" if queue_id else "?3 IS NULL"
        where = f"ended_at >= ?1 AND opened_at <= ?2 AND {of_queue} ORDER BY ended_at DESC LIMIT ?4"

        def fits(each: Incident) -> bool:
            is_in_range = (each.ended_at or -1) >= since and each.opened_at <= until
            return is_in_range and queue_id in (None, each.queue)

        return self._select(fits, where, since, until, queue_id, limit)

    def ended_within(
        self, since: float, until: float, queue_ids: Set[str | None] | None, limit: int
    ) -> list[Incident]:
        """Of these queues, or of all: those whose messages vanished first, then the latest."""
        ids = None if queue_ids is None else _encode([each or "" for each in queue_ids]).decode()
        where = (
            "ended_at BETWEEN ?1 AND ?2"
            " AND (?3 IS NULL OR coalesce(queue, '') IN (SELECT value FROM json_each(?3)))"
            " AND json_valid(CAST(record AS TEXT))"
            " ORDER BY json_extract(CAST(record AS TEXT), '$.ending') = 'vanished' DESC,"
            " ended_at DESC LIMIT ?4"
        )

        def fits(each: Incident) -> bool:
            is_in_range = since <= (each.ended_at or -1) <= until
            return is_in_range and (queue_ids is None or each.queue in queue_ids)

        return self._select(fits, where, since, until, ids, limit)

    def open_at(self, broker: str, at: float) -> tuple[LiveIncident, ...]:
        """Each as it was at its last event before that time, worst first."""
        query = (
            "SELECT (SELECT record FROM incident_events WHERE incident = id AND at <= ?1"
            " ORDER BY at DESC, rowid DESC LIMIT 1) FROM incidents"
            " WHERE (ended_at IS NULL OR ended_at > ?1) AND opened_at <= ?1 AND broker = ?2"
        )
        found = map(LiveIncident, self._database.records(decode_incident, query, at, broker))
        return tuple(sorted(found, key=worst_incident_first))

    def timeline(self, incident_id: str) -> list[IncidentEvent]:
        query = "SELECT event FROM incident_events WHERE incident = ? ORDER BY at, rowid"
        waiting = self._database.waiting(f"timeline {incident_id}")
        stored = self._database.records(decode_event, query, incident_id)
        return stored + [each for each in waiting if each not in stored]

    def prune(self, now: float) -> None:
        old = (
            "SELECT id FROM incidents WHERE ended_at < ?1 OR ended_at < (SELECT ended_at"
            " FROM incidents WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 1 OFFSET ?2)"
        )
        limits = now - KEPT_DAYS * 86_400, _MAX_ENDED
        self._database.try_together(
            (f"DELETE FROM incident_events WHERE incident IN ({old})", [limits]),
            (f"DELETE FROM incidents WHERE id IN ({old})", [limits]),
        )

    def _select(
        self, fits: Callable[[Incident], bool], where: str, *values: object
    ) -> list[Incident]:
        """`fits` says what `where` does, of those that are not stored yet. They come first."""
        waiting = {each.id: each for each in reversed(self._database.waiting("incidents"))}
        query = f"SELECT record FROM incidents WHERE {where}"
        stored = self._database.records(decode_incident, query, *values)
        return [*filter(fits, waiting.values()), *(i for i in stored if i.id not in waiting)]


def _saving(incident: Incident, course: msgspec.Struct | None) -> Write:
    place = incident.id, incident.broker, incident.queue
    times = incident.opened_at, incident.ended_at
    row = *place, *times, _encode(incident), course and _encode(course)
    statement = "REPLACE INTO incidents VALUES (?, ?, ?, ?, ?, ?, ?)", [row]
    return Write([statement], "incidents", incident.id, record=incident)


def _adding(event: IncidentEvent, incident: Incident) -> Write:
    """Without what a page of the past does not show of the incident."""
    then = replace(incident, remedy=None, findings=(), cleared=(), as_of=event.at)
    row = incident.id, event.at, _encode(event), _encode(then)
    statement = "INSERT INTO incident_events VALUES (?, ?, ?, ?)", [row]
    return Write([statement], f"timeline {incident.id}", record=event)
