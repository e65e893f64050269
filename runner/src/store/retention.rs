//! Applies the policy's `[retention]` limits, by deleting the oldest records, logs and patches.
//!
//! The runner's upkeep calls this every second. It never touches a job that has not ended, nor the
//! audit log. Any row may be damaged, and that must not stop retention.
//!
//! When a limit is passed, the team that holds the most loses its oldest. So a team that holds no more
//! than an equal part of a limit never loses anything to another.
//!
//! A patch *waits* unless it has been pushed, or its command failed. Such a patch may be the only
//! copy of someone's work. So other patches and records make room before it does, and its removal is reported.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension};
use sandstep_audit::{Event, Kind};
use sandstep_policy::Retention;
use sandstep_state::rows::{RowError, column_text};
use sandstep_state::{Artifacts, AuditLog, StoreError};

use super::database::{Priority, is_upgraded};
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
    fn delete_one(&mut self) -> Result<bool, RowError> {
        let expiry_ms = Timestamp::now().as_millisecond() - self.limits.age.as_millis() as i64;
        if let Some(job) = oldest_jobs(self.connection, Stored::Records, None, 1)?.pop()
            && job.ended_ms < expiry_ms
        {
            return self.delete_job(&job, "retention.age");
        }

        for team in self.teams_over_their_cap()? {
            let limit = "the team's max_artifacts_bytes";
            if self.delete_oldest(Stored::Logs, Some(&team), limit)?
                || self.delete_oldest(Stored::Patches, Some(&team), limit)?
            {
                return Ok(true);
            }
        }

        let Retention { records_bytes, logs_bytes, patches_bytes, .. } = self.limits;
        for (stored, max_bytes) in [
            (Stored::Records, records_bytes),
            (Stored::Logs, logs_bytes),
            (Stored::Patches, patches_bytes),
        ] {
            if self.delete_one_if_over(stored, max_bytes)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn delete_one_if_over(&mut self, stored: Stored, max_bytes: u64) -> Result<bool, RowError> {
        let column = stored.total_column();
        let sql = format!("SELECT {column} > ? FROM totals");
        if !self.connection.prepare_cached(&sql)?.query_row([max_bytes], |row| row.get(0))? {
            return Ok(false);
        }
        let limit = format!("retention.{column}_bytes");
        // The logs of jobs that have lost their record belong to no team, and nobody can ask for them.
        let no_team = Value::from(String::new());
        if stored == Stored::Logs && self.delete_oldest(stored, Some(&no_team), &limit)? {
            return Ok(true);
        }
        // Tables of an older format do not count the teams. A full disk may have kept them from their
        // upgrade. And damage can leave a team's total with no rows behind it.
        if is_upgraded(self.connection)? {
            let sql = format!("SELECT team FROM team_totals ORDER BY {column} DESC LIMIT 1");
            let team = self.connection.prepare_cached(&sql)?.query_row([], |row| row.get(0));
            if self.delete_oldest(stored, team.optional()?.as_ref(), &limit)? {
                return Ok(true);
            }
        }
        self.delete_oldest(stored, None, &limit)
    }

    fn teams_over_their_cap(&self) -> Result<Vec<Value>, RowError> {
        let mut teams = Vec::new();
        if self.limits.team_bytes.is_empty() || !is_upgraded(self.connection)? {
            return Ok(teams);
        }
        let sql = "SELECT 1 FROM team_totals WHERE team = ? AND logs + patches > ?";
        let mut query = self.connection.prepare_cached(sql)?;
        for (team, max_bytes) in &self.limits.team_bytes {
            if query.exists((team, max_bytes))? {
                teams.push(team.clone().into());
            }
        }
        Ok(teams)
    }

    /// With no `team`, it takes the oldest of any. `limit` names the setting that requires this.
    fn delete_oldest(
        &mut self,
        stored: Stored,
        team: Option<&Value>,
        limit: &str,
    ) -> Result<bool, RowError> {
        let Some(job) = self.choose(stored, team)? else { return Ok(false) };
        let sql = match stored {
            Stored::Records => return self.delete_job(&job, limit),
            Stored::Logs => {
                self.artifacts.discard_log_blocking(&job.id);
                "UPDATE jobs SET log_bytes = 0 WHERE rowid = ?"
            }
            Stored::Patches => {
                self.discard_patch(&job, limit);
                "UPDATE jobs SET patch_bytes = 0 WHERE rowid = ?"
            }
        };
        change_row(self.connection, sql, &job)
    }

    /// The oldest job, or the oldest that can lose what is `stored` without losing a waiting patch.
    fn choose(&self, stored: Stored, team: Option<&Value>) -> Result<Option<EndedJob>, RowError> {
        let oldest = oldest_jobs(self.connection, stored, team, 1)?.pop();
        if stored == Stored::Logs || !oldest.as_ref().is_some_and(|job| self.has_waiting_patch(job))
        {
            return Ok(oldest);
        }
        let older_ones = oldest_jobs(self.connection, stored, team, MAX_SEARCHED_PATCHES)?;
        Ok(older_ones.into_iter().find(|job| !self.has_waiting_patch(job)).or(oldest))
    }

    fn has_waiting_patch(&self, job: &EndedJob) -> bool {
        job.has_patch && !self.artifacts.is_patch_spare_blocking(&job.id)
    }

    fn delete_job(&mut self, job: &EndedJob, limit: &str) -> Result<bool, RowError> {
        self.artifacts.discard_log_blocking(&job.id);
        self.discard_patch(job, limit);
        self.artifacts.discard_result_blocking(&job.id);
        self.artifacts.discard_provenance_blocking(&job.id);
        self.artifacts.discard_result_copy_blocking(&job.id);
        change_row(self.connection, "DELETE FROM jobs WHERE rowid = ?", job)
    }

    fn discard_patch(&mut self, job: &EndedJob, limit: &str) {
        if self.has_waiting_patch(job) {
            tracing::warn!(job = job.id, limit, "retention removes a patch that was never pushed");
            self.removed.push(Event {
                event: Kind::PatchRemoved,
                job_id: Some(job.id.clone()),
                team: Some(job.team.clone()),
                connection: Some(job.connection.clone()),
                reason: Some(format!("it was never pushed, and was past {limit}")),
                ..Event::default()
            });
        }
        self.artifacts.discard_patch_blocking(&job.id);
    }
}

/// The kinds of thing that have a limit of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stored {
    Records,
    Logs,
    Patches,
}

