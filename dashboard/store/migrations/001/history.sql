CREATE TABLE history (
    broker TEXT NOT NULL,
    hour INTEGER NOT NULL,
    shard INTEGER NOT NULL,
    block BLOB NOT NULL,
    PRIMARY KEY (hour, broker, shard)
);

CREATE TABLE finding_events (
    at REAL NOT NULL,
    queue TEXT,
    event BLOB NOT NULL
);
CREATE INDEX finding_events_by_time ON finding_events (at);
CREATE INDEX finding_events_by_queue ON finding_events (queue, at);
