//! The errors of this crate: one type for each stage, and two for the causes that they share.
//!
//! Each message is shown to a caller as it is. So it says what to do next, and holds no credential.

use std::io;

use sandstep_lfs::LfsError;
use sandstep_policy::{SubmoduleRefusal, quote};
use sandstep_proxy_and_ca::TunnelError;

use crate::branch_tip::BranchTip;
use crate::limits::{
    COLLECT_TIMEOUT, HISTORY_DEPTH, KEY_LIFETIME, MAX_KEY_SEARCH_COMMITS, MAX_PUSH_ATTEMPTS,
};
use crate::refusal::{Reason, RefusedPaths};

/// The runner could not read or write its own files.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// A file could not be read or written.
    #[error("cannot read or write the runner's git data: {0}; check the state directory's disk")]
    Io(io::Error),
    /// libgit2 could not read or write an object.
    #[error("cannot read or write the runner's git data: {}", .0.message())]
    Git(git2::Error),
    /// The caller went away.
    #[error("the git operation was cancelled")]
    Cancelled,
    /// The work panicked, or the runtime is shutting down.
    #[error("the git operation was cut short: {0}")]
    Aborted(String),
}

/// The remote could not be talked to. The text in a variant is the library's or the server's.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    /// Something is missing from the connection's settings, or from the runner's host.
    #[error("{0}")]
    Setup(String),
    /// The connection's GitHub App got no token.
    #[error("cannot log in as the GitHub App: {message}")]
    AppLogin {
        /// What went wrong.
        message: String,
        /// Whether it may go better later.
        retryable: bool,
    },
    /// The server did not accept the credential, or wanted one.
    #[error(
        "access was denied ({0}); check the connection's token_file and token_username, or its \
         ssh_key_file"
    )]
    Denied(String),
    /// The credential may fetch, but not push.
    #[error("the connection's key or token may not push ({0}); give it write access on the server")]
    ReadOnly(String),
    /// The request is over a limit of the server, or of a proxy before it.
    #[error(
        "the request is larger than the server accepts ({0}); commit less, raise the limit of the \
         server or of its proxy, or use an ssh url"
    )]
    TooLarge(String),
    /// The repository names its objects by SHA-256.
    #[error("the repository uses SHA-256 object ids, and the runner supports only SHA-1")]
    Sha256,
    /// The server refused, for a reason that is not known to be temporary.
    #[error("the git server refused the request ({0})")]
    Refused(String),
    /// The TLS certificate did not verify.
    #[error(
        "the server's certificate is not trusted ({0}); for a private authority, put its \
         certificate in ca_file: the connection's if it has one, or else the network's"
    )]
    Certificate(String),
    /// The SSH host key is unknown, changed or revoked.
    #[error(
        "the server's host key is not trusted ({0}); confirm the key, then put it in the \
         connection's known_hosts_file"
    )]
    HostKey(String),
    /// The server redirects to another scheme, host or port, which the runner does not follow.
    #[error("the server redirects to another address; put that address in the connection's url")]
    Redirected,
    /// There is no repository at the URL.
    #[error(
        "no repository was found ({0}); check the connection's url, and that its key or token may \
         see the repository"
    )]
    NotFound(String),
    /// The server is down, stalled or overloaded, so a later try may succeed.
    #[error("the git server cannot be reached ({0}); check that it is up, then try again")]
    Unreachable(String),
    /// The proxy gave no tunnel to the server.
    #[error("there is no tunnel to {server}: {cause}")]
    Proxy {
        /// The server's host and port.
        server: String,
        /// Why not.
        cause: TunnelError,
    },
}

impl RemoteError {
    /// Whether the same request could succeed later with nothing changed on our side.
    pub fn retryable(&self) -> bool {
        match self {
            Self::Proxy { cause, .. } => cause.retryable(),
            Self::AppLogin { retryable, .. } => *retryable,
            other => matches!(other, Self::Unreachable(_)),
        }
    }
}

