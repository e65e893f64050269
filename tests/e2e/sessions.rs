//! Sessions: one sandbox, command after command.

mod admission;
mod commits;
mod endings;
mod files;
pub mod fixture;
mod running;
