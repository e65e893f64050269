//! Why a request in a session was not carried out. The messages are not masked yet.

use sandstep_checkout::CheckoutError;
use sandstep_policy::quote;
use sandstep_sandbox::{FileError, SandboxError};

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("the session has ended; its job says why, and has any work that was not committed")]
    Closed,
    #[error("the runner is stopping, and is about to end the session")]
    ShuttingDown,
    #[error("the session has no checkout; open it with \"branch\"")]
    NoCheckout,
    #[error("the session already runs {0} commands; wait for one, or kill one")]
    TooManyCommands(usize),
    #[error(
        "the session has added {0} MiB to the audit log; commit, or close it and start another from its job"
    )]
    TooMuchAudited(u64),
    #[error("the session has no command {}", quote(.0))]
    NoSuchCommand(String),
    #[error("the command has ended, or its stdin is not open; start it with \"openStdin\": true")]
    InputClosed,
    #[error("the command has ended, or has no terminal")]
    NoTerminal,
    #[error("{:?}: {cause}", quote(path).up_to(400))]
    File { path: String, cause: FileError },
    #[error("{0}")]
    Diff(String),
    #[error("the session's last commit could not be fetched: {0}")]
    Checkout(#[from] CheckoutError),
    #[error("the session's last commit was not fetched within {0} s (limits.git_timeout)")]
    FetchTimedOut(u64),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Store(#[from] StoreError),
}
