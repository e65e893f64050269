//! The path of a step's request, in the form in which rules are compared with it.
//!
//! The path is hostile. The relay forwards it unchanged, so a path that a server could resolve to
//! another one would get past the rules. Every such path is refused here, and none is repaired.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const MAX_PATH_BYTES: usize = 8 << 10;
const MAX_SEGMENTS: usize = 256;
/// A full stop, and the characters that Unicode normalisation turns into full stops.
const DOTS: [char; 6] = ['.', '\u{2024}', '\u{2025}', '\u{2026}', '\u{fe52}', '\u{ff0e}'];
/// A slash that was percent-encoded, and the characters that normalisation turns into a separator.
const SLASHES: [char; 4] = ['/', '\u{ff0f}', '\u{ff3c}', '\u{fe68}'];
/// Some servers ignore the rest of a segment after one of these.
const SEGMENT_ENDS: [char; 3] = [';', '?', '#'];
/// These end a path, unless they are percent-encoded.
pub(super) const PATH_ENDS: [char; 2] = ['?', '#'];
/// All that means something in a rule, in a TOML string or to a terminal is encoded.
const ENCODED_IN_PRINT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'%')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'@')
    .remove(b':')
    .remove(b'+')
    .remove(b'=')
    .remove(b',')
    .remove(b';');

/// A path that has only one reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPath {
    /// The parts between its slashes, percent-decoded. Only the last one can be empty.
    pub(super) segments: Vec<String>,
    pub(super) printable: String,
}

/// Why a path is refused, whatever the rules say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmbiguousPath {
    /// It is `*`, or relative.
    #[error("its path does not start with a slash")]
    NoSlash,
    /// It is over a limit.
    #[error("its path is over the limit of 8 KiB and {MAX_SEGMENTS} segments")]
    TooLong,
    /// It has `//`.
    #[error("its path has an empty segment")]
    EmptySegment,
    /// It has `.` or `..`, in any spelling.
    #[error("its path has a segment that a server could read as . or ..")]
    DotSegment,
    /// It has a backslash or a control character, plain or encoded.
    #[error("its path has a backslash or a control character")]
    Character,
    /// It has a malformed escape, or does not decode to UTF-8.
    #[error("its path is not valid percent-encoded UTF-8")]
    Encoding,
    /// Decoding it a second time would change it.
    #[error("its path is percent-encoded twice")]
    DoubleEncoding,
}

impl RequestPath {
    /// Reads a path as it is sent, without its query.
    pub fn parse(text: &str) -> Result<Self, AmbiguousPath> {
        let relative = text.strip_prefix('/').ok_or(AmbiguousPath::NoSlash)?;
        if text.len() > MAX_PATH_BYTES || relative.split('/').count() > MAX_SEGMENTS {
            return Err(AmbiguousPath::TooLong);
        }
        if text.contains("//") {
            return Err(AmbiguousPath::EmptySegment);
        }
        let mut segments = Vec::new();
        for encoded in relative.split('/') {
            let segment = decode(encoded)?;
            check_segment(&segment)?;
            segments.push(segment);
        }
        Ok(Self { segments, printable: printable_path(text) })
    }

    /// If the path has an encoded `?` or `#`, the segments up to there.
    pub(super) fn before_encoded_query(&self) -> Option<Vec<String>> {
        let index = self.segments.iter().position(|segment| segment.contains(PATH_ENDS))?;
        let mut segments = self.segments[..=index].to_vec();
        let end = segments[index].find(PATH_ENDS)?;
        segments[index].truncate(end);
        Some(segments)
    }
}

/// A path in ASCII that is safe to show anywhere. As the path of a rule, it has no wildcard.
pub fn printable_path(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_IN_PRINT).to_string()
}

pub(super) fn decode(encoded: &str) -> Result<String, AmbiguousPath> {
    if !after_each_percent(encoded).all(starts_with_two_hex_digits) {
        return Err(AmbiguousPath::Encoding);
    }
    let decoded = percent_decode_str(encoded).decode_utf8().map_err(|_| AmbiguousPath::Encoding)?;
    Ok(decoded.into_owned())
}

fn check_segment(segment: &str) -> Result<(), AmbiguousPath> {
    if segment.contains(|c: char| c == '\\' || c.is_control()) {
        return Err(AmbiguousPath::Character);
    }
    // Microsoft's servers also decode `%u002e`.
    let is_escape = |rest: &str| starts_with_two_hex_digits(rest.trim_start_matches(['u', 'U']));
    if after_each_percent(segment).any(is_escape) {
        return Err(AmbiguousPath::DoubleEncoding);
    }
    // A server that drops a segment's parameters would be left with `//`.
    if segment.starts_with(';') {
        return Err(AmbiguousPath::EmptySegment);
    }
    // `%2F` is ordinary, but some servers decode it before they resolve dots.
    if segment.split(SLASHES).any(could_be_a_dot_segment) {
        return Err(AmbiguousPath::DotSegment);
    }
    Ok(())
}

/// Windows ignores spaces and further dots at the end of a name, so those count too.
fn could_be_a_dot_segment(part: &str) -> bool {
    let name = part.split(SEGMENT_ENDS).next().unwrap_or_default();
    name.contains(DOTS) && name.chars().all(|c| DOTS.contains(&c) || c.is_whitespace())
}

fn after_each_percent(text: &str) -> impl Iterator<Item = &str> {
    text.split('%').skip(1)
}

fn starts_with_two_hex_digits(text: &str) -> bool {
    text.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}
