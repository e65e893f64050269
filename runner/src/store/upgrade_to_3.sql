-- From format 2 to format 3, in which retention counts each team by itself. No row is rewritten.
BEGIN;

CREATE INDEX jobs_by_team ON jobs (team, ended) WHERE ended IS NOT NULL;
CREATE INDEX logs_by_team ON jobs (team, ended) WHERE ended IS NOT NULL AND log_bytes > 0;
CREATE INDEX patches_by_team ON jobs (team, ended) WHERE ended IS NOT NULL AND patch_bytes > 0;
DROP INDEX logs_by_end;
DROP INDEX patches_by_end;

CREATE TABLE team_totals (
    team TEXT PRIMARY KEY,
    records INTEGER NOT NULL,
    logs INTEGER NOT NULL,
    patches INTEGER NOT NULL
);
INSERT INTO team_totals
    SELECT team, total(record_bytes), total(log_bytes), total(patch_bytes) FROM jobs GROUP BY team;
CREATE TRIGGER count_team_change AFTER UPDATE OF record_bytes, log_bytes, patch_bytes ON jobs BEGIN
    INSERT OR IGNORE INTO team_totals VALUES (new.team, 0, 0, 0);
    UPDATE team_totals SET
        records = records + new.record_bytes - old.record_bytes,
        logs = logs + new.log_bytes - old.log_bytes,
        patches = patches + new.patch_bytes - old.patch_bytes
    WHERE team = new.team;
END;
CREATE TRIGGER count_team_removal AFTER DELETE ON jobs BEGIN
    UPDATE team_totals SET
        records = records - old.record_bytes,
        logs = logs - old.log_bytes,
        patches = patches - old.patch_bytes
    WHERE team = old.team;
END;

PRAGMA user_version = 3;
COMMIT;
