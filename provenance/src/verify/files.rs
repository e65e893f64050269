//! Reads the files that a check is given, however an editor has saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::VerifyError;
use crate::envelope::SignedStatement;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Reads a file of one or more envelopes, such as a job's provenance artifact.
pub fn read_statements(path: &Path) -> Result<Vec<SignedStatement>, VerifyError> {
    let text = read_text(path)?;
    let statements = serde_json::Deserializer::from_str(&text).into_iter();
    statements
        .collect::<Result<_, _>>()
        .map_err(|error| unusable(path, format!("it is not a signed statement: {error}")))
}

/// Returns the text without its byte order mark. A file that has no text is an error.
pub(crate) fn read_text(path: &Path) -> Result<String, VerifyError> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| unusable(path, error))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(unusable(path, format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\0') {
        return Err(unusable(path, "it has NUL bytes; save it as UTF-8"));
    }
    if text.trim().is_empty() {
        return Err(unusable(path, "it is empty"));
    }
    Ok(text.to_owned())
}

fn unusable(path: &Path, cause: impl ToString) -> VerifyError {
    VerifyError::File { path: path.to_owned(), cause: cause.to_string() }
}
