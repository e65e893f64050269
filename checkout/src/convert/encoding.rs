//! The `working-tree-encoding` attribute, with git's rules for names and byte order marks.
//!
//! Such a file is stored as UTF-8, and is in the named encoding in a checkout. The name comes from
//! a hostile `.gitattributes`, and is checked against a list before the C library sees it.

use std::collections::HashSet;
use std::io::Write;

use super::error::ConvertError;
use super::iconv::{Converter, IconvError};
use crate::content::{Content, Spooler};
use crate::refusal::Reason;

const REPOSITORY_ENCODING: &str = "UTF-8";

/// The encodings that may be named, in upper case and without `-` and `_`. The C library's rarer
/// converters have had overflows and hangs, so a repository must not be able to reach them.
const ALLOWED_NAMES: &[&str] = &[
    "ASCII",
    "BIG5",
    "EUCCN",
    "EUCJP",
    "EUCJPMS",
    "EUCKR",
    "EUCTW",
    "GB18030",
    "GB2312",
    "GBK",
    "ISO2022JP",
    "KOI8R",
    "KOI8U",
    "MACINTOSH",
    "MSKANJI",
    "SHIFTJIS",
    "SJIS",
    "TIS620",
    "UCS2",
    "UCS2BE",
    "UCS2LE",
    "UHC",
    "USASCII",
    "UTF16",
    "UTF16BE",
    "UTF16BEBOM",
    "UTF16LE",
    "UTF16LEBOM",
    "UTF32",
    "UTF32BE",
    "UTF32LE",
    "WINDOWS31J",
];
/// These may be named with any number after them, as in `CP1252`.
const ALLOWED_FAMILIES: &[&str] = &["CP", "IBM", "ISO8859", "LATIN", "WINDOWS"];
/// The exceptions to that: IBM's code pages for EBCDIC with two-byte characters.
const EXCLUDED_CODE_PAGES: &[u32] = &[930, 933, 935, 937, 939, 1364, 1371, 1388, 1390, 1399];

// Byte order marks, the little-endian one first.
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
const UTF32_BOMS: [&[u8]; 2] = [b"\xff\xfe\0\0", b"\0\0\xfe\xff"];

/// An encoding other than UTF-8.
pub(super) struct Encoding<'a> {
    /// The name as the attribute spells it.
    name: &'a str,
    /// The name as [`ALLOWED_NAMES`] spells it.
    normalized: String,
}

impl<'a> Encoding<'a> {
    /// `None` for UTF-8, which needs no conversion.
    pub(super) fn from_name(name: &'a str) -> Result<Option<Self>, ConvertError> {
        let normalized = name.replace(['-', '_'], "").to_ascii_uppercase();
        let encoding = Self { name, normalized };
        match encoding.normalized.as_str() {
            "UTF8" => Ok(None),
            normalized if is_allowed(normalized) => Ok(Some(encoding)),
            _ => Err(encoding.unknown_error()),
        }
    }

    /// As in git, text that cannot be converted is written as it is stored.
    pub(super) fn to_checkout(
        &self,
        stored: Content,
        spooler: Spooler<'_>,
    ) -> Result<Content, ConvertError> {
        Ok(self.encode(&stored, spooler)?.unwrap_or(stored))
    }

    pub(super) fn to_repository(
        &self,
        content: &Content,
        spooler: Spooler<'_>,
    ) -> Result<Content, ConvertError> {
        let invalid = || ConvertError::Refused(Reason::Encoding(self.name.to_owned()));
        if !self.has_expected_bom(&content.read_range(0..4)?) {
            return Err(invalid());
        }
        let source = match self.normalized.as_str() {
            "UTF16LEBOM" | "UTF16BEBOM" => "UTF-16",
            _ => self.iconv_name(),
        };
        let mut converter =
            Converter::open(source, REPOSITORY_ENCODING).ok_or_else(|| self.unknown_error())?;
        let decoded = spooler.capture(|out| {
            converter.convert(content.reader(), out)?;
            Ok(converter.finish(out)?)
        });
        let decoded = unless_unconvertible(decoded)?.ok_or_else(invalid)?;
        // Git checks that the text converts back to the same bytes, but by default only for this
        // encoding. See `core.checkRoundtripEncoding` in git-config(1).
        if self.name.eq_ignore_ascii_case("SHIFT-JIS") {
            let again = self.encode(&decoded, spooler)?.ok_or_else(invalid)?;
            if again.blob_id().ok() != content.blob_id().ok() {
                return Err(invalid());
            }
        }
        Ok(decoded)
    }

