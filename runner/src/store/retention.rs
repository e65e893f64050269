//! Applies the policy's `[retention]` limits, by deleting the oldest records, logs and patches.
//!
//! The runner's upkeep calls this every second. It never touches a job that has not ended, nor the
//! audit log. Any row may be damaged, and that must not stop retention.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use sandstep_policy::Retention;
use sandstep_state::rows::{RowError, column_text};
use sandstep_state::{Artifacts, StoreError};

use super::database::Priority;
use super::records::Records;

/// How long one batch of deletions holds the database. Running jobs get it between two batches.
const MAX_BATCH_TIME: Duration = Duration::from_millis(10);

impl Records {
    /// Deletes until what is stored is within `limits`.
    pub async fn apply_retention(&self, limits: &Retention) -> Result<(), StoreError> {
        loop {
            let artifacts = self.artifacts.clone();
            let limits = limits.clone();
            let batch =
                move |connection: &Connection| delete_batch(connection, &artifacts, &limits);
            let may_be_more = self.database.run(Priority::Runner, batch).await?;
            if !may_be_more {
                return Ok(());
            }
        }
    }
}

/// Deletes for up to [`MAX_BATCH_TIME`], and returns whether there may be more to delete.
fn delete_batch(
    connection: &Connection,
    artifacts: &Artifacts,
    limits: &Retention,
) -> Result<bool, RowError> {
    let began = Instant::now();
    let transaction = connection.unchecked_transaction()?;
    let mut may_be_more = true;
    while may_be_more && began.elapsed() < MAX_BATCH_TIME {
        may_be_more = delete_one(connection, artifacts, limits)?;
    }
    transaction.commit()?;
    Ok(may_be_more)
}

/// Deletes one job, log or patch if a limit requires it, and returns whether it did.
///
/// Files are deleted before their row is changed. After a crash in between, the row is still there
/// for the next try; in the other order, the files would be left with no row.
fn delete_one(
    connection: &Connection,
    artifacts: &Artifacts,
    limits: &Retention,
) -> rusqlite::Result<bool> {
    let over_limit = compare_totals(connection, limits)?;
    let expiry_ms = Timestamp::now().as_millisecond() - limits.age.as_millis() as i64;

    if let Some(job) = oldest_job(connection, "ended IS NOT NULL")?
        && (job.ended_ms < expiry_ms || over_limit.records)
    {
        artifacts.discard_log_blocking(&job.id);
        artifacts.discard_patch_blocking(&job.id);
        artifacts.discard_result_blocking(&job.id);
        return change_row(connection, "DELETE FROM jobs WHERE rowid = ?", &job);
    }
    if over_limit.logs
        && let Some(job) = oldest_job(connection, "log_bytes > 0")?
    {
        artifacts.discard_log_blocking(&job.id);
        return change_row(connection, "UPDATE jobs SET log_bytes = 0 WHERE rowid = ?", &job);
    }
    if over_limit.patches
        && let Some(job) = oldest_job(connection, "patch_bytes > 0")?
    {
        artifacts.discard_patch_blocking(&job.id);
        return change_row(connection, "UPDATE jobs SET patch_bytes = 0 WHERE rowid = ?", &job);
    }
    Ok(false)
}

/// Which of the three totals are over their limit.
struct OverLimit {
    records: bool,
    logs: bool,
    patches: bool,
}

fn compare_totals(connection: &Connection, limits: &Retention) -> rusqlite::Result<OverLimit> {
    let sql = "SELECT records > ?, logs > ?, patches > ? FROM totals";
    let max_bytes = [limits.records_bytes, limits.logs_bytes, limits.patches_bytes];
    connection.prepare_cached(sql)?.query_row(max_bytes, |row| {
        Ok(OverLimit { records: row.get(0)?, logs: row.get(1)?, patches: row.get(2)? })
    })
}

struct EndedJob {
    /// SQLite's own number for the row, which finds it even if its `id` is damaged.
    rowid: i64,
    id: String,
    /// When the job ended, in milliseconds since 1970.
    ended_ms: i64,
}

/// Finds the job that ended first, among those that meet an SQL `condition`. Each condition that is
/// used has an index. `ended` is cast, so that a damaged value causes no error.
fn oldest_job(
    connection: &Connection,
    condition: &'static str,
) -> rusqlite::Result<Option<EndedJob>> {
    let sql = format!(
        "SELECT rowid, id, coalesce(CAST(ended AS INTEGER), 0) FROM jobs WHERE {condition}
         ORDER BY ended LIMIT 1"
    );
    let found = connection.prepare_cached(&sql)?.query_row([], |row| {
        Ok(EndedJob { rowid: row.get(0)?, id: column_text(row, 1), ended_ms: row.get(2)? })
    });
    found.optional()
}

/// Runs `sql` on the job's row, and returns whether that changed the row.
fn change_row(connection: &Connection, sql: &str, job: &EndedJob) -> rusqlite::Result<bool> {
    let changed_rows = connection.prepare_cached(sql)?.execute([job.rowid])?;
    Ok(changed_rows > 0)
}
