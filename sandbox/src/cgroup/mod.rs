//! A container's cgroup, of version 1 or 2: where it is, and what its files say.
//!
//! Everything here comes from the kernel, and a sandbox cannot write to it. All of it blocks.

mod files;
mod hierarchy;
#[cfg(test)]
mod tests;

pub use files::{Cgroup, Counters, EnforcedLimits};
pub use hierarchy::Hierarchy;
