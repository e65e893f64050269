-- Rewritten as a run goes on, so it holds nothing large until the end.
CREATE TABLE runs (
    id         TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    status     TEXT NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    -- Its nearest deadline.
    due_ms     INTEGER,
    ending     TEXT
) STRICT;

CREATE INDEX due ON runs (due_ms) WHERE due_ms IS NOT NULL;

-- With its events, all that is needed to rebuild a run.
CREATE TABLE starts (
    run   TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    spec  BLOB NOT NULL,
    start TEXT NOT NULL,
    setup TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    run   TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    seq   INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;

-- For people. It is written with the events, and never read back into a run.
CREATE TABLE steps (
    run        TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    began_ms   INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    -- The deadline of a question that is open.
    asks_until INTEGER,
    record     TEXT NOT NULL,
    PRIMARY KEY (run, number)
) STRICT;

CREATE INDEX inbox ON steps (asks_until) WHERE asks_until IS NOT NULL;
