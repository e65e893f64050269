//! The subcommands.

pub mod cancel;
pub mod inbox;
mod intake;
pub mod messages;
mod remote;
pub mod replay;
pub mod retry;
pub mod run;
pub mod runs;
mod server;
pub mod worker;
