//! What the runner keeps on disk: job records, logs, patches, large results and the audit log.
//!
//! The formats, and everything that a command needs to read them, are in `sandstep_state`. This
//! module adds the writing and the upkeep, and re-exports the rest for the runner's other modules.
//!
//! An `async` function here never blocks its thread. A plain function that waits for the disk has
//! a name that ends in `_blocking`, or says in its documentation that it blocks.

mod check;
mod database;
mod disk_space;
mod idempotency_key;
mod log;
mod orphans;
mod outcome_row;
mod patch_note;
mod record;
mod records;
mod retention;
mod session_note;
mod stored_log;

pub use check::StateCheck;
pub use disk_space::{free_bytes_blocking, free_space_for_steps, free_space_to_start};
pub use idempotency_key::IdempotencyKey;
pub use log::{LogRead, LogWriter};
pub use patch_note::{CommitPlan, Landed, PatchFlaw, PatchNote};
pub use record::{Outcome, Record};
pub use records::Records;
pub use retention::RemovedPatches;
pub use sandstep_state::rows::is_retryable_result;
pub use sandstep_state::{
    Artifact, ArtifactIds, Artifacts, AuditLog, Buffer, InvalidQuery, LargeLoadPermit, Listing,
    LookupError, Outlasts, Page, Payload, STREAMS, Spool, StateDir, StateDirError, StoreError,
    block_in_place_if_large, job_event, with_path,
};
pub use session_note::SessionNote;
pub use stored_log::{LogPart, gap_note_text, open_stored_log};
