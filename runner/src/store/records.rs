//! The job records: one row of SQLite for each job, from its arrival until retention removes it.
//!
//! `jobs` adds and finishes the rows, and looks them up for the API. Ids, keys and filters come
//! from callers, so they reach SQLite only as bound parameters. A lookup takes a [`Scope`], and
//! finds only the jobs of the teams in it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use sandstep_protocol::{Job, JobState};
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::rows::{Detail, RowError, column_text, find_job, state_name};
use sandstep_state::{Artifacts, GroupCommit, Listing, Page, Payload, Scope, StoreError};

use super::database::{self, Database, Priority, commit_without_sync};
use super::idempotency_key::IdempotencyKey;
use super::outcome_row::{self, brief_json};
use super::record::Record;

/// The job that an idempotency key was last used for.
pub struct KeyedJob {
    pub id: String,
    /// The hash of the request that started the job.
    pub request_hash: String,
}

/// The runner's job records.
pub struct Records {
    pub(super) database: Database,
    pub(super) artifacts: Artifacts,
    outcomes: GroupCommit<Connection, Arc<Record>>,
    /// Set when a job could not be added, and cleared when [`Self::check`] succeeds.
    add_has_failed: AtomicBool,
}

impl Records {
    /// Opens or creates the records. It blocks.
    ///
    /// Only retention may be used until [`Self::upgrade`] has been called. The two are separate
    /// because on a full disk, retention may have to free the space that the upgrade needs.
    pub fn open(file: &Path, artifacts: Artifacts) -> Result<Self, StoreError> {
        let database = Database::open(file)?;
        let files = artifacts.clone();
        let outcomes = database.synced_writes(move |connection, record: Arc<Record>| {
            let file_sizes = files.sizes_blocking(&record.job.id);
            outcome_row::write(connection, &record, Some(&file_sizes))
        });
        Ok(Self { database, artifacts, outcomes, add_has_failed: AtomicBool::new(false) })
    }

    /// Estimates how much free disk space [`Self::upgrade`] needs.
    pub async fn bytes_to_upgrade(&self) -> Result<u64, StoreError> {
        self.database.run(Priority::Runner, database::bytes_to_upgrade).await
    }

    /// Brings the tables to the latest format.
    pub async fn upgrade(&self) -> Result<(), StoreError> {
        self.database.run(Priority::Runner, database::upgrade).await
    }

    /// Records a job that has just arrived. The row is not synced: if a power cut loses it, a retry
    /// runs the job again, which it would also do for a job that was recorded as interrupted.
    pub async fn add(&self, job: Job, key: Option<IdempotencyKey>) -> Result<(), StoreError> {
        let insert = move |connection: &Connection| insert_job(connection, &job, key.as_ref());
        let added = self.database.run(Priority::Runner, insert).await;
        if added.is_err() {
            self.add_has_failed.store(true, Ordering::Relaxed);
        }
        added
    }

