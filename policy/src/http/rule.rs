//! One entry of a host's `requests`, such as `GET /v1/models/**`: how it is written, and which
//! requests it matches.

use std::fmt;

use super::error::HttpRuleError;
use super::path::{PATH_ENDS, RequestPath, decode};
use crate::quote::excerpt;

const MAX_METHOD_BYTES: usize = 32;
/// `CONNECT` opens a tunnel that no rule would see into. The other two echo the request.
const FORBIDDEN_METHODS: [&str; 3] = ["CONNECT", "TRACE", "TRACK"];

/// A method that a rule could allow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestMethod(String);

/// A method and a pattern for paths. It displays in a form that parses back to the same rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestRule {
    /// `None` matches every method.
    method: Option<RequestMethod>,
    written_path: String,
    segments: Vec<SegmentPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum SegmentPattern {
    /// `**`: any number of segments. At the end of a rule, it needs at least one.
    AnyDepth,
    /// One segment. These are the decoded texts between its stars, so a literal has only one.
    Single(Vec<String>),
}

impl RequestMethod {
    /// Reads a method as a person writes it, in any case.
    pub fn parse(text: &str) -> Result<Self, HttpRuleError> {
        Self::from_wire(&text.trim().to_ascii_uppercase())
            .ok_or_else(|| HttpRuleError::Method(excerpt(text)))
    }

    /// Reads the method of a request. Servers disagree on what one in lower case means.
    pub fn from_wire(text: &str) -> Option<Self> {
        let is_valid = (1..=MAX_METHOD_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
            && !FORBIDDEN_METHODS.contains(&text);
        is_valid.then(|| Self(text.to_owned()))
    }

    /// The method in capitals.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl RequestRule {
    /// Reads `METHOD /PATH`.
    pub fn parse(text: &str) -> Result<Self, HttpRuleError> {
        if let Some((before, _query)) = text.split_once(['?', '#']) {
            return Err(HttpRuleError::Query(excerpt(before)));
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        let [method, path] = words[..] else { return Err(HttpRuleError::Form(excerpt(text))) };
        let Some(relative) = path.strip_prefix('/') else {
            return Err(HttpRuleError::Form(excerpt(text)));
        };
        let method = if method == "*" { None } else { Some(RequestMethod::parse(method)?) };

        let matches_nothing = |cause| HttpRuleError::Path(excerpt(text), cause);
        RequestPath::parse(path).map_err(matches_nothing)?;
        let mut segments = Vec::new();
        for segment in relative.split('/') {
            if segment == "**" {
                segments.push(SegmentPattern::AnyDepth);
                continue;
            }
            if segment.contains("**") {
                return Err(HttpRuleError::DoubleStar(excerpt(text)));
            }
            let parts: Result<_, _> = segment.split('*').map(decode).collect();
            segments.push(SegmentPattern::Single(parts.map_err(matches_nothing)?));
        }
        Ok(Self { method, written_path: path.to_owned(), segments })
    }

    /// Whether the rule allows this request.
    pub fn matches(&self, method: &RequestMethod, path: &RequestPath) -> bool {
        let matches =
            |segments: &[String]| self.spans(segments, |parts, text| matches_segment(parts, text));
        // A front end that passes the path on decoded turns `%3F` into the start of a query.
        let matches_if_cut = || path.before_encoded_query().is_none_or(|start| matches(&start));
        self.method.as_ref().is_none_or(|own| own == method)
            && matches(&path.segments)
            && (self.has_encoded_query() || matches_if_cut())
    }

    /// Whether this rule surely allows every request that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        (self.method.is_none() || self.method == other.method)
            && (self.has_encoded_query() || !other.has_encoded_query())
            && self.spans(&other.segments, covers_segment)
    }

    fn has_encoded_query(&self) -> bool {
        self.segments.iter().any(|pattern| match pattern {
            SegmentPattern::Single(parts) => parts.iter().any(|part| part.contains(PATH_ENDS)),
            SegmentPattern::AnyDepth => false,
        })
    }

    /// Whether the rule's segments, one after another, can use up exactly these items.
    fn spans<T>(&self, items: &[T], accepts: impl Fn(&[String], &T) -> bool) -> bool {
        // `reached[n]` says that the rule so far can use up the first n items.
        let mut reached = vec![false; items.len() + 1];
        reached[0] = true;
        for (index, pattern) in self.segments.iter().enumerate() {
            let Some(first) = reached.iter().position(|is_reached| *is_reached) else {
                return false;
            };
            match pattern {
                SegmentPattern::AnyDepth if index + 1 == self.segments.len() => {
                    return first < items.len();
                }
                SegmentPattern::AnyDepth => reached[first..].fill(true),
                SegmentPattern::Single(parts) => {
                    for used in (0..items.len()).rev() {
                        reached[used + 1] = reached[used] && accepts(parts, &items[used]);
                    }
                    reached[0] = false;
                }
            }
        }
        reached[items.len()]
    }
}

/// Some servers drop a segment's parameters, which follow a `;`, and would serve `secret` for
/// `secret;.txt`. So unless the pattern has parameters itself, it must also match without them.
fn matches_segment(parts: &[String], segment: &str) -> bool {
    if !matches_text(parts, segment) {
        return false;
    }
    match segment.split_once(';') {
        Some((name, _)) => parts.iter().any(|part| part.contains(';')) || matches_text(parts, name),
        None => true,
    }
}

fn matches_text(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts[0] == text };
    // `/items/` is often the whole collection, which `/items/*` is not meant to allow.
    if text.is_empty() {
        return false;
    }
    let between =
        text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    let Some(mut rest) = between else { return false };
    for part in middle {
        let Some((_skipped, after)) = rest.split_once(part.as_str()) else { return false };
        rest = after;
    }
    true
}

fn covers_segment(parts: &[String], other: &SegmentPattern) -> bool {
    let SegmentPattern::Single(other_parts) = other else { return false };
    match &other_parts[..] {
        [literal] => matches_segment(parts, literal),
        _ => parts == other_parts || parts == ["", ""],
    }
}

impl fmt::Display for RequestMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = self.method.as_ref().map_or("*", RequestMethod::as_str);
        write!(f, "{method} {}", self.written_path)
    }
}
