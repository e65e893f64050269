//! What the native backend and its launcher share: their messages, and the cgroups of sandboxes.
//!
//! The launcher is the program in `src/bin/sandstep-launcher`. It is the only code of Sandstep that
//! makes namespaces and mounts. Start reading it at its `main.rs`.

#![forbid(unsafe_code)]

mod cgroups;
mod failure;
mod messages;
mod name;
pub mod socket;

pub use cgroups::{Cgroup, Limits};
pub use failure::{Context, Failure};
pub use messages::{Greeting, Order, Reply, Settings, StartRequest};
pub use name::{InvalidName, Name};