    /// For the health route: fails if a job could not be added, and a trial row still cannot be.
    pub async fn check(&self) -> Result<(), StoreError> {
        if !self.add_has_failed.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.database.run(Priority::Caller, insert_and_delete_trial_row).await?;
        self.add_has_failed.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Records how far a job has got, for `--state-dir` commands and for the start after a crash.
    pub async fn note_progress(&self, job: Job) -> Result<(), StoreError> {
        let update = move |connection: &Connection| {
            commit_without_sync(connection)?;
            let sql = "UPDATE jobs SET brief = ? WHERE id = ? AND ended IS NULL";
            connection.prepare_cached(sql)?.execute([brief_json(&job), job.id])?;
            Ok(())
        };
        self.database.run(Priority::Runner, update).await
    }

    /// Records how a job ended, and returns once that is on disk. After a failure it can be called
    /// again with the same record.
    pub async fn finish(&self, record: Arc<Record>) -> Result<(), StoreError> {
        // The file comes first, so that no row ever points to a result that a power cut has lost.
        if let Some(result) = record.large_result() {
            self.sync_result_file(record.job.id.clone(), result.clone()).await?;
        }
        self.outcomes.write(record).await
    }

    /// This does not hold the database, since syncing a large file can take long.
    async fn sync_result_file(&self, job_id: String, result: Payload) -> Result<(), StoreError> {
        let artifacts = self.artifacts.clone();
        run_blocking_io(move || {
            // A large result is still in memory only if the disk refused it before.
            if let Payload::Memory(unwritten) = result {
                artifacts.write_result_blocking(&job_id, &unwritten)?;
            }
            Ok(artifacts.sync_result_blocking(&job_id)?)
        })
        .await
    }

    /// Marks a job whose row cannot be read as failed, so that retention covers it and its files.
    pub async fn finish_damaged(&self, id: String) -> Result<(), StoreError> {
        let artifacts = self.artifacts.clone();
        let update = move |connection: &Connection| {
            let sizes = artifacts.sizes_blocking(&id);
            let now = Timestamp::now().as_millisecond();
            connection.execute(
                "UPDATE jobs SET state = ?, ended = ?, record_bytes = octet_length(brief),
                 log_bytes = ?, patch_bytes = ? WHERE id = ?",
                params![state_name(JobState::Failed), now, sizes.log, sizes.patch, id],
            )?;
            Ok(())
        };
        self.database.run(Priority::Runner, update).await
    }

    /// Looks up a job with its result or error, for a caller who asks about it.
    pub async fn find_with_outcome(
        &self,
        id: &str,
        scope: &Scope,
    ) -> Result<Option<Record>, StoreError> {
        self.find_record(id, scope.clone(), Priority::Caller).await
    }

    /// Looks up the job that [`Self::latest_with_key`] found, with its result or error. This does
    /// not queue behind callers' questions, since a step may be waiting to start.
    pub async fn find_for_repeated_request(&self, id: &str) -> Result<Option<Record>, StoreError> {
        self.find_record(id, Scope::everything(), Priority::Runner).await
    }

    async fn find_record(
        &self,
        id: &str,
        scope: Scope,
        priority: Priority,
    ) -> Result<Option<Record>, StoreError> {
        let id = id.to_owned();
        let artifacts = self.artifacts.clone();
        let find = move |connection: &Connection| {
            let Some(row) = find_job(connection, &id, &scope, Detail::WithOutcome)? else {
                return Ok(None);
            };
            Ok(Some(outcome_row::read(connection, row, &artifacts)?))
        };
        self.database.run(priority, find).await
    }

    /// Looks up a job without its result or error.
    pub async fn find_without_outcome(
        &self,
        id: &str,
        scope: &Scope,
    ) -> Result<Option<Job>, StoreError> {
        let id = id.to_owned();
        let scope = scope.clone();
        let find = move |connection: &Connection| {
            find_job(connection, &id, &scope, Detail::WithoutOutcome)
        };
        let row = self.database.run(Priority::Caller, find).await?;
        Ok(row.map(|row| row.job))
    }

    /// Looks up the team's latest job that has this idempotency key.
    pub async fn latest_with_key(
        &self,
        team: &str,
        key: &str,
    ) -> Result<Option<KeyedJob>, StoreError> {
        let team = team.to_owned();
        let key = key.to_owned();
        let find = move |connection: &Connection| {
            let mut query = connection.prepare_cached(
                "SELECT id, request_hash FROM jobs WHERE team = ? AND idempotency_key = ?
                 ORDER BY id DESC LIMIT 1",
            )?;
            let found = query.query_row([team, key], |row| {
                Ok(KeyedJob { id: column_text(row, 0), request_hash: column_text(row, 1) })
            });
            Ok(found.optional()?)
        };
        self.database.run(Priority::Runner, find).await
    }

    /// Reads the next page of a list, and advances `listing` past it. The page may be empty
    /// although the list has not ended.
    pub async fn next_page(&self, listing: &mut Listing) -> Result<Page, StoreError> {
        let mut cursor = listing.clone();
        let read = move |connection: &Connection| {
            let page = cursor.read_page(connection)?;
            Ok((page, cursor))
        };
        let (page, advanced) = self.database.run(Priority::Caller, read).await?;
        *listing = advanced;
        Ok(page)
    }
}

fn insert_job(
    connection: &Connection,
    job: &Job,
    key: Option<&IdempotencyKey>,
) -> Result<(), RowError> {
    commit_without_sync(connection)?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO jobs (id, team, connection, state, idempotency_key, request_hash, brief)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        job.id,
        job.team,
        job.connection,
        state_name(JobState::Queued),
        key.map(|key| &key.name),
        key.map(|key| &key.request_hash),
        brief_json(job),
    ])?;
    Ok(())
}

/// Tests whether the database takes a write, and leaves no row behind.
fn insert_and_delete_trial_row(connection: &Connection) -> Result<(), RowError> {
    let transaction = connection.unchecked_transaction()?;
    transaction.execute_batch(
        "INSERT INTO jobs (id, team, connection, state, brief) VALUES ('~', '', '', 'queued', '');
         DELETE FROM jobs WHERE id = '~';",
    )?;
    Ok(transaction.commit()?)
}
