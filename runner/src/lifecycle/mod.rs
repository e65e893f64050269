//! Drives each job from its admission to its stored outcome.
//!
//! `submit` starts a job, or finds the one that an idempotency key has already started. `run` waits
//! for a slot and calls `step`. `finish` records the outcome and only then tells the callers.
//! `revocation` stops a job that a reload has taken a right from. `recover` ends the jobs that a crash left unfinished.
//!
//! Each job has a task of its own, so a caller who hangs up cannot leave it half done.

mod finish;
mod recover;
mod revocation;
mod run;
mod submit;
mod task;

pub use recover::end_interrupted_jobs;
pub use submit::{CallerOptions, Submission, submit};
