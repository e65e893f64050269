//! The `sandstep` command, run as a user runs it.

mod container;
mod private_runner;
mod records;
mod shell;
mod terminal;
mod usage;
mod user;
