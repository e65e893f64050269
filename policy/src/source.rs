//! The policy's text, kept while it is read so that each error can name its line.
//!
//! Each part of the policy is read in two passes. Serde fills a `…Table` struct with the values as
//! written, and rejects unknown keys. A `read` function then parses each value through a
//! [`Source`], which adds the file and the line to any error.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::error::{PolicyError, Problem};
use crate::name::is_valid_name;
use crate::quote::excerpt;
use crate::toml_error::explain_toml_error;

const MAX_VARIABLE_NAME_BYTES: usize = 128;

/// A string of the policy file, with its position in the file.
pub(crate) type Text = Spanned<String>;

pub(crate) struct Source<'a> {
    pub(crate) text: &'a str,
    /// The file that errors name, if the text came from one.
    pub(crate) file: Option<&'a Path>,
    /// The directory from which relative paths start.
    pub(crate) base_dir: &'a Path,
}

impl Source<'_> {
    pub(crate) fn deserialize<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        toml::from_str(self.text).map_err(|error| {
            let message = explain_toml_error(self.text, &error);
            let offset = error.span().map(|span| span.start);
            self.error_at_offset(offset, Problem::Toml(message))
        })
    }

    /// Parses one string, without the white space around it.
    pub(crate) fn parse<T, E: Into<Problem>>(
        &self,
        text: &Text,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, PolicyError> {
        parser(text.get_ref().trim()).map_err(|problem| self.error(text, problem))
    }

    /// Parses the value of a key that may be absent.
    pub(crate) fn parse_optional<T, E: Into<Problem>>(
        &self,
        text: &Option<Text>,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, PolicyError> {
        match text {
            Some(text) => Ok(Some(self.parse(text, parser)?)),
            None => Ok(None),
        }
    }

    /// Parses every string of a list.
    pub(crate) fn parse_each<T, E: Into<Problem>>(
        &self,
        texts: &[Text],
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, PolicyError> {
        texts.iter().map(|text| self.parse(text, &parser)).collect()
    }

    /// Reads a file's name as an absolute path. The file need not exist.
    pub(crate) fn path(&self, text: &Text) -> Result<PathBuf, PolicyError> {
        self.parse(text, |path| local_path(path, self.base_dir))
    }

    pub(crate) fn optional_path(
        &self,
        text: &Option<Text>,
    ) -> Result<Option<PathBuf>, PolicyError> {
        self.parse_optional(text, |path| local_path(path, self.base_dir))
    }

    /// An error that names the line of `value`.
    pub(crate) fn error<T>(&self, value: &Spanned<T>, problem: impl Into<Problem>) -> PolicyError {
        self.error_at_offset(Some(value.span().start), problem.into())
    }

    /// An error that names the line of a byte offset. With no offset, it is about the whole file.
    pub(crate) fn error_at_offset(&self, offset: Option<usize>, problem: Problem) -> PolicyError {
        let line = offset.map(|offset| self.line_number(offset));
        PolicyError::new(self.file, line, problem)
    }

    fn line_number(&self, offset: usize) -> usize {
        let line_breaks = self.text.bytes().take(offset).filter(|byte| *byte == b'\n');
        line_breaks.count() + 1
    }
}

/// Makes a path absolute. A leading `~` is refused, since nothing would expand it.
pub(crate) fn local_path(text: &str, base_dir: &Path) -> Result<PathBuf, Problem> {
    let unusable = || Problem::Path(excerpt(text));
    if text.is_empty() || text.starts_with('~') || text.contains(char::is_control) {
        return Err(unusable());
    }
    std::path::absolute(base_dir.join(text)).map_err(|_| unusable())
}

/// Parses the name of a team or a connection.
pub(crate) fn parse_name(text: &str) -> Result<String, Problem> {
    if !is_valid_name(text) {
        return Err(Problem::Name(excerpt(text)));
    }
    Ok(text.to_owned())
}

/// Parses the name of a secret or a credential, which is also the name of its variable.
pub(crate) fn parse_variable_name(text: &str) -> Result<String, Problem> {
    let is_valid = (1..=MAX_VARIABLE_NAME_BYTES).contains(&text.len())
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_valid {
        return Err(Problem::SecretName(excerpt(text)));
    }
    Ok(text.to_owned())
}