/// A branch could not be fetched or written out.
#[derive(Debug, thiserror::Error)]
pub enum CheckoutError {
    /// Talking to the remote failed.
    #[error("cannot fetch from connection {connection:?}: {cause}")]
    Remote {
        /// The connection's name.
        connection: String,
        /// What failed.
        cause: RemoteError,
    },
    /// Neither the branch nor anything to start it from exists.
    #[error(
        "connection {connection:?} has no branch {branch:?}, and no {base} to start it from; \
         set the connection's base_branch to a branch that exists"
    )]
    NoBase {
        /// The connection's name.
        connection: String,
        /// The branch that was asked for.
        branch: String,
        /// What was looked for in its place.
        base: String,
    },
    /// What was to be checked out does not exist.
    #[error(
        "connection {connection:?} has no branch, tag or commit {:?}; check the spelling, and \
         give a commit as all 40 digits of its id",
        quote(.name)
    )]
    NoRevision {
        /// The connection's name.
        connection: String,
        /// What was asked for.
        name: String,
    },
    /// A commit was asked for by its id, and the server sends only what a ref names.
    #[error(
        "commit {id} is neither at a branch or tag of connection {connection:?} nor among the base \
         branch's last {HISTORY_DEPTH}, and the server sends no other; check the id, tag the \
         commit, or set uploadpack.allowReachableSHA1InWant on the server"
    )]
    NotServed {
        /// The connection's name.
        connection: String,
        /// The commit's id.
        id: String,
    },
    /// A tag or an id leads to a file or a tree.
    #[error("{:?} does not lead to a commit, so it cannot be checked out", quote(.0))]
    NotACommit(String),
    /// A step would have made a branch under the name of a tag or a commit.
    #[error(
        "{:?} is {meaning} and not a branch, so nothing can be pushed to it; name a branch, or \
         check it out in a container step",
        quote(.name)
    )]
    NotABranch {
        /// What was asked for.
        name: String,
        /// What it names.
        meaning: &'static str,
    },
    /// An object is so malformed that git would not read it either.
    #[error("the repository's {kind} {id} is malformed")]
    Malformed {
        /// `commit` or `tree`.
        kind: &'static str,
        /// The object's id.
        id: String,
    },
    /// The repository is beyond a limit on its size.
    #[error("the repository is too large to check out: the limit is {limit} {unit}")]
    TooLarge {
        /// The limit.
        limit: u64,
        /// What it counts.
        unit: &'static str,
    },
    /// The commit holds a path that cannot be written safely.
    #[error("cannot check out the branch: {0}")]
    Refused(RefusedPaths),
    /// A submodule is in a repository that the team may not use.
    #[error("submodule {:?} is refused: {cause}", quote(.path))]
    SubmoduleRefused {
        /// Its path in the checkout.
        path: String,
        /// Which URL it has.
        cause: SubmoduleRefusal,
    },
    /// A submodule could not be fetched.
    #[error("submodule {:?}: {cause}", quote(.path))]
    Submodule {
        /// Its path in the checkout.
        path: String,
        /// What failed.
        cause: Box<CheckoutError>,
    },
    /// Git LFS content could not be downloaded or uploaded.
    #[error("Git LFS failed on connection {connection:?}{}: {cause}", for_path(.path))]
    Lfs {
        /// The connection's name.
        connection: String,
        /// The file, if the failure is about one.
        path: Option<String>,
        /// What failed.
        cause: Box<LfsError>,
    },
    /// A stored patch is not as the runner wrote it.
    #[error("the stored patch is damaged: {0}; run its step again")]
    DamagedPatch(&'static str),
    /// The branch has too many recent commits to search them all for an idempotency key.
    #[error(
        "cannot tell whether an earlier try has landed: branch {0:?} gained more than \
         {MAX_KEY_SEARCH_COMMITS} commits in {hours} hours; use another branch, or no idempotency \
         key",
        hours = KEY_LIFETIME.as_secs() / 3600
    )]
    TooBusy(String),
    /// The runner could not read or write its own files.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl CheckoutError {
    /// The error for a path of the commit that cannot be written.
    pub(crate) fn refused(path: &[u8], reason: Reason) -> Self {
        let mut paths = RefusedPaths::default();
        paths.add(path, reason);
        Self::Refused(paths)
    }

    /// Whether the same request could succeed later with nothing changed on our side.
    pub fn retryable(&self) -> bool {
        match self {
            Self::Remote { cause, .. } => cause.retryable(),
            Self::Submodule { cause, .. } => cause.retryable(),
            Self::Lfs { cause, .. } => cause.retryable(),
            Self::Storage(_) => true,
            _ => false,
        }
    }

    /// Whether a server could not be talked to, for whatever reason.
    pub fn is_of_a_server(&self) -> bool {
        match self {
            Self::Remote { .. } => true,
            Self::Submodule { cause, .. } => cause.is_of_a_server(),
            Self::Lfs { cause, .. } => matches!(**cause, LfsError::Server { .. }),
            _ => false,
        }
    }
}

fn for_path(path: &Option<String>) -> String {
    path.as_ref().map(|path| format!(" for {:?}", quote(path))).unwrap_or_default()
}

