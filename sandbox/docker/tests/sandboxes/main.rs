//! Drives real sandboxes directly: several commands in one sandbox, freezing, and stopping.

mod commands;
mod fixture;
mod freezing;
