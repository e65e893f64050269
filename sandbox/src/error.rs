//! Why a sandbox could not be started or used.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::confinement::ConfinementGap;
use crate::signatures::SignatureError;

/// A sandbox could not be started or used.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The backend does not answer. The backend words the message.
    #[error("{0}")]
    BackendDown(String),
    /// The backend refused a request. The backend words the message.
    #[error("{0}")]
    BackendRefused(String),
    /// The image is not on this host, and could not be pulled.
    #[error("image \"{image}\" is not on this host and could not be pulled: {cause}")]
    ImageUnavailable {
        /// The name that was looked for.
        image: String,
        /// What the backend or the registry said.
        cause: String,
        /// Whether a later try may succeed with nothing changed, as after an outage.
        retryable: bool,
    },
    /// The image needs a signature, and none was verified.
    #[error(transparent)]
    Signature(#[from] SignatureError),
    /// Something in the image keeps it from being confined or run.
    #[error("the image cannot be used: {0}")]
    ImageUnusable(String),
    /// Init did not report that it is ready, or does not take orders.
    #[error("the container's init did not get ready: {0}")]
    NotReady(String),
    /// The container took too long to start.
    #[error("the container did not start within {} s", .0.as_secs())]
    StartTimedOut(Duration),
    /// What the kernel says about the container differs from what was asked for.
    #[error("the container is not confined, and was not used: {0}")]
    Unconfined(ConfinementGap),
    /// A limit that held when the sandbox started holds no longer.
    #[error("the step was stopped, since something on the host changed its cgroup: {0}")]
    LimitLifted(ConfinementGap),
    /// The step has an overlay, through which it may have made the kernel use uncharged memory.
    #[error(
        "the step was stopped, since the kernel's own memory grew by an eighth of the host's; a step \
         that holds a large directory of its checkout open many times can cause that"
    )]
    KernelMemory,
    /// A command was started while the previous one was still running.
    #[error("the sandbox's previous command has not ended")]
    Busy,
    /// A session's sandbox is at its limit on processes or on memory.
    #[error("the sandbox has no room for another process; kill one of its commands")]
    NoRoomForProcess,
    /// The backend said that it froze the container, and the kernel does not confirm it.
    #[error("the sandbox's cgroup is not frozen, so its files were not read")]
    NotFrozen,
    /// The state directory is full or not writable.
    #[error("cannot write the sandbox's directory: {0}")]
    Storage(#[source] io::Error),
}

impl SandboxError {
    /// Whether someone has to change the host before a sandbox can start.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Unconfined(_))
    }

    /// Whether the same step may succeed later, with nothing changed.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::ImageUnavailable { retryable, .. } => *retryable,
            Self::Signature(error) => error.is_retryable(),
            Self::BackendDown(_) | Self::Storage(_) | Self::NoRoomForProcess => true,
            // A new sandbox has its limits again.
            Self::LimitLifted(_) => true,
            // Another step may have been the cause.
            Self::KernelMemory => true,
            _ => false,
        }
    }

    pub(crate) fn not_ready(cause: impl ToString) -> Self {
        Self::NotReady(cause.to_string())
    }
}

/// The runner cannot get ready to start sandboxes.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The state directory is of a kind that cannot hold sandboxes.
    #[error("cannot use {} for sandboxes: {problem}; choose another state directory", path.display())]
    UnsuitableDirectory {
        /// The directory.
        path: PathBuf,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The state directory cannot be written.
    #[error("cannot use {} for sandboxes: {cause}", path.display())]
    Directory {
        /// The directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The backend cannot say what an earlier process left behind.
    #[error("cannot list this runner's containers: {0}")]
    Leftovers(SandboxError),
}

impl OpenError {
    /// Whether someone has to change the host. If not, a later try may succeed.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::UnsuitableDirectory { .. })
    }
}
