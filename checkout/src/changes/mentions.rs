//! Telling a secret that a step added from one that the repository already had.
//!
//! A weak secret such as `postgres` may be an ordinary word of the repository. A *mention* is one
//! place where a secret occurs in a file. Each mention in the old versions of the changed files
//! excuses one mention in the new versions, in any of those files, if it is spelt the same and has
//! the same text on at least one side. So changing `image: postgres:17` to `image: postgres:18` adds
//! no secret, but adding `password: postgres` does.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::ops::Range;

use bstr::ByteSlice;

use crate::content::Content;

/// How much of the line on each side of a mention is compared.
const CONTEXT_BYTES: u64 = 32;
/// How much of a mention itself is compared, besides its length.
const MAX_SPELLING_BYTES: u64 = 256;

pub(super) struct Mention {
    spelling: Spelling,
    /// The text before it in its line.
    before: Vec<u8>,
    /// The text after it in its line.
    after: Vec<u8>,
}

/// How a secret is written in a file. The matcher finds more than one spelling of each.
#[derive(Hash)]
struct Spelling {
    start: Vec<u8>,
    length: u64,
}

/// The text that two mentions of the same spelling must have in common to be counted together.
#[derive(Clone, Copy, Hash)]
enum Surroundings<'a> {
    /// Nothing. This counts all the mentions of a spelling, so that none is used as an excuse twice.
    Ignored,
    Before(&'a [u8]),
    After(&'a [u8]),
    BothSides(&'a [u8], &'a [u8]),
}

impl Mention {
    /// Reads the mention that fills `range` of `content`.
    pub(super) fn read(content: &Content, range: Range<u64>) -> io::Result<Self> {
        let length = range.end - range.start;
        let start =
            content.read_range(range.start..range.start + length.min(MAX_SPELLING_BYTES))?;
        let before = content.read_range(range.start.saturating_sub(CONTEXT_BYTES)..range.start)?;
        let after = content.read_range(range.end..range.end + CONTEXT_BYTES)?;
        let before_in_line = before.rsplit_str("\n").next().unwrap_or_default();
        let after_in_line = after.split_str("\n").next().unwrap_or_default();
        Ok(Self {
            spelling: Spelling { start, length },
            before: before_in_line.trim_ascii().to_vec(),
            after: after_in_line.trim_ascii().to_vec(),
        })
    }

    fn both_sides(&self) -> Surroundings<'_> {
        Surroundings::BothSides(&self.before, &self.after)
    }

    /// The ways in which this mention can be recognised again, the closest match first. One side
    /// alone counts only if it has a letter or a digit, because punctuation is the same everywhere.
    fn recognisable_surroundings(&self) -> Vec<Surroundings<'_>> {
        let has_word = |side: &[u8]| side.iter().any(u8::is_ascii_alphanumeric);
        let mut surroundings = vec![self.both_sides()];
        if has_word(&self.before) {
            surroundings.push(Surroundings::Before(&self.before));
        }
        if has_word(&self.after) {
            surroundings.push(Surroundings::After(&self.after));
        }
        surroundings
    }
}

/// The mentions that the changed files had before the step ran.
#[derive(Default)]
pub(super) struct OldMentions {
    /// How many have not excused a new mention yet, by the hash of spelling and surroundings.
    unused: HashMap<u64, usize>,
    /// Has a random key, so that a step cannot make two hashes collide.
    hasher: RandomState,
    count: usize,
}

impl OldMentions {
    /// How many mentions have been added.
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn add(&mut self, mention: &Mention) {
        let mut all_surroundings = mention.recognisable_surroundings();
        all_surroundings.push(Surroundings::Ignored);
        for surroundings in all_surroundings {
            let hash = self.hash(mention, surroundings);
            *self.unused.entry(hash).or_default() += 1;
        }
        self.count += 1;
    }

    /// Uses up an old mention that had the same text on at least one side. Returns whether there
    /// was one.
    pub(super) fn excuse_similar(&mut self, mention: &Mention) -> bool {
        for surroundings in mention.recognisable_surroundings() {
            if self.use_one(mention, surroundings) {
                // An old mention is counted under each of its sides. This second count keeps it
                // from excusing one new mention with each.
                return self.use_one(mention, Surroundings::Ignored);
            }
        }
        false
    }

    /// Uses up an old mention that had the same text on both sides. Returns whether there was one.
    pub(super) fn excuse_identical(&mut self, mention: &Mention) -> bool {
        self.use_one(mention, mention.both_sides())
    }

    fn use_one(&mut self, mention: &Mention, surroundings: Surroundings<'_>) -> bool {
        let hash = self.hash(mention, surroundings);
        match self.unused.get_mut(&hash) {
            Some(unused) if *unused > 0 => {
                *unused -= 1;
                true
            }
            _ => false,
        }
    }

    fn hash(&self, mention: &Mention, surroundings: Surroundings<'_>) -> u64 {
        self.hasher.hash_one((&mention.spelling, surroundings))
    }
}
