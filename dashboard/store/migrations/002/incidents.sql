-- An incident's row is rewritten as it goes on. `course` is what only an open one needs.
CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    broker TEXT NOT NULL,
    queue TEXT,
    opened_at REAL NOT NULL,
    ended_at REAL,
    record BLOB NOT NULL,
    course BLOB
);
CREATE INDEX incidents_by_end ON incidents (ended_at, opened_at);
CREATE INDEX incidents_by_queue ON incidents (queue, opened_at);

-- A line of a timeline, with the incident as it was just then.
CREATE TABLE incident_events (
    incident TEXT NOT NULL,
    at REAL NOT NULL,
    event BLOB NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX incident_events_by_incident ON incident_events (incident, at);
