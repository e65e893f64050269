//! Quotes a value for a shell command that a message suggests to the user.
//!
//! The value is not trusted. The result is safe both to print and to paste into a POSIX shell.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::quote::is_unsafe_to_print;

/// One word of a command line, which `sh` reads back as exactly this value. It is never cut.
pub fn shell_word(value: impl AsRef<OsStr>) -> String {
    let value = value.as_ref();
    if let Some(text) = value.to_str()
        && survives_printing(text)
        && let Ok(word) = shlex::try_quote(text)
    {
        return word.into_owned();
    }
    printf_substitution(value.as_bytes())
}

/// Whether the text reaches the user unchanged. Messages escape control characters, and tables
/// collapse any run of white space to one space.
fn survives_printing(text: &str) -> bool {
    let is_changed = |c: char| is_unsafe_to_print(c) || (c.is_whitespace() && c != ' ');
    !text.contains(is_changed) && !text.contains("  ")
}

/// Writes the bytes as octal escapes in `"$(printf '…')"`. The shell drops line feeds at the end of
/// such a value, and POSIX `sh` has no one-line form that keeps them.
fn printf_substitution(bytes: &[u8]) -> String {
    let spell = |byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/._".contains(byte) {
            char::from(*byte).to_string()
        } else {
            format!("\\{byte:03o}")
        }
    };
    let format: String = bytes.iter().map(spell).collect();
    format!("\"$(printf '{format}')\"")
}
