CREATE TABLE memory (
    owner TEXT NOT NULL,
    topic TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (owner, topic, key)
) WITHOUT ROWID;
