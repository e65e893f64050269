//! Reads a token, a key or a password from its file, into a type that cannot be logged by accident.
//!
//! The files are the operator's. They are read each time that they are needed, so they can be
//! rotated without a reload.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::size::KIB;
use crate::text_file::{ReadError, read_text};

/// The fewest bytes in a step's secret. A shorter one would be masked all over ordinary output, and
/// the gaps would give its value away.
pub const MIN_SECRET_BYTES: usize = 4;
const MAX_FILE_BYTES: u64 = 64 * KIB;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A token, key or password. It has no `Display`, and its `Debug` hides the value.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps a value.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    /// The value in the clear. Search for calls of this to see everywhere that a secret goes.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Why a file gave no secret. No message shows any of its content.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    /// The file cannot be read as text.
    #[error("secret file {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: ReadError,
    },
    /// The file holds nothing but white space.
    #[error("secret file {} is empty", .0.display())]
    Empty(PathBuf),
}

/// Reads a secret of up to 64 KiB, without the byte order mark and white space that editors add.
pub fn read_secret(path: &Path) -> Result<Secret, SecretError> {
    let text = read_with_start_trimmed(path)?;
    Ok(Secret::new(text.trim_end()))
}

/// As [`read_secret`], for a secret that is given to a step. A value of several lines keeps its last
/// line break, without which OpenSSH does not read a key.
pub fn read_step_secret(path: &Path) -> Result<Secret, SecretError> {
    let text = read_with_start_trimmed(path)?;
    let value = text.trim_end();
    let trailing_space = &text[value.len()..];
    if value.contains('\n')
        && let Some(line_break) = trailing_space.find('\n')
    {
        return Ok(Secret::new(&text[..=value.len() + line_break]));
    }
    Ok(Secret::new(value))
}

fn read_with_start_trimmed(path: &Path) -> Result<String, SecretError> {
    let unreadable = |cause| SecretError::Read { path: path.to_owned(), cause };
    let text = read_text(path, MAX_FILE_BYTES).map_err(unreadable)?;
    let value = text.trim_start_matches(BYTE_ORDER_MARK).trim_start();
    if value.is_empty() {
        return Err(SecretError::Empty(path.to_owned()));
    }
    // UTF-16 with no byte order mark is valid as UTF-8, but full of NULs.
    if value.contains('\0') {
        return Err(unreadable(ReadError::Encoding));
    }
    Ok(value.to_owned())
}
