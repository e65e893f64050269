//! Writes a finished job's [`Record`] to its row, and reads it back.
//!
//! A small outcome is stored in the row's `whole` column, inside the job's JSON. A large result is
//! in a file instead, and the row has only its length. `Records` calls these functions on the
//! database's thread, and all of them block.

use jiff::Timestamp;
use rusqlite::{Connection, params};
use sandstep_protocol::{Job, Json};
use sandstep_state::rows::{JobRow, RowError, state_name};
use sandstep_state::{Artifacts, FileSizes, Payload};

use super::database::in_synced_transaction;
use super::record::{MAX_RESULT_BYTES_IN_ROW, Outcome, Record};

/// The value of the `brief` column for `job`, which must have no `result` and no `error`.
pub fn brief_json(job: &Job) -> String {
    serde_json::to_string(job).unwrap_or_default()
}

/// Writes a job's outcome, in a transaction that the caller syncs. A large result must already be
/// synced in its file. Without `file_sizes`, the row keeps the sizes of its log and its patch.
pub fn write(
    connection: &Connection,
    record: &Record,
    file_sizes: Option<&FileSizes>,
) -> Result<(), RowError> {
    let job = &record.job;
    let brief = brief_json(job);
    let whole = whole_json(record)?;
    let result_file_bytes = record.large_result().map(Payload::length);
    let row_bytes = brief.len() + whole.as_ref().map_or(0, String::len);
    let bytes_beside = file_sizes.map_or(0, |sizes| sizes.beside_record);
    let record_bytes = row_bytes as u64 + result_file_bytes.unwrap_or(0) + bytes_beside;

    let mut update = connection.prepare_cached(
        "UPDATE jobs SET state = ?, ended = ?, record_bytes = ?,
         log_bytes = coalesce(?, log_bytes), patch_bytes = coalesce(?, patch_bytes),
         brief = ?, whole = ?, result_bytes = ?, retryable = ?, output_bytes = ? WHERE id = ?",
    )?;
    update.execute(params![
        state_name(job.state),
        job.finished_at.map(Timestamp::as_millisecond),
        record_bytes,
        file_sizes.map(|sizes| sizes.log),
        file_sizes.map(|sizes| sizes.patch),
        brief,
        whole,
        result_file_bytes,
        record.retryable,
        record.output_bytes,
        job.id,
    ])?;
    Ok(())
}

/// The value of the `whole` column. It is `None` if the result is in a file, or there is no
/// outcome.
fn whole_json(record: &Record) -> Result<Option<String>, RowError> {
    let Some(outcome) = &record.outcome else { return Ok(None) };
    if record.large_result().is_some() {
        return Ok(None);
    }
    let mut json = record.json_before_outcome();
    json.extend_from_slice(&outcome.json().load_blocking()?);
    json.push(b'}');
    Ok(Some(String::from_utf8_lossy(&json).into_owned()))
}

/// Turns a row into a record, whose outcome is held by the spool or is in its own file.
pub fn read(
    connection: &Connection,
    row: JobRow,
    artifacts: &Artifacts,
) -> Result<Record, RowError> {
    let retryable = row.is_retryable();
    let result_file = row.open_result_file(artifacts)?;
    let mut job = row.job;
    let result_in_row = job.result.take();
    let error = job.error.take();
    let mut record = Record { job, outcome: None, retryable, output_bytes: row.output_bytes };

    if let Some(result) = result_in_row {
        let bytes = result.as_str().as_bytes();
        if bytes.len() as u64 > MAX_RESULT_BYTES_IN_ROW {
            move_result_out_of_row(connection, &mut record, result, artifacts);
        } else {
            record.outcome = Some(Outcome::Result(artifacts.spool().hold_blocking(bytes)));
        }
    } else if let Some(file) = result_file {
        record.outcome = Some(Outcome::Result(file));
    } else if let Some(error) = error {
        record.outcome = Some(Outcome::from_error_blocking(&error, artifacts.spool()));
    }
    Ok(record)
}

/// Format 1 kept every result in its row, however large. This moves such a result to a file, so
/// that it never has to be loaded again, and makes it the outcome of `record`.
///
/// Reading a job must work on a full disk, so failures are ignored. The row then keeps its result,
/// and the next read tries again.
fn move_result_out_of_row(
    connection: &Connection,
    record: &mut Record,
    result: Json,
    artifacts: &Artifacts,
) {
    let bytes = result.as_str().as_bytes();
    let Ok(file) = artifacts.write_result_blocking(&record.job.id, bytes) else {
        record.outcome = Some(Outcome::Result(artifacts.spool().hold_blocking(bytes)));
        return;
    };
    record.outcome = Some(Outcome::Result(file));
    // Free this copy first, since SQLite loads another to rewrite the row.
    drop(result);
    if artifacts.sync_result_blocking(&record.job.id).is_ok() {
        let _ = in_synced_transaction(connection, || write(connection, record, None));
    }
}
