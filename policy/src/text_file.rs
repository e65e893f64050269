//! Reads a small text file of the operator's: the policy, a secret or a `ca_file`.
//!
//! The size is bounded, in case a path leads to a huge file or a device by mistake. No error shows
//! any of the content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::size::format_size;

/// Why a file could not be read as text.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Opening or reading failed.
    #[error("cannot read it: {0}")]
    Io(io::Error),
    /// The file is longer than this many bytes.
    #[error("it is larger than the limit of {}", format_size(*.0))]
    TooLarge(u64),
    /// The file is not in UTF-8.
    #[error("it is not UTF-8 text; save it as UTF-8")]
    Encoding,
}

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String, ReadError> {
    let file = File::open(path).map_err(ReadError::Io)?;
    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes).map_err(ReadError::Io)?;
    if bytes.len() as u64 > max_bytes {
        return Err(ReadError::TooLarge(max_bytes));
    }
    String::from_utf8(bytes).map_err(|_| ReadError::Encoding)
}

/// The text with no carriage return at the end of any line. The TOML library would keep them inside
/// a multi-line string. Each line keeps its number, and an escaped `\r` stays.
pub fn with_unix_line_ends(text: &str) -> String {
    let lines: Vec<&str> = text.split('\n').map(|line| line.trim_end_matches('\r')).collect();
    lines.join("\n")
}
