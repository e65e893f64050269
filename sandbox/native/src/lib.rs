//! The native backend: sandboxes that need no container engine.
//!
//! This crate is the runner's side. It checks the host, finds a place for cgroups, and asks the
//! launcher (`sandbox/launcher`) for each container. The launcher is the part to audit: it says what
//! a container is given and what it is denied. Images come from `sandbox/images`.
//!
//! Read the modules in this order: `host`, `parent_cgroup`, `leftovers`, `launcher`, `container`,
//! `backend`.

#![forbid(unsafe_code)]

mod backend;
mod container;
mod error;
mod host;
mod launcher;
mod leftovers;
mod parent_cgroup;
mod socket;

pub use backend::{NativeBackend, Settings};
pub use error::HostError;
pub use host::{Host, remedy_for_a_failed_start};
pub use leftovers::remove_leftovers;
