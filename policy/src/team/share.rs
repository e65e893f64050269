//! A team's share of the runner: how much one step may ask for, and how much all of them may hold.
//!
//! The runner counts what a team holds. This module only says how much that may be.

use std::time::Duration;

use serde::Serialize;

use crate::error::PolicyError;
use crate::quantity::{
    DAY, Quantity, format_duration, read_count, read_duration, read_millicpus, read_size,
};
use crate::size::{KIB, MAX_SIZE, MIB, MemoryLimit, format_size};
use crate::source::Source;

/// The most that `max_timeout` can be.
pub const MAX_TIMEOUT: Duration = DAY.saturating_mul(7);
const DEFAULT_MILLICPUS: u32 = 1000;
const DEFAULT_MAX_MILLICPUS: u32 = 8000;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_MAX_TIMEOUT: Duration = Duration::from_mins(50);
/// With no `max_timeout`, a timeout up to this is accepted, and cut to the default maximum.
const LONGEST_TIMEOUT_TO_CUT: Duration = Duration::from_hours(1);

/// A team's caps. With `None`, only the limits of the whole runner apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// How many of its jobs may run at once.
    pub running_jobs: Option<usize>,
    /// How many of its jobs may wait.
    pub waiting_jobs: Option<usize>,
    /// The sum of the memory limits of its running steps, its open sessions and their services.
    pub total_memory: Option<u64>,
    /// The size of its caches together.
    pub caches_bytes: Option<u64>,
    /// The size of its stored logs, kept files and patches together.
    pub artifacts_bytes: Option<u64>,
    millicpus: Option<u32>,
    timeout: Option<Duration>,
}

/// A [`Share`] for display, under the names of the policy's keys.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "`Share` describes them")]
pub struct ShareRights {
    pub max_cpus: f64,
    pub max_timeout: String,
    pub max_running_jobs: Option<usize>,
    pub max_waiting_jobs: Option<usize>,
    pub max_total_memory: Option<String>,
    pub max_caches_bytes: Option<String>,
    pub max_artifacts_bytes: Option<String>,
}

/// The keys of a team's table that make up its share, as written.
pub(super) struct ShareKeys<'a> {
    pub running_jobs: &'a Quantity,
    pub waiting_jobs: &'a Quantity,
    pub total_memory: &'a Quantity,
    pub caches_bytes: &'a Quantity,
    pub artifacts_bytes: &'a Quantity,
    pub cpus: &'a Quantity,
    pub timeout: &'a Quantity,
}

impl ShareKeys<'_> {
    pub(super) fn read(&self, source: &Source) -> Result<Share, PolicyError> {
        let running_jobs = read_count(source, self.running_jobs, 1..=10_000)?;
        let waiting_jobs = read_count(source, self.waiting_jobs, 0..=1_000_000)?;
        let memory_range = MemoryLimit::MIN.bytes()..=MAX_SIZE;
        Ok(Share {
            running_jobs: running_jobs.map(|count| count as usize),
            waiting_jobs: waiting_jobs.map(|count| count as usize),
            total_memory: read_size(source, self.total_memory, memory_range)?,
            caches_bytes: read_size(source, self.caches_bytes, MIB..=MAX_SIZE)?,
            artifacts_bytes: read_size(source, self.artifacts_bytes, KIB..=MAX_SIZE)?,
            millicpus: read_millicpus(source, self.cpus)?,
            timeout: read_duration(source, self.timeout, MAX_TIMEOUT)?,
        })
    }
}

/// A step asked for more than its team's share.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum ShareRefusal {
    #[error(
        "cpus: {asked} is more than team {team:?} may use; \
         ask for {max} or less, or raise max_cpus in the policy"
    )]
    Cpus { team: String, asked: f64, max: f64 },
    #[error(
        "timeoutMs: {} is more than team {team:?} may have; \
         ask for {} or less, or raise max_timeout in the policy",
        asked.as_millis(), max.as_millis()
    )]
    Timeout { team: String, asked: Duration, max: Duration },
    #[error(
        "the step and its services need {} of memory, and team {team:?} may use {} in all; \
         ask for less, or raise max_total_memory in the policy",
        format_size(*asked), format_size(*max)
    )]
    TotalMemory { team: String, asked: u64, max: u64 },
}

impl Share {
    /// The largest CPU limit of one step, in thousandths of a core.
    pub fn max_millicpus(self) -> u32 {
        self.millicpus.unwrap_or(DEFAULT_MAX_MILLICPUS)
    }

    /// The longest time for which one step may run.
    pub fn max_timeout(self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_MAX_TIMEOUT)
    }

    pub(super) fn admit_cpus(self, team: &str, asked: Option<u32>) -> Result<u32, ShareRefusal> {
        let max = self.max_millicpus();
        match asked {
            None => Ok(DEFAULT_MILLICPUS.min(max)),
            Some(asked) if asked <= max => Ok(asked),
            Some(asked) => {
                Err(ShareRefusal::Cpus { team: team.into(), asked: cpus(asked), max: cpus(max) })
            }
        }
    }

    pub(super) fn admit_timeout(
        self,
        team: &str,
        asked: Option<Duration>,
    ) -> Result<Duration, ShareRefusal> {
        let max = self.timeout.unwrap_or(LONGEST_TIMEOUT_TO_CUT);
        match asked {
            Some(asked) if asked > max => {
                Err(ShareRefusal::Timeout { team: team.into(), asked, max })
            }
            _ => Ok(asked.unwrap_or(DEFAULT_TIMEOUT).min(self.max_timeout())),
        }
    }

    pub(super) fn admit_total_memory(self, team: &str, asked: u64) -> Result<(), ShareRefusal> {
        match self.total_memory {
            Some(max) if asked > max => {
                Err(ShareRefusal::TotalMemory { team: team.into(), asked, max })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn rights(self) -> ShareRights {
        ShareRights {
            max_cpus: cpus(self.max_millicpus()),
            max_timeout: format_duration(self.max_timeout()),
            max_running_jobs: self.running_jobs,
            max_waiting_jobs: self.waiting_jobs,
            max_total_memory: self.total_memory.map(format_size),
            max_caches_bytes: self.caches_bytes.map(format_size),
            max_artifacts_bytes: self.artifacts_bytes.map(format_size),
        }
    }
}

fn cpus(millicpus: u32) -> f64 {
    f64::from(millicpus) / 1000.0
}
