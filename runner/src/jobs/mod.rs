//! What the runner holds in memory about the jobs that have not ended.
//!
//! `queue` bounds how many jobs there are. `scheduler` decides which of them runs next, and `place` is
//! one job's hold on that. `key_locks` lets one idempotency key start only one job.
//! `live` is one unfinished job, and `registry` is all of them. A job's output goes into its
//! `feed`, and a caller reads it through a `handle`: from a `follower` while the job runs, and
//! from a `replay` afterwards.
//!
//! Nothing here runs a job. `lifecycle` does that, and `step` reports to the job as it goes.

mod changed_paths;
mod confirmation;
mod error;
mod feed;
mod follower;
mod handle;
mod key_locks;
mod lines;
mod live;
mod lookup;
mod place;
mod queue;
mod queue_error;
mod registry;
mod replay;
mod scheduler;

pub use changed_paths::ChangedPaths;
pub use confirmation::CONFIRMATION_TIMEOUT;
pub use error::{JobPanicked, SubmitError};
pub use feed::Feed;
pub use follower::{Follower, Role};
pub use handle::JobHandle;
pub use lines::json_line;
pub use live::{CancelCause, LiveJob, StopReason};
pub use lookup::JobLookup;
pub use place::{Place, Turn};
pub use queue::{BodyPermit, MAX_UNSPOOLED_REQUEST_BYTES, ParsePermit, QueueEntry};
pub use queue_error::QueueError;
pub use registry::Jobs;
pub use replay::Replay;
pub use scheduler::Demand;
