//! Makes, limits, freezes and removes the cgroups of the native backend, on cgroup v1 and v2.
//!
//! Each runner has one cgroup, and each of its sandboxes has a child of that. Nothing here is taken
//! on trust: the `sandstep-sandbox` crate reads the limits back with code of its own.

mod cgroup;
mod freeze;
mod limits;
mod remove;

pub use cgroup::Cgroup;
pub use limits::Limits;
