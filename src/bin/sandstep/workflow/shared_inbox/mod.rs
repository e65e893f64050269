//! Lets other users see and answer a run's questions, through a Unix socket of `sandstep serve`.
//!
//! They get no access to the run directory, and the owner reads no file of theirs. All that they can
//! send is in `messages`.

mod client;
mod messages;
mod server;

pub use client::{answer, list};
pub use server::serve;
