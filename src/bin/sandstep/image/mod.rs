//! `sandstep image`. It works on a store's directory, and never through a runner's socket: a caller
//! must not be able to put content behind a name that the policy allows.

mod commands;
mod store;

pub use commands::{Command, run};
pub use store::{VARIABLE, store_for_private_runner};
