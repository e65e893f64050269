//! Why the store cannot be opened, and why an image cannot be put in it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use sandstep_policy::quote_path;
use sandstep_sandbox::{PullError, SandboxError};

/// A directory cannot be used as the image store.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as the image store: {problem}", quote_path(path))]
pub struct StoreError {
    pub(crate) path: PathBuf,
    pub(crate) problem: StoreProblem,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreProblem {
    #[error("{0}; check that its disk has room, and that this user may write there")]
    Io(#[from] io::Error),
    #[error("it belongs to uid {0}; run as that user, or name another directory")]
    OtherOwner(u32),
    #[error("it holds other files; name an empty directory")]
    OtherFiles,
    #[error("it has format {0:?}, which this release cannot read; upgrade, or delete the store")]
    OtherFormat(String),
}

impl StoreError {
    /// Whether someone has to change the host. If not, a later try may succeed.
    pub fn is_permanent(&self) -> bool {
        !matches!(self.problem, StoreProblem::Io(_))
    }
}

/// An image cannot be put in the store.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ImageError {
    /// The image or its archive is damaged, or holds something that is refused.
    #[error("{0}")]
    Invalid(String),
    /// The image alone is larger than the store may be.
    #[error("it takes more than the image store's limit of {0} bytes; raise images_bytes")]
    TooLarge(u64),
    /// The images that may not be evicted leave no room.
    #[error(
        "images that are in use or were loaded leave no room within the image store's limit of {0} \
         bytes; raise images_bytes, or see `sandstep image list`"
    )]
    StoreFull(u64),
    /// The store's disk is full or not writable.
    #[error("cannot write to the image store: {0}")]
    Storage(Arc<io::Error>),
    /// The engine or the registry did not deliver the image.
    #[error("{cause}")]
    Source {
        /// What it said, or what the system said about it.
        cause: String,
        /// Whether a later try may succeed with nothing changed, as after an outage.
        retryable: bool,
    },
}

impl ImageError {
    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }

    /// The source cannot deliver the image until someone changes something.
    pub(crate) fn refused(cause: impl ToString) -> Self {
        Self::Source { cause: cause.to_string(), retryable: false }
    }

    /// The source may deliver the image later.
    pub(crate) fn outage(cause: impl ToString) -> Self {
        Self::Source { cause: cause.to_string(), retryable: true }
    }

    pub(crate) fn is_retryable(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::TooLarge(_) => false,
            Self::StoreFull(_) | Self::Storage(_) => true,
            Self::Source { retryable, .. } => *retryable,
        }
    }

    /// Words the error for a step that asked for `image`.
    pub(crate) fn for_step(self, image: &dyn ToString) -> SandboxError {
        match self {
            Self::Invalid(_) | Self::TooLarge(_) => SandboxError::ImageUnusable(self.to_string()),
            _ => SandboxError::ImageUnavailable {
                image: image.to_string(),
                cause: self.to_string(),
                retryable: self.is_retryable(),
            },
        }
    }
}

impl From<io::Error> for ImageError {
    fn from(error: io::Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}

impl From<rustix::io::Errno> for ImageError {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

impl From<SandboxError> for ImageError {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::ImageUnusable(cause) => Self::Invalid(cause),
            _ => Self::Source { cause: error.to_string(), retryable: error.is_retryable() },
        }
    }
}

impl From<ImageError> for PullError {
    fn from(error: ImageError) -> Self {
        Self { cause: error.to_string(), retryable: error.is_retryable() }
    }
}
