//! What `scripts/fuzz` asserts of the messages that the runner reads from init.
//!
//! Their source file is compiled into this crate, so that fuzzing them does not have to build init's
//! netlink libraries.

pub mod init_report;

#[path = "../../src/lib.rs"]
#[allow(dead_code, reason = "only reports come from a sandbox")]
mod messages;
