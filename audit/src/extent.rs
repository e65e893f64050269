//! What the chain cannot show by itself: that its start and its end are all there.

use jiff::Timestamp;
use serde::Serialize;

use crate::Entry;

/// One entry's place in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mark {
    /// Its number.
    pub seq: u64,
    /// When it was written.
    pub time: Timestamp,
    /// Its hash.
    pub hash: String,
}

/// The entries that have been read so far.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Extent {
    /// How many.
    pub entries: u64,
    /// The first.
    pub first: Option<Mark>,
    /// The last, whose hash vouches for all before it.
    pub head: Option<Mark>,
    #[serde(skip)]
    awaited: Vec<String>,
}

/// A part of the log that is not there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    /// All of it.
    #[error("the log has no entries, though a runner writes one when it starts")]
    Empty,
    /// The entries before this one.
    #[error("the log starts at entry {0}, so earlier entries were archived or removed")]
    Start(u64),
    /// The entry that had this hash.
    #[error("no entry has the hash {0}, so the log was cut short or rewritten")]
    Hash(String),
}

impl Extent {
    /// For a log that must hold entries with these hashes.
    pub fn expecting(hashes: Vec<String>) -> Self {
        Self { awaited: hashes, ..Self::default() }
    }

    /// Takes in the next entry.
    pub fn add(&mut self, entry: &Entry) {
        let mark = Mark { seq: entry.seq, time: entry.time, hash: entry.hash.clone() };
        self.entries += 1;
        self.awaited.retain(|hash| *hash != entry.hash);
        self.first.get_or_insert_with(|| mark.clone());
        self.head = Some(mark);
    }

    /// What is missing, once all has been read.
    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        let start = match &self.first {
            None => Some(Gap::Empty),
            Some(first) => (first.seq != 1).then_some(Gap::Start(first.seq)),
        };
        start.into_iter().chain(self.awaited.iter().cloned().map(Gap::Hash))
    }
}
