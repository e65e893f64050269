//! The ways in which using the state directory can fail.
//!
//! An operator reads these messages, so a storage failure names its file and says what to do about
//! it. Text that a caller sent, or that a damaged file holds, is passed through `quote` first.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandstep_policy::quote;

/// A file in the state directory cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// SQLite failed on the job records.
    #[error("cannot use {}: {}; {}", file.display(), quote(cause), sandstep_sqlite::remedy(cause))]
    Database {
        /// The database's file.
        file: PathBuf,
        /// SQLite's error.
        cause: rusqlite::Error,
    },
    /// One job's record cannot be read.
    #[error(
        "the record of job {} in {} is damaged ({}); run its step again if you need the outcome. \
         Retention will remove the record",
        quote(id), file.display(), quote(cause)
    )]
    Damaged {
        /// The database's file.
        file: PathBuf,
        /// The job's id.
        id: String,
        /// What is wrong with the record.
        cause: String,
    },
    /// A later release wrote the job records.
    #[error("{} has format {format}, which a later release wrote; upgrade Sandstep", file.display())]
    NewerFormat {
        /// The database's file.
        file: PathBuf,
        /// The format that it has.
        format: u32,
    },
    /// An entry cannot be added to the audit log.
    #[error("cannot write the audit log: {}; {}", .0, io_remedy(.0))]
    AuditWrite(io::Error),
    /// The audit log cannot be opened, or does not verify.
    #[error("cannot continue the audit log: {}; {}", .0, audit_remedy(.0))]
    AuditOpen(#[from] sandstep_audit::ReadError),
    /// Any other file failed. [`with_path`] has put the file's path in the error's text.
    #[error("cannot use the state directory: {}; {}", .0, io_remedy(.0))]
    Io(#[from] io::Error),
    /// A write that several tasks shared has failed for all of them.
    #[error(transparent)]
    Shared(Arc<StoreError>),
}

impl StoreError {
    /// Whether the same request could succeed later. A disk can recover; a damaged record cannot.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Damaged { .. } => false,
            Self::Shared(error) => error.is_retryable(),
            _ => true,
        }
    }
}

/// Why a job or an artifact cannot be shown. One that the caller may not see is reported in the
/// same way as one that does not exist, so that a caller learns nothing about other teams.
#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    /// No job has this id.
    #[error("there is no job {:?}", quote(.0))]
    NoJob(String),
    /// No artifact has this id.
    #[error("there is no artifact {:?}", quote(.0))]
    NoArtifact(String),
    /// The job had the artifact with this id, but retention has deleted it.
    #[error("artifact {0} is no longer stored: it was past the retention limits")]
    ArtifactExpired(String),
    /// The job has no kept file with this id. Its record does not say whether it ever had one.
    #[error("artifact {0} is not stored: it never was, or it was past the retention limits")]
    NoKeptFile(String),
    /// The record or the file cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Returns a function, for `map_err`, that puts `path` before an I/O error's text.
pub fn with_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

fn io_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "free some space on that disk, or lower the policy's [retention] limits"
        }
        ErrorKind::NotFound | ErrorKind::InvalidData => "put it back, or restart the runner",
        ErrorKind::PermissionDenied => "give it to the runner's user",
        ErrorKind::ReadOnlyFilesystem => "mount that disk for writing",
        _ => "check that disk",
    }
}

fn audit_remedy(error: &sandstep_audit::ReadError) -> &'static str {
    match error {
        sandstep_audit::ReadError::Io { cause, .. } => io_remedy(cause),
        _ => "keep it as evidence, and move it aside to start anew",
    }
}
