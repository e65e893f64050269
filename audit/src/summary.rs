//! Checks that the start and the end of the log are there, which the hash chain cannot show.
//!
//! Any run of consecutive entries is a valid chain. So `sandstep audit` also passes each entry to a
//! [`ChainSummary`], which notices if entry 1 is missing, or a hash that the user kept elsewhere.

use jiff::Timestamp;
use serde::Serialize;

use crate::entry::Entry;

/// One entry's position in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChainPosition {
    /// The entry's number.
    pub seq: u64,
    /// When the entry was written.
    pub time: Timestamp,
    /// The entry's hash.
    pub hash: String,
}

/// A summary of the entries that have been read so far.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ChainSummary {
    /// How many entries there were.
    pub entries: u64,
    /// The first entry.
    pub first: Option<ChainPosition>,
    /// The last entry, whose hash depends on all those before it.
    pub head: Option<ChainPosition>,
    /// The hashes that the log must have, and that no entry has had so far.
    #[serde(skip)]
    unseen_hashes: Vec<String>,
}

/// A part of the log that is missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    /// Every entry is missing.
    #[error("the log has no entries, though a runner writes one when it starts")]
    Empty,
    /// The entries before the one with this number are missing.
    #[error("the log starts at entry {0}, so earlier entries were archived or removed")]
    Start(u64),
    /// The entry that had this hash is missing.
    #[error("no entry has the hash {0}, so the log was cut short or rewritten")]
    Hash(String),
}

impl ChainSummary {
    /// Starts the summary of a log that must have an entry with each of these hashes.
    pub fn expecting(hashes: Vec<String>) -> Self {
        Self { unseen_hashes: hashes, ..Self::default() }
    }

    /// Adds the next entry.
    pub fn add(&mut self, entry: &Entry) {
        let position = ChainPosition { seq: entry.seq, time: entry.time, hash: entry.hash.clone() };
        self.entries += 1;
        self.unseen_hashes.retain(|hash| *hash != entry.hash);
        if self.first.is_none() {
            self.first = Some(position.clone());
        }
        self.head = Some(position);
    }

    /// Lists what is missing. Call it after the last entry has been added.
    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        let mut gaps = Vec::new();
        match &self.first {
            None => gaps.push(Gap::Empty),
            Some(first) if first.seq != 1 => gaps.push(Gap::Start(first.seq)),
            Some(_) => {}
        }
        for hash in &self.unseen_hashes {
            gaps.push(Gap::Hash(hash.clone()));
        }
        gaps.into_iter()
    }
}
