//! The `sandstep` command, run as a user runs it.

mod audit;
mod caches;
mod container;
mod doctor;
mod image;
mod mcp;
mod network;
mod policy_check;
mod policy_diff;
mod policy_explain;
mod policy_reload;
mod private_runner;
mod quoting;
mod reading;
mod recorded;
mod records;
mod remedies;
mod session;
mod session_shell;
mod shell;
mod suggest;
mod terminal;
mod usage;
pub mod user;
mod workflow;
