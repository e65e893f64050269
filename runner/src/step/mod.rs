//! Runs one admitted step. This is the runner's pipeline:
//!
//! ```text
//! Admitted ─▶ open ─────────▶ exec ────▶ stop ────▶ changes ───▶ approve ───▶ push
//!             UnusedSandbox   Sandbox    Stopped    Changes      Approved     Pushed
//! ```
//!
//! Each stage returns a type that only it can make, and the next stage takes that type. So the
//! compiler refuses code that runs a step without the policy's consent, reads its files while it
//! can still run, or pushes changes that were not checked.
//!
//! Start with `shell` and `container`, which are short functions over the stages. The stages are in
//! `open`, `exec`, `stop` and `deliver`. Their outcomes and errors are typed, and `edge` turns them
//! into the API's answers, error codes and exit codes.

mod ca_files;
mod cache;
mod command;
mod commit_message;
mod container;
mod context;
mod deliver;
mod error;
mod excerpt;
mod exec;
mod execution;
mod ndjson;
mod open;
mod output;
mod result;
mod shell;
mod sidecar;
mod stop;
mod toolchains;

pub use container::{ContainerRun, run as run_container};
pub use context::StepContext;
pub use deliver::Delivery;
pub use error::{ExecError, OpenError, StepError};
pub use execution::{Execution, Interruption, SidecarFailure};
pub use ndjson::NdjsonError;
pub use result::ResultError;
pub use shell::{ShellOutcome, ShellRun, run as run_shell};
