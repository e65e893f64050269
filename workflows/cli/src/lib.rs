//! The flags and the printing that `sandstep` and `sandstep-temporal` share, so that a run looks the
//! same on either host. It is part of those two programs, and no API for others.

#![forbid(unsafe_code)]

pub mod answer;
pub mod arguments;
mod error;
mod hint;
pub mod inbox;
pub mod interrupt;
pub mod opening;
pub mod progress;
pub mod spec_file;
mod standing;
pub mod terminal;
pub mod values;

pub use error::{BAD_USAGE, ConsoleError, FAILED, status};
pub use hint::Hint;
pub use standing::{Cause, Standing};
