//! Why the store did not do something. An error about its file names the file, and the remedy.

use std::io;
use std::path::{Path, PathBuf};

use sandstep_policy::quote;
use sandstep_workflow::{Oversized, Refusal};

use super::{FILE, FORMAT, RunId};

/// Why the store did not do something.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// A file or a directory cannot be used.
    #[error("cannot use {}: {}; check its disk, and that this user may write there", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// SQLite failed on this file.
    #[error("cannot use {}: {}; {}", .0.display(), quote(.1), sandstep_sqlite::remedy(.1))]
    Database(PathBuf, rusqlite::Error),
    /// It was written by another release.
    #[error("{} has format {}, and this release reads format {FORMAT}", .0.display(), .1)]
    Format(PathBuf, i64),
    /// What is stored of one run cannot be read, or cannot be rebuilt into a run.
    #[error(
        "run {} in {} is damaged: {}; to remove it, run `{}`",
        quote(id), directory.join(FILE).display(), quote(cause), delete_command(id, directory)
    )]
    Damaged {
        /// The run.
        id: RunId,
        /// The directory of runs.
        directory: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// No run's id starts so.
    #[error("there is no run {:?} in {}", quote(.0), .1.display())]
    NoSuchRun(String, PathBuf),
    /// Several do.
    #[error("the ids of several runs start with {:?}; give more digits", quote(.0))]
    Ambiguous(String),
    /// Another process holds the lease.
    #[error("another process is driving run {0}")]
    Driven(RunId),
    /// It is to be deleted, and may still have work under way.
    #[error("run {0} has not ended; cancel it first")]
    Unfinished(RunId),
    /// The spec has errors.
    #[error("the spec has errors, so it may not run")]
    InvalidSpec,
    /// The input is over the limits.
    #[error("the run cannot take this input: {0}")]
    Input(#[from] Oversized),
    /// The run did not take an event.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

fn delete_command(id: &RunId, directory: &Path) -> String {
    let directory = directory.to_string_lossy();
    let words = ["sandstep", "runs", id.as_str(), "--delete", "--run-dir", &directory];
    shlex::try_join(words).unwrap_or_default()
}

/// A failure in the tables, which does not know yet whose they are.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Journal(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Fault {
    /// Whether the fault is in one run's rows, and not in the file.
    pub fn is_damage(&self) -> bool {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, QueryReturnedNoRows};
        match self {
            Self::Json(_) | Self::Journal(_) => true,
            Self::Sql(cause) => matches!(
                cause,
                FromSqlConversionFailure(..) | InvalidColumnType(..) | QueryReturnedNoRows
            ),
            Self::Store(_) => false,
        }
    }

    /// The error, for work on the store in `directory`, and on `run` if it was only one's.
    pub fn locate(self, directory: &Path, run: Option<&RunId>) -> StoreError {
        let file = directory.join(FILE);
        match (self, run) {
            (fault, Some(id)) if fault.is_damage() => {
                let cause = match fault {
                    Self::Sql(rusqlite::Error::QueryReturnedNoRows) => {
                        "its start is missing".into()
                    }
                    other => other.to_string(),
                };
                StoreError::Damaged { id: id.clone(), directory: directory.to_owned(), cause }
            }
            (Self::Store(error), _) => error,
            (Self::Sql(cause), _) => StoreError::Database(file, cause),
            (other, _) => StoreError::File(file, io::Error::other(other)),
        }
    }
}
