//! The faults that reading the log can find. `sandstep audit` reports them, and the runner refuses
//! to start on any of them.

use std::io;
use std::path::PathBuf;

use crate::entry::{Line, LineError};

/// A fault in the log. Reading can go on after it.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A file or a directory cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// A line is not an entry, or has been changed since it was written.
    #[error("{}, line {line}: {cause}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line's number in the file.
        line: u64,
        /// What is wrong with the line.
        cause: LineError,
    },
    /// The chain is broken: an entry matches its own hash, but does not follow the one before it.
    #[error(
        "{}, line {line}: entry {} does not follow from entry {after}, so entries were removed, \
         replaced or moved", path.display(), found.entry.seq
    )]
    Broken {
        /// The file.
        path: PathBuf,
        /// The line's number in the file.
        line: u64,
        /// The number of the entry before it.
        after: u64,
        /// The entry that does not follow.
        found: Box<Line>,
    },
}
