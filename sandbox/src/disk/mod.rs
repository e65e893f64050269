//! Keeps a running step within its share of the disk.
//!
//! Most file systems cannot put a quota on a bind mount, so the runner measures the workspace while
//! the step runs. `measure` takes one measurement, and `watch` decides when to take the next.

mod measure;
mod watch;

pub use watch::{DiskLimit, DiskWatch, RESERVE};
