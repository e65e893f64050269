//! Applying the conversions of one file, in the order that git applies them.

use git2::Oid;

use super::encoding::Encoding;
use super::error::ConvertError;
use super::ident;
use super::line_ends::LineEnds;
use crate::content::{Content, Spooler};

/// The conversions that apply to one file.
#[derive(Default)]
pub(crate) struct Conversion {
    /// Whether the `ident` attribute is set.
    pub(crate) ident: bool,
    /// `None` leaves line ends alone.
    pub(crate) line_ends: Option<LineEnds>,
    /// The value of `working-tree-encoding`.
    pub(crate) encoding: Option<String>,
}

impl Conversion {
    /// Whether a file can differ in a checkout from what is stored in the repository.
    pub(crate) fn affects_checkout(&self) -> bool {
        self.ident
            || self.encoding.is_some()
            || self.line_ends.is_some_and(|ends| ends.crlf_in_checkout)
    }

    /// The bytes to write for the blob `id`.
    pub(crate) fn to_checkout(
        &self,
        id: Oid,
        mut content: Content,
        spooler: Spooler<'_>,
    ) -> Result<Content, ConvertError> {
        if self.ident {
            content = spooler.capture(|out| ident::expand(content.reader(), id, out))?;
        }
        if let Some(line_ends) = self.line_ends {
            content = line_ends.to_checkout(content, spooler)?;
        }
        if let Some(encoding) = self.encoding(&content)? {
            content = encoding.to_checkout(content, spooler)?;
        }
        Ok(content)
    }

    /// The bytes to store for a file. `previous` reads the version that was checked out, if any.
    pub(crate) fn to_repository(
        &self,
        mut content: Content,
        previous: impl FnOnce() -> Option<Content>,
        spooler: Spooler<'_>,
    ) -> Result<Content, ConvertError> {
        if let Some(encoding) = self.encoding(&content)? {
            content = encoding.to_repository(&content, spooler)?;
        }
        if let Some(line_ends) = self.line_ends {
            content = line_ends.to_repository(content, previous, spooler)?;
        }
        if self.ident {
            content = spooler.capture(|out| ident::collapse(content.reader(), out))?;
        }
        Ok(content)
    }

    /// As in git, an empty file has no encoding, and so gets no byte order mark.
    fn encoding(&self, content: &Content) -> Result<Option<Encoding<'_>>, ConvertError> {
        match &self.encoding {
            Some(name) if content.size() > 0 => Encoding::from_name(name),
            _ => Ok(None),
        }
    }
}
