//! Runs one admitted step. Start with `shell` and `container`, which call the stages in order:
//!
//! | Stage | File | Takes | Gives |
//! |---|---|---|---|
//! | open | `open` | `Admitted` | an `UnusedSandbox`, with the checkout in its workspace |
//! | exec | `exec` | `UnusedSandbox` | a `Sandbox` in which the command runs |
//! | stop | `stop`, which `exec` calls | `Sandbox` | `Stopped` |
//! | changes | `deliver` | `Stopped` | `Changes` |
//! | approve | `crate::delivery` | `Changes` | `Approved` |
//! | push | `crate::delivery` | `Approved` | `Pushed` |
//!
//! Those types belong to `admit`, the sandbox crate and the checkout crate, and nothing in this
//! directory can make one. So the compiler refuses code here that collects a step's changes while
//! the step can still run, or pushes changes that were not checked.
//!
//! Just before the command, `exec` starts the step's `services`. They end with it.
//!
//! After `stop`, `kept_files` copies out the `artifacts` of either kind of step, and `result_file`
//! reads a shell step's result.
//!
//! A container step ends after `stop`. Its result is its stdout, unless it is a *sidecar*: a step
//! that runs an HTTP server in its own sandbox, to which the runner posts the inputs.
//!
//! A session uses the same stages, through the modules that are public here.
//!
//! Outcomes and errors are typed here. `edge` turns them into answers, error codes and exit codes.

mod ca_files;
pub mod cache;
pub mod command;
pub mod commit_plan;
mod container;
mod context;
pub mod deliver;
mod error;
mod excerpt;
pub mod exec;
mod execution;
pub mod kept_files;
mod ndjson;
pub mod open;
mod output;
mod result;
mod result_file;
pub mod services;
mod shell;
mod sidecar;
mod stop;
pub mod tls;
mod toolchains;

pub use container::{ContainerRun, run as run_container};
pub use context::StepContext;
pub use deliver::Delivery;
pub use error::{ExecError, OpenError, StepError};
pub use execution::{Execution, Interruption, SidecarFailure};
pub use ndjson::NdjsonError;
pub use result::ResultError;
pub use result_file::{ResultFileError, ShellResult};
pub use shell::{ShellOutcome, ShellRun, run as run_shell};
