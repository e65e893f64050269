BEGIN IMMEDIATE;

CREATE TABLE cached (
    -- A hash of the connection, the service, the action and the key.
    key        TEXT PRIMARY KEY,
    expires_ms INTEGER NOT NULL,
    bytes      INTEGER NOT NULL,
    value      TEXT NOT NULL
) STRICT;

CREATE INDEX cached_by_expiry ON cached (expires_ms, bytes);

-- Only the files listed here are ever deleted.
CREATE TABLE records (
    path       TEXT PRIMARY KEY,
    expires_ms INTEGER NOT NULL,
    -- The key of the step that writes it, which may be run again after a crash.
    writer     TEXT NOT NULL
) STRICT;

CREATE INDEX records_by_expiry ON records (expires_ms);

PRAGMA user_version = 1;

COMMIT;
