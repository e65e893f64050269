//! The `[retention]` table: how much of finished jobs is kept.

use std::time::Duration;

use serde::Deserialize;

use crate::error::PolicyError;
use crate::limits::{Setting, Unit};
use crate::size::{GIB, KIB, TIB};
use crate::source::Source;

const DAY_MS: u64 = 86_400_000;

/// Past any of these, the oldest go first. Logs and patches are counted apart, so that a flood of
/// output cannot push out anyone's work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    /// How long a job is kept after it ended, with its log and patch.
    pub age: Duration,
    /// The job records together, results included.
    pub records_bytes: u64,
    /// The stored logs together.
    pub logs_bytes: u64,
    /// The stored patches together.
    pub patches_bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of retention limits")]
pub(crate) struct RetentionTable {
    age: Setting,
    records_bytes: Setting,
    logs_bytes: Setting,
    patches_bytes: Setting,
}

impl Retention {
    pub(crate) fn read(source: &Source, table: &RetentionTable) -> Result<Self, PolicyError> {
        let size = |setting| Unit::Bytes.read(source, setting, KIB..=1024 * TIB);
        let age = Unit::Millis.read(source, &table.age, 1000..=3650 * DAY_MS)?;
        Ok(Self {
            age: Duration::from_millis(age.unwrap_or(30 * DAY_MS)),
            records_bytes: size(&table.records_bytes)?.unwrap_or(GIB),
            logs_bytes: size(&table.logs_bytes)?.unwrap_or(5 * GIB),
            patches_bytes: size(&table.patches_bytes)?.unwrap_or(10 * GIB),
        })
    }
}
