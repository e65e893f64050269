//! The first line of a copy's file, which says in JSON whose copy it is.
//!
//! The whole file is this line, then a tar archive, then a checksum of both. The runner writes the
//! line and no step can reach it, but it may be damaged.

use std::io::{self, BufRead, BufReader, Read, Write};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::CacheKey;

/// The format that is written. Format 1, which has no checksum, is still read.
const VERSION: u32 = 2;
const MAX_HEADER_BYTES: u64 = 4096;

/// What a copy's file says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    version: u32,
    /// The cache and the branch of the step that saved the copy.
    #[serde(flatten)]
    pub key: CacheKey,
    /// That step's job.
    pub job_id: String,
    /// When the copy was saved.
    pub saved_at: Timestamp,
    /// The disk space that the copy takes once it is restored.
    pub unpacked_bytes: u64,
}

impl Header {
    /// Makes the header of a copy that is being saved now.
    pub fn new(key: CacheKey, job_id: String, unpacked_bytes: u64) -> Self {
        Self { version: VERSION, key, job_id, saved_at: Timestamp::now(), unpacked_bytes }
    }

    /// Writes the line.
    pub fn write(&self, file: &mut impl Write) -> io::Result<()> {
        writeln!(file, "{}", serde_json::to_string(self)?)
    }

    /// Reads the line. It reads one byte at a time so as to consume nothing of the archive that
    /// follows, so `file` should be buffered.
    pub fn read(file: &mut impl Read) -> io::Result<Self> {
        let mut line = String::new();
        BufReader::with_capacity(1, file.take(MAX_HEADER_BYTES)).read_line(&mut line)?;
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
