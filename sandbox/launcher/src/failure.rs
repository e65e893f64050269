//! The launcher's one error type: what it was doing, and what the kernel answered.

use std::{fmt, io};

/// A call to the kernel that failed.
#[derive(Debug)]
pub struct Failure {
    /// What could not be done, such as "mount /proc".
    pub action: String,
    /// What the kernel said.
    pub cause: io::Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.action, self.cause)
    }
}

impl std::error::Error for Failure {}

/// Turns the error of a call into a [`Failure`].
pub trait Context<T> {
    /// `action` completes the sentence "cannot …".
    fn to(self, action: impl fmt::Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl fmt::Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure { action: action.to_string(), cause: cause.into() })
    }
}
