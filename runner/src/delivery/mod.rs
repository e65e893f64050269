//! From changes to a signed commit and a pull request. No command runs here.
//!
//! A shell step comes here with the changes that it has just made, and `stored_patch` with those of
//! an earlier job. From there on both take one path:
//!
//! 1. `commit` checks the changes against the policy, gets any `consent` that they need, and pushes
//!    them. If the connection has a signing key, `attestor` signs each attempt and stores its provenance.
//! 2. `pull_request` opens or updates the branch's pull request.
//!
//! A retry after a crash finds its commit by a key. A stored patch always has one, and a step has one
//! if its caller gave an idempotency key. The forge is asked for the branch's pull request before one
//! is opened, so that is safe to repeat too.

mod attestor;
mod commit;
mod consent;
mod destination;
mod error;
mod pull_request;
mod stored_patch;

pub use commit::{RESULT_TRAILER, approve_and_push, check_same_request, commit_key, note_landing};
pub use destination::Destination;
pub use error::{KeyReused, PushFailure};
pub use pull_request::{
    PullRequestOutcome, mask_pull_request, open_pull_request, open_pull_request_without_commit,
    open_pull_request_without_push,
};
pub use stored_patch::{PatchPush, PatchPushError, push_stored_patch};
