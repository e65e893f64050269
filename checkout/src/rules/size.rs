//! Measuring a rule file before it is compiled, to bound its memory and the time of one match.

use std::collections::HashSet;

use bstr::ByteSlice;
use gix_attributes::parse::Kind;

use crate::limits::{MAX_ATTRIBUTE_NAMES, MAX_DOUBLE_STARS, MAX_RULE_BYTES, MAX_RULE_WORDS};
use crate::refusal::Reason;

const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The size of one or more rule files, in each of the units that are limited.
#[derive(Clone, Copy, Default)]
pub(super) struct RulesSize {
    pub(super) bytes: usize,
    /// Patterns and attributes.
    words: usize,
    attribute_names: usize,
}

impl RulesSize {
    /// This size with a `.gitignore` added, unless that breaks a limit.
    pub(super) fn with_gitignore(self, content: &[u8]) -> Result<Self, Reason> {
        self.with_file(content, rule_lines(content).count(), 0)
    }

    /// This size with a `.gitattributes` added, unless that breaks a limit.
    pub(super) fn with_gitattributes(self, content: &[u8]) -> Result<Self, Reason> {
        let mut words = 0;
        let mut names = HashSet::new();
        for (kind, assignments, _) in gix_attributes::parse(&as_git_reads(content)).flatten() {
            words += 1;
            if let Kind::Macro(name) = kind {
                names.insert(name.as_str().to_owned());
            }
            for assignment in assignments.flatten() {
                words += 1;
                names.insert(assignment.name.as_str().to_owned());
            }
            if words > MAX_RULE_WORDS || names.len() > MAX_ATTRIBUTE_NAMES {
                return Err(Reason::Rules);
            }
        }
        self.with_file(content, words, names.len())
    }

    fn with_file(
        self,
        content: &[u8],
        words: usize,
        attribute_names: usize,
    ) -> Result<Self, Reason> {
        let total = Self {
            bytes: self.bytes + content.len(),
            words: self.words + words,
            attribute_names: self.attribute_names + attribute_names,
        };
        let is_too_large = total.bytes > MAX_RULE_BYTES
            || total.words > MAX_RULE_WORDS
            || total.attribute_names > MAX_ATTRIBUTE_NAMES;
        if is_too_large || rule_lines(content).any(is_slow_to_match) {
            return Err(Reason::Rules);
        }
        Ok(total)
    }
}

/// No deadline can interrupt a single match, so a pattern that could take long is refused.
fn is_slow_to_match(line: &[u8]) -> bool {
    let plain = line.find_iter("**/").count();
    let escaped = line.find_iter("**\\/").count();
    plain + escaped > MAX_DOUBLE_STARS
}

/// The lines that are neither empty nor comments.
fn rule_lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.lines().filter(|line| !line.is_empty() && !line.starts_with(b"#"))
}

/// Prepares a rule file so that gitoxide reads it as git does.
///
/// Git drops a UTF-8 byte order mark, and no other. gitoxide would drop any mark at the start of
/// its input, so the input is made to start with an empty line.
pub(super) fn as_git_reads(content: &[u8]) -> Vec<u8> {
    [b"\n", content.strip_prefix(UTF8_BYTE_ORDER_MARK).unwrap_or(content)].concat()
}
