//! The `[retention]` table: how long and how much the runner keeps of finished jobs.
//!
//! Logs and patches have separate limits, so that a step that floods its output cannot cause
//! anyone's unpushed changes to be removed.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::error::PolicyError;
use crate::quantity::{DAY, Quantity, read_duration, read_size};
use crate::size::{GIB, KIB, MAX_SIZE};
use crate::source::Source;

/// Limits on what is kept of finished jobs. Past any of them, the team that holds the most loses
/// its oldest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    /// How long a job is kept after it ended, with its log and patch.
    pub age: Duration,
    /// The size of all job records together, results included.
    pub records_bytes: u64,
    /// The size of all stored logs together.
    pub logs_bytes: u64,
    /// The size of all stored patches together.
    pub patches_bytes: u64,
    /// The size of a team's logs and patches together, for the teams that set `max_artifacts_bytes`.
    pub team_bytes: BTreeMap<String, u64>,
}

/// The `[retention]` table, as written.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of retention limits")]
pub(crate) struct RetentionTable {
    age: Quantity,
    records_bytes: Quantity,
    logs_bytes: Quantity,
    patches_bytes: Quantity,
}

impl Retention {
    pub(crate) fn read(source: &Source, table: &RetentionTable) -> Result<Self, PolicyError> {
        let size = |quantity| read_size(source, quantity, KIB..=MAX_SIZE);
        Ok(Self {
            age: read_duration(source, &table.age, 3650 * DAY)?.unwrap_or(30 * DAY),
            records_bytes: size(&table.records_bytes)?.unwrap_or(GIB),
            logs_bytes: size(&table.logs_bytes)?.unwrap_or(5 * GIB),
            patches_bytes: size(&table.patches_bytes)?.unwrap_or(10 * GIB),
            team_bytes: BTreeMap::new(),
        })
    }
}
