//! Finds secrets in text. Logs, results, commits, patches and caches are all searched this way.
//!
//! Both the text and the secrets are *folded* before they are compared: ASCII letters go to lower
//! case, and line breaks are dropped with the indentation after them. So base64 is found however
//! it was wrapped, and so is a secret that was used in a host name. The text comes from a step, so
//! it is hostile and of any length. The secrets are the operator's.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// How much of a stream is searched at a time.
const CHUNK_BYTES: usize = 64 << 10;

/// Folds a text, one byte after another, into the form in which it is compared.
#[derive(Clone, Copy, Default)]
pub struct TextFolder {
    /// Whether the last byte was a line break, or indentation after one.
    is_skipping: bool,
}

impl TextFolder {
    /// The next byte as it is compared, or `None` if it is ignored.
    pub fn fold(&mut self, byte: u8) -> Option<u8> {
        self.is_skipping = match byte {
            b'\n' | b'\r' => true,
            b' ' | b'\t' => self.is_skipping,
            _ => false,
        };
        if self.is_skipping { None } else { Some(byte.to_ascii_lowercase()) }
    }
}

/// Searches for a set of secrets. It is cheap to clone, and the default one finds nothing.
#[derive(Clone, Default)]
pub struct SecretMatcher {
    /// `None` if there is nothing to look for.
    patterns: Option<Arc<Patterns>>,
}

struct Patterns {
    folded: Vec<Vec<u8>>,
    longest_len: usize,
    automaton: AhoCorasick,
}

impl SecretMatcher {
    /// Searches for each of `spellings`: the forms in which the secrets may appear, such as plain
    /// and in base64. An empty spelling matches nothing.
    pub fn new(spellings: &[Vec<u8>]) -> io::Result<Self> {
        let mut folded: Vec<Vec<u8>> = spellings.iter().map(|text| fold_all(text)).collect();
        folded.retain(|pattern| !pattern.is_empty());
        folded.sort();
        folded.dedup();
        let Some(longest_len) = folded.iter().map(Vec::len).max() else {
            return Ok(Self::default());
        };
        let automaton = AhoCorasick::builder()
            // The default kind would take hundreds of megabytes for a long key.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&folded)
            .map_err(io::Error::other)?;
        Ok(Self { patterns: Some(Arc::new(Patterns { folded, longest_len, automaton })) })
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_none()
    }

    /// The byte ranges of `source` that hold secrets, in order. Secrets that overlap share a range.
    pub fn ranges<R: Read>(&self, source: R) -> SecretRanges<'_, R> {
        SecretRanges {
            matcher: self,
            source: if self.is_empty() { None } else { Some(source) },
            bytes_read: 0,
            folder: TextFolder::default(),
            window: Vec::new(),
            window_offsets: Vec::new(),
            pending: VecDeque::new(),
        }
    }

    /// Every match in text that went through a [`TextFolder`], in the order of their ends.
    pub fn matches<'a>(&'a self, folded: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.patterns
            .iter()
            .flat_map(move |patterns| patterns.automaton.find_overlapping_iter(folded))
            .map(|found| found.range())
    }

    /// How many bytes at the end of `folded` are the start of a secret that is not yet complete. A
    /// caller that masks a stream must hold those bytes back until more text arrives.
    pub fn partial_match_len(&self, folded: &[u8]) -> usize {
        let Some(patterns) = &self.patterns else { return 0 };
        let lengths = patterns.folded.iter().map(|pattern| longest_prefix_at_end(pattern, folded));
        lengths.max().unwrap_or(0)
    }

    /// The most that [`Self::partial_match_len`] can return.
    fn max_partial_match_len(&self) -> usize {
        self.patterns.as_ref().map_or(0, |patterns| patterns.longest_len - 1)
    }
}

fn fold_all(text: &[u8]) -> Vec<u8> {
    let mut folder = TextFolder::default();
    text.iter().filter_map(|&byte| folder.fold(byte)).collect()
}

