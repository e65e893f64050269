//! At most one commit for an idempotency key.
//!
//! `message` puts the key into a commit's message, as a trailer. Before a step runs, and before
//! each attempt to push, `search` looks for that trailer on the branch. The branch itself is the
//! record, so this holds across restarts and between runners.

mod message;
mod pushed;
mod search;

pub(crate) use self::message::{BASE_TRAILER, commit_message};
pub use self::message::{CommitKey, InvalidCommitKey, Trailer};
pub use self::pushed::Pushed;
pub(crate) use self::search::find_earlier_commit;
