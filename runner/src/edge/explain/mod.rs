//! Explains to a person why a step failed, and what to do about it.
//!
//! This only words the answer. Nothing here affects what a step may do, or whether it passed.

mod egress;
mod ending;
mod limits;
mod requests;

pub use egress::refused_hosts;
pub use ending::{Ending, signal_name, workspace_is_full};
