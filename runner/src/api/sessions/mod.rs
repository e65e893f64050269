//! The routes of sessions: `lifetime` opens, lists and closes them, `commands` runs commands, `files`
//! reads and writes files, and `changes` takes diffs and commits. Each begins with `find`.

pub mod changes;
mod command_answer;
pub mod commands;
pub mod files;
mod find;
pub mod lifetime;
