//! Drives real sandboxes directly: several commands in one sandbox, freezing, and stopping.
//!
//! `SANDSTEP_BACKEND` chooses the backend, and `scripts/test` runs the program once for each.

mod commands;
mod fixture;
mod freezing;
