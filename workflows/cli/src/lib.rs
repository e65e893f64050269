//! The command-line flags and terminal output that `sandstep` and `sandstep-temporal` share, so that
//! a run looks the same on either host. It is part of those two programs, and not an API for others.

#![forbid(unsafe_code)]

pub mod answer;
pub mod arguments;
mod error;
pub mod graph;
mod hint;
pub mod inbox;
pub mod interrupt;
pub mod notify_flags;
mod patch_preview;
pub mod progress;
pub mod retry;
pub mod run_options;
mod run_report;
pub mod run_view;
pub mod signing;
pub mod spec_file;
pub mod table;
pub mod terminal;
pub mod values;

pub use error::{BAD_USAGE, CliError, FAILED, status};
pub use hint::Hint;
pub use run_report::{RunFailure, RunReport};
