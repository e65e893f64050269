//! Brings *orphans* under retention: logs, patches and results whose job has no record.
//!
//! Orphans appear when an operator moves the records aside, or restores them from a backup. Such a
//! file may be the only copy of someone's work, so it is not simply deleted. It gets a row that no
//! lookup or list shows, and retention then treats it like any other file of its age.

use std::io;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::rows::{ORPHAN_STATE, RowError};
use sandstep_state::{Artifacts, StoreError};
use uuid::Uuid;

use super::database::Priority;
use super::records::Records;

/// How many files are looked up while the database is held once.
const FILES_PER_BATCH: usize = 200;

impl Records {
    /// Goes through every stored file, and adds a row for each job that has none.
    pub async fn adopt_orphans(&self) -> Result<(), StoreError> {
        let artifacts = self.artifacts.clone();
        let mut job_ids = run_blocking_io(move || artifacts.list_job_ids_blocking()).await?;
        loop {
            // The iterator reads the directory, so it moves to a blocking thread and back.
            let read_batch = move || {
                let batch: Vec<Uuid> = job_ids.by_ref().take(FILES_PER_BATCH).collect();
                io::Result::Ok((batch, job_ids))
            };
            let (batch, remaining_ids) = run_blocking_io(read_batch).await?;
            if batch.is_empty() {
                return Ok(());
            }
            job_ids = remaining_ids;

            let artifacts = self.artifacts.clone();
            let adopt = move |connection: &Connection| adopt_batch(connection, &artifacts, &batch);
            self.database.run(Priority::Runner, adopt).await?;
        }
    }
}

fn adopt_batch(
    connection: &Connection,
    artifacts: &Artifacts,
    job_ids: &[Uuid],
) -> Result<(), RowError> {
    let transaction = connection.unchecked_transaction()?;
    for job_id in job_ids {
        // A job gets its row before it writes a file, so a running job is never taken for an
        // orphan.
        let id = job_id.to_string();
        if connection.prepare_cached("SELECT 1 FROM jobs WHERE id = ?")?.exists([&id])? {
            continue;
        }
        // Retention may have deleted the job and its files since the directory was read.
        let Some(last_written) = artifacts.last_written_blocking(job_id) else { continue };
        let ended = Timestamp::try_from(last_written).unwrap_or_default().min(Timestamp::now());
        let sizes = artifacts.sizes_blocking(job_id);
        connection.execute(
            "INSERT INTO jobs (id, team, connection, state, brief) VALUES (?, '', '', ?, '')",
            [&id, ORPHAN_STATE],
        )?;
        // The sizes are set in a second statement, because the trigger that keeps the totals fires
        // only on updates.
        connection.execute(
            "UPDATE jobs SET ended = ?, record_bytes = ?, log_bytes = ?, patch_bytes = ? WHERE id = ?",
            params![ended.as_millisecond(), sizes.result + sizes.beside_record, sizes.log, sizes.patch, id],
        )?;
        tracing::warn!(job = id, "a job's files have no record; retention now covers them");
    }
    Ok(transaction.commit()?)
}
