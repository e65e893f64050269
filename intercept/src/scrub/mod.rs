//! Replaces keys with their placeholders, in a header or in a stream.
//!
//! A key can be split between two reads, so the end of each read may have to wait for the next. It
//! would be natural to hold back only what could be the start of a key. But a step that has a server
//! echo its own text could then guess the key one character at a time, by watching what is held. So
//! a [`Scrubber`] holds back the last word, whatever it is. An event stream is not delayed by that,
//! since each event ends in a line break.

mod spellings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, MatchKind};
use bytes::Bytes;

pub use self::spellings::Replacement;

/// The punctuation of common keys and of their encodings. If a key has any other, that counts as part
/// of a word too, which shows a step no more than that the key has it.
const WORD_PUNCTUATION: &[u8] = b"-_.~+/=%\\";
/// How much of a word is held back, unless a key is longer.
const MIN_HOLD_BYTES: usize = 1024;

/// Finds a set of keys.
pub struct Replacer {
    replacements: Vec<Replacement>,
    automaton: AhoCorasick,
    /// What each of the automaton's patterns is replaced with.
    shown: Vec<Vec<u8>>,
    /// Every pattern consists of word bytes only, and is no longer than `hold_bytes`.
    is_word_byte: [bool; 256],
    hold_bytes: usize,
}

impl Replacer {
    pub fn new(replacements: Vec<Replacement>) -> Result<Self, BuildError> {
        let mut patterns = Vec::new();
        let mut shown = Vec::new();
        for (pattern, substitute) in replacements.iter().flat_map(Replacement::pairs) {
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
                shown.push(substitute);
            }
        }
        let mut is_word_byte = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for byte in patterns.iter().flatten().chain(WORD_PUNCTUATION) {
            is_word_byte[usize::from(*byte)] = true;
        }
        // It is rounded, so that it does not give a key's length away.
        let longest = patterns.iter().map(Vec::len).max().unwrap_or(0);
        let hold_bytes = longest.next_power_of_two().max(MIN_HOLD_BYTES);
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // The default kind would take hundreds of megabytes for a long key.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&patterns)?;
        Ok(Self { replacements, automaton, shown, is_word_byte, hold_bytes })
    }

    pub fn is_for(&self, replacements: &[Replacement]) -> bool {
        self.replacements == replacements
    }

    /// Replaces every key in a complete text.
    pub fn replace(&self, text: Bytes) -> Bytes {
        self.replace_before(text.len(), text).0
    }

    /// Replaces the keys that start before `end`. Returns the result, and the rest of the text.
    fn replace_before(&self, end: usize, mut text: Bytes) -> (Bytes, Bytes) {
        let mut replaced = Vec::new();
        let mut done = 0;
        for found in self.automaton.find_iter(&text).take_while(|found| found.start() < end) {
            replaced.extend_from_slice(&text[done..found.start()]);
            replaced.extend_from_slice(&self.shown[found.pattern()]);
            done = found.end();
        }
        let rest = text.split_off(end.max(done));
        if done == 0 {
            return (text, rest);
        }
        replaced.extend_from_slice(&text[done..]);
        (replaced.into(), rest)
    }

    /// The offset from which a key could start in `text` and yet not end in it.
    fn start_of_last_word(&self, text: &[u8]) -> usize {
        let last_bytes = text.iter().rev().take(self.hold_bytes);
        text.len() - last_bytes.take_while(|byte| self.is_word_byte[usize::from(**byte)]).count()
    }
}

/// Replaces the keys in one stream.
pub struct Scrubber {
    replacer: Arc<Replacer>,
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(replacer: Arc<Replacer>) -> Self {
        Self { replacer, held: Vec::new() }
    }

    /// Takes the stream's next bytes, and returns those that can be passed on.
    pub fn push(&mut self, bytes: Bytes) -> Bytes {
        let text =
            if self.held.is_empty() { bytes } else { [&self.held[..], &bytes].concat().into() };
        let end = self.replacer.start_of_last_word(&text);
        let (ready, rest) = self.replacer.replace_before(end, text);
        self.held.clear();
        self.held.extend_from_slice(&rest);
        ready
    }

    /// Returns what was held back. Call it only where the stream really ends: if it was cut short,
    /// those bytes may be the start of a key.
    pub fn finish(&mut self) -> Bytes {
        self.replacer.replace(std::mem::take(&mut self.held).into())
    }

    pub fn replacer(&self) -> &Replacer {
        &self.replacer
    }
}
