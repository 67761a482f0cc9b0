-- The audit record. A job's row is rewritten as it runs.
CREATE TABLE activity (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    at REAL NOT NULL,
    queue TEXT,
    is_open INTEGER NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX activity_by_queue ON activity (queue, at);

-- The message comes last, so that sizes and states are read without it.
CREATE TABLE trash (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    at REAL NOT NULL,
    size INTEGER NOT NULL,
    unsure INTEGER NOT NULL,
    message BLOB NOT NULL
);
CREATE INDEX trash_by_job ON trash (job, key, size);
CREATE INDEX trash_by_time ON trash (at, size);
