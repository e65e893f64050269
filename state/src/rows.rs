//! Reads one row of the `jobs` table, for the runner and for commands that read its directory.
//!
//! A row holds the job as the JSON that the API shows, so the API's promise of compatibility covers
//! the rows too. The `brief` column has the job without its outcome, and `whole` has it with its
//! result or error. Any column may be damaged, and that must not affect any other row. The table is
//! defined in `runner/src/store/schema.sql`. Every function that takes a connection blocks.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use sandstep_protocol::{Job, JobKind, JobState, Json};
use serde::Deserialize;

use crate::artifacts::Artifacts;
use crate::error::StoreError;
use crate::payload::Payload;
use crate::scope::Scope;

/// The newest format of the tables. A database keeps its format in SQLite's `user_version`.
const LATEST_FORMAT: u32 = 3;
/// The `state` of a row that is not a job, but stands for files whose job has no record.
pub const ORPHAN_STATE: &str = "orphan";

/// A failure to use the job records. [`Self::in_file`] adds the database's path to it.
#[derive(Debug, thiserror::Error)]
pub enum RowError {
    /// SQLite failed.
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    /// One row cannot be read.
    #[error("{cause}")]
    Damaged {
        /// The id of the row's job.
        id: String,
        /// What is wrong with the row.
        cause: String,
    },
    /// The tables have this format, which a later release wrote.
    #[error("format {0}")]
    NewerFormat(u32),
    /// A result's file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl RowError {
    /// Says that the row of job `id` cannot be read.
    pub fn damaged(id: &str, cause: impl Display) -> Self {
        Self::Damaged { id: id.to_owned(), cause: cause.to_string() }
    }

    /// Names `file` as the database in which the failure happened.
    pub fn in_file(self, file: &Path) -> StoreError {
        let file = file.to_owned();
        match self {
            Self::Sql(cause) => StoreError::Database { file, cause },
            Self::Damaged { id, cause } => StoreError::Damaged { file, id, cause },
            Self::NewerFormat(format) => StoreError::NewerFormat { file, format },
            Self::Io(cause) => StoreError::Io(cause),
        }
    }
}

/// How much of a job to read.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Everything but its result and its error.
    WithoutOutcome,
    /// Everything.
    WithOutcome,
}

/// A job as its row holds it.
pub struct JobRow {
    /// The job. If its outcome was asked for, it has its error, or its result unless that is large.
    pub job: Job,
    /// How many bytes the step printed. Rows of format 1 do not record this.
    pub output_bytes: Option<u64>,
    /// The length of the result, if the result is in a file of its own.
    result_file_bytes: Option<u64>,
    /// Whether the result in that file is retryable, so that the file need not be read to know.
    result_file_is_retryable: bool,
}

impl JobRow {
    /// Opens the result's file, if the result has one. It blocks.
    pub fn open_result_file(&self, artifacts: &Artifacts) -> Result<Option<Payload>, RowError> {
        let Some(expected_length) = self.result_file_bytes else { return Ok(None) };
        match Payload::open_blocking(&artifacts.result_path(&self.job.id)) {
            Ok(result) if result.length() == expected_length => Ok(Some(result)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Err(RowError::damaged(&self.job.id, "its .result file is missing or cut")),
        }
    }

    /// Whether a request with the same idempotency key runs again, instead of getting this outcome.
    pub fn is_retryable(&self) -> bool {
        if let Some(result) = &self.job.result {
            return is_retryable_result(self.job.kind, result);
        }
        if let Some(error) = &self.job.error {
            return error.retryable;
        }
        self.result_file_is_retryable
    }
}

/// Whether a result says that another try could go differently. Only a shell step's result can.
pub fn is_retryable_result(kind: JobKind, result: &Json) -> bool {
    #[derive(Deserialize)]
    struct ShellResult {
        retryable: bool,
    }
    kind == JobKind::Shell && result.read().is_ok_and(|result: ShellResult| result.retryable)
}

/// The value of the `state` column for a job in `state`, which is the state's name in the API.
pub fn state_name(state: JobState) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().to_owned()
}

/// Reads the format of the tables. It is 0 if there are no tables yet.
pub fn read_format(database: &Connection) -> Result<u32, RowError> {
    let format = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format > LATEST_FORMAT {
        return Err(RowError::NewerFormat(format));
    }
    Ok(format)
}

/// Looks up a job. A job outside `scope` is not found, even if its row is damaged.
pub fn find_job(
    database: &Connection,
    id: &str,
    scope: &Scope,
    detail: Detail,
) -> Result<Option<JobRow>, RowError> {
    let columns = match (detail, read_format(database)?) {
        (_, 0) => return Ok(None),
        (Detail::WithoutOutcome, _) => "brief, NULL, NULL, NULL",
        (Detail::WithOutcome, 1) => "coalesce(whole, brief), NULL, NULL, NULL",
        (Detail::WithOutcome, _) => "coalesce(whole, brief), result_bytes, retryable, output_bytes",
    };
    let sql =
        format!("SELECT team, {columns} FROM jobs WHERE id = ? AND state != '{ORPHAN_STATE}'");
    let mut query = database.prepare_cached(&sql)?;
    let mut rows = query.query([id])?;
    let Some(row) = rows.next()? else { return Ok(None) };

    let team = column_text(row, 0);
    if !scope.includes(&team) {
        return Ok(None);
    }
    let json = column_bytes(row, 1);
    let job: Job = serde_json::from_slice(json).map_err(|cause| RowError::damaged(id, cause))?;
    if job.id != id {
        return Err(RowError::damaged(id, "it holds another job"));
    }
    let damaged = |cause| RowError::damaged(id, cause);
    let result_file_bytes = row.get(2).map_err(damaged)?;
    let retryable: Option<bool> = row.get(3).map_err(damaged)?;
    let output_bytes = row.get(4).map_err(damaged)?;
    Ok(Some(JobRow {
        job,
        output_bytes,
        result_file_bytes,
        result_file_is_retryable: retryable.unwrap_or(false),
    }))
}

/// Reads a column that should hold text. A damaged one of another type reads as empty.
pub(crate) fn column_bytes<'a>(row: &'a Row<'_>, column: usize) -> &'a [u8] {
    match row.get_ref(column) {
        Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => bytes,
        _ => &[],
    }
}

/// Reads a column that should hold text, and never fails: invalid UTF-8 is replaced, and a value of
/// another type reads as empty.
pub fn column_text(row: &Row<'_>, column: usize) -> String {
    String::from_utf8_lossy(column_bytes(row, column)).into_owned()
}
