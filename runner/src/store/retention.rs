//! Applies the policy's `[retention]` limits, by deleting the oldest records, logs and patches.
//!
//! The runner's upkeep calls this every second. It never touches a job that has not ended, nor the
//! audit log. Any row may be damaged, and that must not stop retention.
//!
//! A patch *waits* unless it has been pushed, or its command failed. Such a patch may be the only
//! copy of someone's work. So other patches make room before it does, and its removal is reported.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::Connection;
use sandstep_audit::{Event, Kind};
use sandstep_policy::Retention;
use sandstep_state::rows::{RowError, column_text};
use sandstep_state::{Artifacts, AuditLog, StoreError};

use super::database::Priority;
use super::records::Records;

/// How long one batch of deletions holds the database. Running jobs get it between two batches.
const MAX_BATCH_TIME: Duration = Duration::from_millis(10);
/// How many of the oldest patches are searched for one that does not wait.
const MAX_SEARCHED_PATCHES: usize = 1000;

/// The entries for the audit log about waiting patches that have been removed.
#[derive(Default)]
#[must_use]
pub struct RemovedPatches(Vec<Event>);

impl RemovedPatches {
    /// Writes the entries. The runner's own log has each removal already.
    pub async fn record(self, audit: &AuditLog) -> Result<(), StoreError> {
        if self.0.is_empty() { Ok(()) } else { audit.record_all(self.0).await }
    }
}

impl Records {
    /// Deletes until what is stored is within `limits`. Even after an error, `removed` has the
    /// waiting patches that are gone.
    pub async fn apply_retention(
        &self,
        limits: &Retention,
        removed: &mut RemovedPatches,
    ) -> Result<(), StoreError> {
        loop {
            let artifacts = self.artifacts.clone();
            let limits = limits.clone();
            let run_batch = move |connection: &Connection| {
                let mut batch = Batch { connection, artifacts, limits, removed: Vec::new() };
                Ok((batch.run(), batch.removed))
            };
            let (outcome, events) = self.database.run(Priority::Runner, run_batch).await?;
            removed.0.extend(events);
            let may_be_more = outcome.map_err(|error| self.database.explain(error))?;
            if !may_be_more {
                return Ok(());
            }
        }
    }
}

/// The deletions of one transaction.
struct Batch<'a> {
    connection: &'a Connection,
    artifacts: Artifacts,
    limits: Retention,
    removed: Vec<Event>,
}

impl Batch<'_> {
    /// Deletes for up to [`MAX_BATCH_TIME`], and returns whether there may be more to delete.
    fn run(&mut self) -> Result<bool, RowError> {
        let began = Instant::now();
        let transaction = self.connection.unchecked_transaction()?;
        let mut may_be_more = true;
        while may_be_more && began.elapsed() < MAX_BATCH_TIME {
            may_be_more = self.delete_one()?;
        }
        transaction.commit()?;
        Ok(may_be_more)
    }

    /// Deletes one job, log or patch if a limit requires it, and returns whether it did.
    ///
    /// Files are deleted before their row is changed. After a crash in between, the row is still
    /// there for the next try; in the other order, the files would be left with no row.
    fn delete_one(&mut self) -> rusqlite::Result<bool> {
        let connection = self.connection;
        let over_limit = compare_totals(connection, &self.limits)?;
        let expiry_ms = Timestamp::now().as_millisecond() - self.limits.age.as_millis() as i64;

        if let Some(job) = oldest_jobs(connection, "ended IS NOT NULL", 1)?.pop()
            && (job.ended_ms < expiry_ms || over_limit.records)
        {
            self.artifacts.discard_log_blocking(&job.id);
            self.discard_patch(
                &job,
                if job.ended_ms < expiry_ms { "age" } else { "records_bytes" },
            );
            self.artifacts.discard_result_blocking(&job.id);
            self.artifacts.discard_provenance_blocking(&job.id);
            return change_row(connection, "DELETE FROM jobs WHERE rowid = ?", &job);
        }
        if over_limit.logs
            && let Some(job) = oldest_jobs(connection, "log_bytes > 0", 1)?.pop()
        {
            self.artifacts.discard_log_blocking(&job.id);
            return change_row(connection, "UPDATE jobs SET log_bytes = 0 WHERE rowid = ?", &job);
        }
        if !over_limit.patches {
            return Ok(false);
        }
        let oldest = oldest_jobs(connection, "patch_bytes > 0", MAX_SEARCHED_PATCHES)?;
        let spare = oldest.iter().find(|job| self.artifacts.is_patch_spare_blocking(&job.id));
        let Some(job) = spare.or(oldest.first()) else { return Ok(false) };
        self.discard_patch(job, "patches_bytes");
        change_row(connection, "UPDATE jobs SET patch_bytes = 0 WHERE rowid = ?", job)
    }

    /// `limit` is the key of `[retention]` that requires this.
    fn discard_patch(&mut self, job: &EndedJob, limit: &str) {
        if job.has_patch && !self.artifacts.is_patch_spare_blocking(&job.id) {
            tracing::warn!(job = job.id, limit, "retention removes a patch that was never pushed");
            self.removed.push(Event {
                event: Kind::PatchRemoved,
                job_id: Some(job.id.clone()),
                team: Some(job.team.clone()),
                connection: Some(job.connection.clone()),
                reason: Some(format!("it was never pushed, and was past retention.{limit}")),
                ..Event::default()
            });
        }
        self.artifacts.discard_patch_blocking(&job.id);
    }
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
    team: String,
    connection: String,
    /// When the job ended, in milliseconds since 1970.
    ended_ms: i64,
    has_patch: bool,
}

/// Finds the `count` jobs that ended first, among those that meet an SQL `condition`. Each condition
/// that is used has an index. `ended` is cast, so that a damaged value causes no error.
fn oldest_jobs(
    connection: &Connection,
    condition: &'static str,
    count: usize,
) -> rusqlite::Result<Vec<EndedJob>> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT rowid, id, team, connection, coalesce(CAST(ended AS INTEGER), 0),
         coalesce(patch_bytes > 0, 0) FROM jobs WHERE {condition} ORDER BY ended LIMIT ?"
    ))?;
    let jobs = query.query_map([count], |row| {
        Ok(EndedJob {
            rowid: row.get(0)?,
            id: column_text(row, 1),
            team: column_text(row, 2),
            connection: column_text(row, 3),
            ended_ms: row.get(4)?,
            has_patch: row.get(5)?,
        })
    })?;
    jobs.collect()
}

/// Runs `sql` on the job's row, and returns whether that changed the row.
fn change_row(connection: &Connection, sql: &str, job: &EndedJob) -> rusqlite::Result<bool> {
    let changed_rows = connection.prepare_cached(sql)?.execute([job.rowid])?;
    Ok(changed_rows > 0)
}
