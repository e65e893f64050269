//! The daemon: API, jobs, transports and records.
//!
//! A request passes through `api`, which reads it; `admit`, which checks it against the policy;
//! `jobs`, which queues and records it; and `step`, which runs it. `store` has everything that
//! outlives the process.

#![forbid(unsafe_code)]

mod admit;
mod api;
mod daemon;
mod jobs;
mod runner;
mod step;
mod store;

pub use daemon::{Config, Daemon, StartError};
