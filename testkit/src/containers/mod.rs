//! A runner's containers, on either backend.
//!
//! Everything here is asked of the kernel or of Docker, and never of the runner. So a test can use
//! it as a witness, and can change a container behind the runner's back.

pub(crate) mod cgroups;
mod container;
mod host_process;
mod listing;

pub use container::{Container, Limit};
pub use host_process::HostProcess;
pub use listing::Containers;