    /// Converts from UTF-8. `None` if this encoding cannot express the text.
    fn encode(
        &self,
        stored: &Content,
        spooler: Spooler<'_>,
    ) -> Result<Option<Content>, ConvertError> {
        let (bom, target) = self.bom_and_iconv_target();
        let mut converter =
            Converter::open(REPOSITORY_ENCODING, target).ok_or_else(|| self.unknown_error())?;
        unless_unconvertible(spooler.capture(|out| {
            out.write_all(bom)?;
            converter.convert(stored.reader(), out)
        }))
    }

    /// The byte order mark to write first, and the C library's name for what follows it.
    fn bom_and_iconv_target(&self) -> (&[u8], &str) {
        match self.normalized.as_str() {
            "UTF16LEBOM" => (UTF16_BOMS[0], "UTF-16LE"),
            "UTF16BEBOM" => (UTF16_BOMS[1], "UTF-16BE"),
            _ => (b"", self.iconv_name()),
        }
    }

    /// Git requires a byte order mark if the name gives no byte order, and forbids one if it does.
    fn has_expected_bom(&self, start: &[u8]) -> bool {
        let has_mark = |boms: [&[u8]; 2]| boms.iter().any(|bom| start.starts_with(bom));
        match self.normalized.as_str() {
            "UTF16" | "UTF16BEBOM" => has_mark(UTF16_BOMS),
            "UTF32" => has_mark(UTF32_BOMS),
            "UTF16LE" | "UTF16BE" => !has_mark(UTF16_BOMS),
            "UTF32LE" | "UTF32BE" => !has_mark(UTF32_BOMS),
            _ => true,
        }
    }

    /// The C library's name for this encoding. Git accepts `latin-1`, which the C library does not.
    fn iconv_name(&self) -> &str {
        if self.normalized == "LATIN1" { "ISO-8859-1" } else { self.name }
    }

    fn unknown_error(&self) -> ConvertError {
        ConvertError::Refused(Reason::UnknownEncoding(self.name.to_owned()))
    }
}

/// The first encoding that this `.gitattributes` names and that cannot be converted here.
///
/// Once such a file was committed, no step could check the branch out, not even to repair it.
pub(crate) fn first_unknown_encoding(gitattributes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(gitattributes);
    let mut checked = HashSet::new();
    for line in text.lines() {
        if line.trim_start().starts_with('#') {
            continue;
        }
        for word in line.split_whitespace() {
            let Some(name) = word.strip_prefix("working-tree-encoding=") else { continue };
            if !name.is_empty() && checked.insert(name) && !can_convert(name) {
                return Some(name.to_owned());
            }
        }
    }
    None
}

/// Whether the encoding is allowed, and the host's C library has it.
fn can_convert(name: &str) -> bool {
    match Encoding::from_name(name) {
        Ok(Some(encoding)) => {
            let (_, target) = encoding.bom_and_iconv_target();
            Converter::open(REPOSITORY_ENCODING, target).is_some()
        }
        Ok(None) => true,
        Err(_) => false,
    }
}

fn is_allowed(normalized: &str) -> bool {
    if ALLOWED_NAMES.contains(&normalized) {
        return true;
    }
    for family in ALLOWED_FAMILIES {
        // `parse` alone would accept a plus sign.
        if let Some(digits) = normalized.strip_prefix(family)
            && !digits.starts_with('+')
            && let Ok(number) = digits.parse::<u32>()
        {
            return !EXCLUDED_CODE_PAGES.contains(&number);
        }
    }
    false
}

/// Turns a failure that is the text's fault into `None`.
fn unless_unconvertible(
    outcome: Result<Content, IconvError>,
) -> Result<Option<Content>, ConvertError> {
    match outcome {
        Ok(content) => Ok(Some(content)),
        Err(IconvError::Unconvertible) => Ok(None),
        Err(IconvError::Io(error)) => Err(error.into()),
    }
}
