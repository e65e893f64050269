//! What the runner keeps on disk.

mod artifacts;
mod audit;
mod log;
mod records;
mod retention;
mod state_dir;

use std::io;

use sandstep_protocol::{ApiError, ErrorCode};

pub use artifacts::{Artifact, Artifacts};
pub use audit::{Audit, event_of};
pub use log::LogWriter;
pub use records::{Key, Records};
pub use state_dir::{StateDir, StateError};

/// The state directory let us down.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the job records: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("a job record is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("the job records have format {0}, which a later release wrote; upgrade the runner")]
    Newer(u32),
    #[error("cannot write the audit log: {0}; check the state directory's disk")]
    Unaudited(io::Error),
    #[error(
        "cannot continue the audit log: {0}; keep it as evidence, and move it aside to start anew"
    )]
    Audit(#[from] sandstep_audit::ReadError),
    #[error("cannot use the state directory: {0}")]
    Io(#[from] io::Error),
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::new(ErrorCode::StorageFailed, error)
    }
}