/// A step's changes could not be gathered at all.
#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    /// The checkout's directory is gone, or something else has its name.
    #[error("the step removed or replaced the checkout's directory; change files inside it")]
    Replaced,
    /// The sandbox that was stopped is not the one that has this checkout. That is a bug.
    #[error("the checkout is not in the workspace of the stopped sandbox")]
    WrongWorkspace,
    /// Too many paths changed.
    #[error(
        "the step changed more than {0} files, the limit for one commit; list build output in \
         .gitignore, or write it outside the checkout"
    )]
    TooManyFiles(usize),
    /// The changed files are too large.
    #[error(
        "the step changed more than {0} bytes, the limit for one commit; list build output in \
         .gitignore, or write it outside the checkout"
    )]
    TooManyBytes(u64),
    /// The changed paths are too long together.
    #[error(
        "the names of the changed files are over the limit for one commit; list build output in \
         .gitignore, or write it outside the checkout"
    )]
    LongNames,
    /// Finding the changes took too long.
    #[error(
        "finding the step's changes took more than {} s; leave fewer files in the checkout, or \
         ignore their directory as a whole",
        COLLECT_TIMEOUT.as_secs()
    )]
    TooSlow,
    /// The runner could not read or write its own files.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Changes were not pushed. They can still be written as a patch.
#[derive(Debug, thiserror::Error)]
pub enum PushError {
    /// The branch moved, and both sides changed the same paths.
    #[error(
        "branch {branch:?} moved during the step, and the changes conflict at {:?}; run the \
         step again, or apply its patch",
        .paths.iter().map(quote).collect::<Vec<_>>()
    )]
    Conflict {
        /// The branch.
        branch: String,
        /// The first few paths that overlap.
        paths: Vec<String>,
    },
    /// The branch is not where the request's `expectedSha` says.
    #[error(
        "nothing was pushed: branch {branch:?} {found}, and expectedSha says that it {expected}"
    )]
    Moved {
        /// The branch.
        branch: String,
        /// Where it should be.
        expected: BranchTip,
        /// Where it is.
        found: BranchTip,
    },
    /// A new branch would start at a commit that brings changes which the team may not push.
    #[error(
        "nothing was pushed, since the new branch would also get what \"ref\" has changed since it \
         left the base branch: {0}"
    )]
    ProtectedStart(String),
    /// The server turned the update down, as a hook or a protected branch does.
    #[error("the server refused the push to {branch:?}: {reason}")]
    Rejected {
        /// The branch.
        branch: String,
        /// What the server said.
        reason: String,
    },
    /// The branch is checked out in a repository that is not bare.
    #[error(
        "branch {0:?} is checked out in the target repository, whose files a push would leave \
         behind; push to another branch, or check out another one there"
    )]
    CheckedOut(String),
    /// Other pushes kept moving the branch first.
    #[error("branch {0:?} moved under {MAX_PUSH_ATTEMPTS} pushes in a row; try again later")]
    Contended(String),
    /// The caller of `push_if` stopped the push before an attempt.
    #[error("the push was called off")]
    Unwanted {
        /// An earlier attempt was sent, and the server's answer to it is not known.
        may_still_land: bool,
    },
    /// The commit could not be signed, or its provenance could not be stored.
    #[error("nothing was pushed, since the commit could not be signed: {0}")]
    Unsigned(io::Error),
    /// Talking to the remote failed.
    #[error("cannot push to connection {connection:?}: {cause}")]
    Remote {
        /// The connection's name.
        connection: String,
        /// What failed.
        cause: RemoteError,
    },
    /// The branch could not be read, or LFS content could not be uploaded.
    #[error("nothing was pushed: {0}")]
    Fetch(CheckoutError),
    /// The runner could not read or write its own files.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl PushError {
    /// Whether pushing the same changes again could succeed.
    pub fn retryable(&self) -> bool {
        match self {
            Self::Remote { cause, .. } => cause.retryable(),
            Self::Fetch(error) => error.retryable(),
            Self::Contended(_) | Self::Unsigned(_) | Self::Storage(_) => true,
            _ => false,
        }
    }
}

/// A push fetches and reads commits too. A failure of the remote or of storage in that work is
/// reported as the push's own.
impl From<CheckoutError> for PushError {
    fn from(error: CheckoutError) -> Self {
        match error {
            CheckoutError::Remote { connection, cause } => Self::Remote { connection, cause },
            CheckoutError::Storage(error) => Self::Storage(error),
            other => Self::Fetch(other),
        }
    }
}

/// Lets `?` turn an error of the file system or of libgit2 into a [`StorageError`]. An error from
/// talking to a server must be made a [`RemoteError`] before it gets to a `?`.
macro_rules! from_storage_failures {
    ($($error:ty),*) => {$(
        impl From<io::Error> for $error {
            fn from(error: io::Error) -> Self {
                StorageError::Io(error).into()
            }
        }
        impl From<rustix::io::Errno> for $error {
            fn from(error: rustix::io::Errno) -> Self {
                StorageError::Io(error.into()).into()
            }
        }
        impl From<git2::Error> for $error {
            fn from(error: git2::Error) -> Self {
                StorageError::Git(error).into()
            }
        }
    )*};
}

from_storage_failures!(StorageError, CheckoutError, CollectError, PushError);
