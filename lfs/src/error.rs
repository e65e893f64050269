//! Why content could not be downloaded or uploaded.

use std::io;

use crate::pointer::Pointer;

/// Any text of the server's in it has passed through the transport's `sanitize`.
#[derive(Debug, thiserror::Error)]
pub enum LfsError {
    /// A request failed or was refused, or its answer made no sense.
    #[error("{message}")]
    Server {
        /// What went wrong.
        message: String,
        /// Whether it may go better later.
        retryable: bool,
    },
    /// The server will not give or take one object.
    #[error("the server refuses object {}: {reason}", .pointer.sha256())]
    Object {
        /// Which object.
        pointer: Pointer,
        /// What the server said.
        reason: String,
    },
    /// What arrived is not what the pointer stands for.
    #[error("what was sent for object {} has another size or hash", .0.sha256())]
    Damaged(Pointer),
    /// A pointer is about to be pushed whose content nobody has.
    #[error("it is a pointer to object {}, which the server does not have", .0.sha256())]
    NoContent(Pointer),
    /// The runner could not read or write its own files.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl LfsError {
    /// A failure that trying again cannot mend.
    pub fn permanent(message: impl ToString) -> Self {
        Self::Server { message: message.to_string(), retryable: false }
    }

    /// A failure that may pass by itself.
    pub fn temporary(message: impl ToString) -> Self {
        Self::Server { message: message.to_string(), retryable: true }
    }

    /// Whether the same request could succeed later.
    pub fn retryable(&self) -> bool {
        matches!(self, Self::Server { retryable: true, .. } | Self::Io(_))
    }

    /// The object that the failure is about, if it is about one.
    pub fn pointer(&self) -> Option<Pointer> {
        match self {
            Self::Object { pointer, .. } | Self::Damaged(pointer) | Self::NoContent(pointer) => {
                Some(*pointer)
            }
            Self::Server { .. } | Self::Io(_) => None,
        }
    }
}