/// The length of the longest proper prefix of `pattern` with which `text` ends.
fn longest_prefix_at_end(pattern: &[u8], text: &[u8]) -> usize {
    let max_len = text.len().min(pattern.len() - 1);
    (1..=max_len).rev().find(|&len| text.ends_with(&pattern[..len])).unwrap_or(0)
}

/// What [`SecretMatcher::ranges`] returns. Its memory does not grow with the source.
pub struct SecretRanges<'a, R> {
    matcher: &'a SecretMatcher,
    /// `None` once the source has ended or failed.
    source: Option<R>,
    bytes_read: u64,
    folder: TextFolder,
    /// The last folded bytes, in which a secret that ends in a later chunk may start.
    window: Vec<u8>,
    /// For each byte of `window`, its offset in the source.
    window_offsets: Vec<u64>,
    /// Ranges that were found but not yet returned. A later match can still overlap the last ones.
    pending: VecDeque<Range<u64>>,
}

impl<R: Read> SecretRanges<'_, R> {
    fn search_next_chunk(&mut self) -> io::Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let mut chunk = Vec::new();
        source.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
        if chunk.is_empty() {
            self.source = None;
            return Ok(());
        }

        let already_searched = self.window.len();
        for byte in chunk {
            if let Some(folded) = self.folder.fold(byte) {
                self.window.push(folded);
                self.window_offsets.push(self.bytes_read);
            }
            self.bytes_read += 1;
        }

        for found in self.matcher.matches(&self.window) {
            if found.end <= already_searched {
                continue;
            }
            let mut start = self.window_offsets[found.start];
            let end = self.window_offsets[found.end - 1] + 1;
            // A long secret can overlap several short ones that were found before it.
            while let Some(earlier) = self.pending.pop_back_if(|earlier| earlier.end > start) {
                start = start.min(earlier.start);
            }
            self.pending.push_back(start..end);
        }

        let finished = self.window.len().saturating_sub(self.matcher.max_partial_match_len());
        self.window.drain(..finished);
        self.window_offsets.drain(..finished);
        Ok(())
    }

    /// Whether the first pending range ends before the window, so that no later match overlaps it.
    fn has_final_range(&self) -> bool {
        let window_start = self.window_offsets.first().copied().unwrap_or(self.bytes_read);
        self.pending.front().is_some_and(|first| first.end <= window_start)
    }
}

impl<R: Read> Iterator for SecretRanges<'_, R> {
    type Item = io::Result<Range<u64>>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.source.is_some() && !self.has_final_range() {
            if let Err(error) = self.search_next_chunk() {
                self.source = None;
                return Some(Err(error));
            }
        }
        self.pending.pop_front().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(spellings: &[&str], text: &str) -> Vec<(u64, u64)> {
        let spellings: Vec<_> = spellings.iter().map(|text| text.as_bytes().to_vec()).collect();
        let matcher = SecretMatcher::new(&spellings).unwrap();
        matcher.ranges(text.as_bytes()).flatten().map(|range| (range.start, range.end)).collect()
    }

    #[test]
    fn secrets_that_overlap_share_a_range() {
        let spellings = ["abcd", "cdef", "2", "4", "12345", ""];
        assert_eq!(ranges(&spellings, "-abcdef-12345-2"), [(1, 7), (8, 13), (14, 15)]);
        assert_eq!(ranges(&spellings, "abc def"), []);
        assert_eq!(ranges(&spellings, "AB\r\n  \tcd"), [(0, 9)]);
    }

    #[test]
    fn secret_is_found_wherever_a_chunk_ends() {
        let spellings = ["abab", "abcd", "cdcb", "bb"];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..40 {
            let letters = ["ab", "cd", "cb", "b", "\n", " "];
            let text: String = (0..30).filter_map(|_| random.choice(letters)).collect();
            let lead = CHUNK_BYTES - random.usize(..text.len());
            let moved = |(start, end)| (start + lead as u64, end + lead as u64);
            let expected: Vec<_> = ranges(&spellings, &text).into_iter().map(moved).collect();
            assert_eq!(ranges(&spellings, &("-".repeat(lead) + &text)), expected, "{text:?}");
        }
    }
}
