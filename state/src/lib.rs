//! A runner's state directory: where its job records, logs, patches and caches are kept, and how
//! they are read.
//!
//! The runner builds on this crate to keep its state. The `sandstep` command uses [`SavedState`] to
//! read the same files without a runner, and so without Docker's or git's libraries. Only the
//! runner's user can enter the directory, so its files are not hostile, but any may be damaged.
//!
//! An `async` function here never blocks its thread. A plain function that waits for the disk has
//! a name that ends in `_blocking`, or says in its documentation that it blocks.

#![forbid(unsafe_code)]

mod artifacts;
mod audit_log;
pub mod ballast;
pub mod blocking;
pub mod caches;
mod delivery_files;
mod directory;
mod encrypted_file;
mod error;
mod group_commit;
mod job_errors;
mod layout;
mod listing;
mod payload;
pub mod rows;
mod saved_state;
mod scope;
mod spool;

pub use artifacts::{Artifact, ArtifactIds, Artifacts, Draft, FileSizes, STREAMS};
pub use audit_log::{AuditLog, job_event};
pub use delivery_files::Outlasts;
pub use directory::{StateDir, StateDirError};
pub use error::{LookupError, StoreError, with_path};
pub use group_commit::GroupCommit;
pub use job_errors::{interrupted_error, with_job_details};
pub use layout::Layout;
pub use listing::{InvalidQuery, Listing, Page};
pub use payload::Payload;
pub use saved_state::{SavedState, SavedStateError};
pub use scope::Scope;
pub use spool::{Buffer, LargeLoadPermit, Spool, block_in_place_if_large};
