//! A real `sandstep-runner`, driven from outside.

mod daemon;
mod delegation;
mod held;
mod launch;
mod running;
mod sandboxes;

pub use held::{HOLD, Held};
pub use launch::{FailedStart, Launch};
pub use running::Runner;
