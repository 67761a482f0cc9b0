-- The table `history` stays as it is, and is read until its week has passed. Rewriting it would
-- hold up the start for minutes.

-- One broker over one period of 5, 60 or 900 seconds. A period of 0 is its last reading.
CREATE TABLE history_frames (
    broker TEXT NOT NULL,
    seconds INTEGER NOT NULL,
    start INTEGER NOT NULL,
    poll BLOB NOT NULL,
    PRIMARY KEY (broker, seconds, start)
);
CREATE INDEX history_frames_by_time ON history_frames (start);

-- A frame's figures, for a run of slots.
CREATE TABLE history_blocks (
    broker TEXT NOT NULL,
    seconds INTEGER NOT NULL,
    start INTEGER NOT NULL,
    number INTEGER NOT NULL,
    block BLOB NOT NULL,
    PRIMARY KEY (broker, seconds, start, number)
);
CREATE TRIGGER history_blocks_go_with_their_frame AFTER DELETE ON history_frames BEGIN
    DELETE FROM history_blocks
    WHERE broker = old.broker AND seconds = old.seconds AND start = old.start;
END;

-- Which queue or group had a slot when. `until` is infinite while it still has it.
CREATE TABLE history_slots (
    broker TEXT NOT NULL,
    slot INTEGER NOT NULL,
    since REAL NOT NULL,
    until REAL NOT NULL,
    queue TEXT NOT NULL,
    group_name TEXT,
    description BLOB,
    PRIMARY KEY (broker, slot, since)
);
CREATE INDEX history_slots_by_queue ON history_slots (queue);
CREATE INDEX history_slots_by_time ON history_slots (broker, until, since);

-- A stretch of polls that all succeeded, or all failed in the same way.
CREATE TABLE history_spans (
    broker TEXT NOT NULL,
    since REAL NOT NULL,
    until REAL NOT NULL,
    state TEXT NOT NULL,
    error TEXT,
    PRIMARY KEY (broker, since, state)
) WITHOUT ROWID;
