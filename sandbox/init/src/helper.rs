//! The messages between the runner and a *helper*: a child of init that runs one of a session's
//! commands, or reads and writes its files.
//!
//! Both directions carry frames: one byte for the [`Kind`], four for the length, and the content.
//! The runner does not trust a helper, and takes no frame over [`PIECE_BYTES`] from one.
//!
//! ```text
//! runner                          helper
//! Run                     ──▶
//! data, Resize            ──▶  ◀──  data, stderr
//! EndOfData               ──▶
//!                              ◀──  Exited
//! KillTheRest             ──▶  ◀──  Done          (optional)
//!
//! Read                    ──▶  ◀──  Done, data…, Done
//! Write                   ──▶  ◀──  Done
//! data…, EndOfData        ──▶  ◀──  Done
//! List                    ──▶  ◀──  Entry…, Done
//! Remove, Link, Directory ──▶  ◀──  Done
//! ```
//!
//! `Failed` can take the place of any `Done`. If the runner shuts its side of the socket before a
//! command has exited, the helper kills the command and its children.

use serde::{Deserialize, Serialize};

use super::{Command, Exit};

/// The most bytes of a file, or of a command's input or output, in one frame.
pub const PIECE_BYTES: usize = 64 << 10;
/// The size of a frame's kind and length.
pub const HEADER_BYTES: usize = 5;

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`Request`] or a [`Reply`], as JSON.
    Message = 0,
    /// Bytes of a file, of stdin or of stdout.
    Data = 1,
    /// Bytes of stderr.
    Stderr = 2,
}

/// Encodes a frame.
pub fn frame(kind: Kind, content: &[u8]) -> Vec<u8> {
    let length = content.len() as u32;
    [&[kind as u8][..], &length.to_be_bytes(), content].concat()
}

/// Returns a frame's kind and the length of its content, or `None` if there is no such kind.
pub fn parse_header(header: [u8; HEADER_BYTES]) -> Option<(Kind, usize)> {
    let [number, length @ ..] = header;
    let kind = [Kind::Message, Kind::Data, Kind::Stderr].get(usize::from(number)).copied()?;
    Some((kind, u32::from_be_bytes(length) as usize))
}

/// A message from the runner to a helper. A path is absolute, and is bytes.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Start a command. Its `deadline_seconds` and `background` have no effect.
    Run(Box<Command>, Input),
    /// The last byte of stdin or of a file has been sent.
    EndOfData,
    /// Change the size of the command's terminal.
    Resize(TerminalSize),
    /// Kill the processes that the command has left behind.
    KillTheRest,
    /// Send a regular file of up to this many bytes.
    Read(Vec<u8>, u64),
    /// Write a regular file, and make the directories above it. With `Some`, also set whether it is
    /// executable.
    Write(Vec<u8>, Option<bool>),
    /// Describe the entries of a directory.
    List(Vec<u8>),
    /// Remove a file, a link or an empty directory, and the directories that this leaves empty.
    Remove(Vec<u8>),
    /// Make a symbolic link at the first path, to the second.
    Link(Vec<u8>, Vec<u8>),
    /// Make a directory, and those above it.
    Directory(Vec<u8>),
}

/// What a command gets as its stdin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// `/dev/null`.
    Nothing,
    /// A pipe.
    Pipe,
    /// A terminal, which is also its stdout and stderr.
    Terminal(TerminalSize),
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A message from a helper to the runner.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The command has ended, and all that it wrote has been sent.
    Exited {
        /// How it ended.
        exit: Exit,
        /// Whether the helper killed it and its children, because the runner asked for that.
        was_killed: bool,
    },
    /// The request, or its first half, has been carried out.
    Done,
    /// The request failed with this `errno`.
    Failed(i32),
    /// An entry of a directory.
    Entry(DirectoryEntry),
}

/// One name in a directory. A link is not followed.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryEntry {
    /// The name.
    pub name: Vec<u8>,
    /// The type and the permissions, as stat(2) gives them.
    pub mode: u32,
    /// The size.
    pub bytes: u64,
}
