//! Sends a copy of each entry to the journal or to syslog, once the entry is on disk.
//!
//! The writer only puts entries in a queue, and a thread sends them. So no receiver can hold up a
//! step. `message` says what is sent, and `forwarder` has the queue and the thread.

mod forwarder;
mod message;

pub use forwarder::{Backlog, Forwarder};
pub use message::Receiver;