impl Stored {
    fn total_column(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::Logs => "logs",
            Self::Patches => "patches",
        }
    }

    /// Selects the rows that have one. The indexes have the same conditions.
    fn condition(self) -> &'static str {
        match self {
            Self::Records => "ended IS NOT NULL",
            Self::Logs => "ended IS NOT NULL AND log_bytes > 0",
            Self::Patches => "ended IS NOT NULL AND patch_bytes > 0",
        }
    }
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

/// Finds the `count` jobs that ended first, among those that have something `stored`. `ended` is cast,
/// so that a damaged value causes no error.
fn oldest_jobs(
    connection: &Connection,
    stored: Stored,
    team: Option<&Value>,
    count: usize,
) -> rusqlite::Result<Vec<EndedJob>> {
    let condition = stored.condition();
    let of_team = if team.is_some() { "AND team = ?" } else { "" };
    let mut query = connection.prepare_cached(&format!(
        "SELECT rowid, id, team, connection, coalesce(CAST(ended AS INTEGER), 0),
         coalesce(patch_bytes > 0, 0) FROM jobs WHERE {condition} {of_team} ORDER BY ended LIMIT {count}"
    ))?;
    let jobs = query.query_map(rusqlite::params_from_iter(team), |row| {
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
fn change_row(connection: &Connection, sql: &str, job: &EndedJob) -> Result<bool, RowError> {
    let changed_rows = connection.prepare_cached(sql)?.execute([job.rowid])?;
    Ok(changed_rows > 0)
}
