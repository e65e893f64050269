//! The two things that the runner's job records and the interpreter's runs both need of SQLite: a
//! way to read a database that changes nothing on disk, and advice to print with each error.
//!
//! The files belong to the user. They may be damaged or in use, but they are not hostile.

#![forbid(unsafe_code)]

mod remedy;
mod snapshot;

pub use remedy::remedy;
pub use snapshot::read_snapshot;
