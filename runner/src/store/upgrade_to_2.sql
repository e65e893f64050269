-- From format 1 to format 2. No row is rewritten, and every row of format 1 stays valid.
BEGIN;

-- Set when the result is too large for `whole`, and lies in the file `artifacts/ID.result`.
ALTER TABLE jobs ADD COLUMN result_bytes INTEGER;
-- For such a result: whether a repeat of the request is another try.
ALTER TABLE jobs ADD COLUMN retryable INTEGER;
-- How much the step printed, which is more than its log may hold.
ALTER TABLE jobs ADD COLUMN output_bytes INTEGER;

CREATE INDEX jobs_by_connection ON jobs (connection, id);
CREATE INDEX jobs_by_connection_and_state ON jobs (connection, state, id);

PRAGMA user_version = 2;
COMMIT;
