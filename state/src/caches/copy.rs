//! What names a copy of a cache, and which steps may read it.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};

use jiff::Timestamp;
use sandstep_audit::{Event, Kind};
use sandstep_policy::{AllowedCache, CacheName, Connection};
use sandstep_protocol::{CacheCopy, Caller};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Scope;

/// The format of a copy's file: a [`Header`] on one line, a tar archive, and a checksum of both.
/// Format 1 lacks the checksum.
const VERSION: u32 = 2;
const MAX_HEADER_BYTES: u64 = 4096;

/// Where a step stands: the cache that it names, and its branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    /// The team of its connection.
    pub team: String,
    /// The connection's name.
    pub connection: String,
    /// A connection that is pointed at another repository starts afresh.
    url_digest: String,
    /// The cache's name.
    pub name: String,
    /// The step's branch.
    pub branch: String,
    /// What that branch is to the connection.
    pub role: Role,
}

/// What a branch is to its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// The branch that new ones start from.
    Base,
    /// Any other.
    Work,
    /// Neither the connection nor the remote names a base branch, so this could be it.
    Unknown,
}

impl Key {
    /// The key of a step on `branch`, where `base` is the base branch if that is known.
    pub fn new(
        connection: &Connection,
        cache: &AllowedCache,
        branch: &str,
        base: Option<&str>,
    ) -> Self {
        Self {
            team: connection.team.clone(),
            connection: connection.name.clone(),
            url_digest: hex::encode(Sha256::digest(connection.url.as_str())),
            name: cache.name().to_string(),
            branch: branch.to_owned(),
            role: match base {
                Some(base) if base == branch => Role::Base,
                Some(_) => Role::Work,
                None => Role::Unknown,
            },
        }
    }

    fn cache(&self) -> [&str; 4] {
        [&self.team, &self.connection, &self.url_digest, &self.name]
    }

    /// No part can hold a line end, so two keys never share a name.
    pub fn file_name(&self) -> String {
        hex::encode(Sha256::digest(format!("{}\n{}", self.cache().join("\n"), self.branch)))
    }

    /// Whether a step with this key may start from the copy that `writer` left, and how gladly.
    pub fn liking_for(&self, writer: &Self) -> Option<u8> {
        if self.cache() != writer.cache() {
            return None;
        }
        // A branch that has become the base does not inherit what it gathered as a work branch.
        match (self.role, writer.role, self.branch == writer.branch) {
            (Role::Base | Role::Unknown, Role::Work, _) => None,
            (_, _, true) => Some(2),
            (Role::Work, Role::Base, false) => Some(1),
            (Role::Work, _, false) => Some(0),
            (Role::Base | Role::Unknown, _, false) => None,
        }
    }
}

/// The first line of a copy's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    version: u32,
    /// Where the step that wrote it stood.
    #[serde(flatten)]
    pub key: Key,
    /// That step's job.
    pub job_id: String,
    /// When it was written.
    pub saved_at: Timestamp,
    /// The room that it takes once restored.
    pub unpacked_bytes: u64,
}

impl Header {
    /// The header of a copy that is written now.
    pub fn new(key: Key, job_id: String, unpacked_bytes: u64) -> Self {
        Self { version: VERSION, key, job_id, saved_at: Timestamp::now(), unpacked_bytes }
    }

    /// Writes the line.
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        writeln!(to, "{}", serde_json::to_string(self)?)
    }

    /// Reads no further than the line's end, so `from` should be buffered.
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut line = String::new();
        BufReader::with_capacity(1, from.take(MAX_HEADER_BYTES)).read_line(&mut line)?;
        let header: Self = serde_json::from_str(&line)?;
        match header.version {
            1..=VERSION => Ok(header),
            other => Err(io::Error::other(format!("a later release wrote its format, {other}"))),
        }
    }

    /// Whether the file ends in a checksum.
    pub fn has_checksum(&self) -> bool {
        self.version >= 2
    }
}

/// The caches that a request is about.
#[derive(Clone)]
pub struct Filter {
    /// Only those of these teams.
    pub teams: Scope,
    /// Only those of this connection.
    pub connection: Option<String>,
    /// Only those of this name.
    pub name: Option<CacheName>,
}

impl Filter {
    /// The audit log's entries for clearing these copies: one for each team that has any.
    pub fn clearing(&self, copies: &[CacheCopy], caller: Caller) -> Vec<Event> {
        let teams = BTreeSet::from_iter(copies.iter().map(|copy| copy.team.clone()));
        let event = |team| Event {
            event: Kind::CacheCleared,
            caller: Some(caller),
            team: Some(team),
            connection: self.connection.clone(),
            cache: self.name.as_ref().map(CacheName::to_string),
            ..Event::default()
        };
        teams.into_iter().map(event).collect()
    }

    /// Whether it is about the cache of this key.
    pub fn has(&self, key: &Key) -> bool {
        self.teams.has(&key.team)
            && self.connection.as_ref().is_none_or(|connection| *connection == key.connection)
            && self.name.as_ref().is_none_or(|name| name.as_str() == key.name)
    }
}
