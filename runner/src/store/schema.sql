BEGIN;

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    connection TEXT NOT NULL,
    state TEXT NOT NULL,
    idempotency_key TEXT,
    request_hash TEXT,
    ended INTEGER, -- milliseconds since 1970
    record_bytes INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0,
    patch_bytes INTEGER NOT NULL DEFAULT 0,
    brief TEXT NOT NULL, -- the job without its result and error
    whole TEXT           -- the job, once it has ended
);
CREATE INDEX jobs_by_key ON jobs (team, idempotency_key, id) WHERE idempotency_key IS NOT NULL;
CREATE INDEX jobs_by_state ON jobs (state, id);
CREATE INDEX jobs_by_end ON jobs (ended) WHERE ended IS NOT NULL;
CREATE INDEX logs_by_end ON jobs (ended) WHERE log_bytes > 0;
CREATE INDEX patches_by_end ON jobs (ended) WHERE patch_bytes > 0;

-- Kept up by triggers, so that checking the retention limits costs the same however much is stored.
CREATE TABLE totals (records INTEGER NOT NULL, logs INTEGER NOT NULL, patches INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0);
CREATE TRIGGER count_change AFTER UPDATE ON jobs BEGIN
    UPDATE totals SET
        records = records + new.record_bytes - old.record_bytes,
        logs = logs + new.log_bytes - old.log_bytes,
        patches = patches + new.patch_bytes - old.patch_bytes;
END;
CREATE TRIGGER count_removal AFTER DELETE ON jobs BEGIN
    UPDATE totals SET
        records = records - old.record_bytes,
        logs = logs - old.log_bytes,
        patches = patches - old.patch_bytes;
END;

PRAGMA user_version = 1;
COMMIT;
