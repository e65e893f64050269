//! Keeps a running step within its share of the disk.
//!
//! Most file systems cannot put a quota on a bind mount, so the runner measures the workspace while
//! the step runs. `measure` takes one measurement, and `watch` decides when to take the next.
//!
//! A sandbox that has a disk of its own (`own_disk`) is measured too, since that disk does not hold
//! the lower layers of an overlay.

mod measure;
mod watch;

pub use watch::DiskWatch;
