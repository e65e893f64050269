//! The `[limits]` table: the runner-wide limits, with their defaults and ranges.
//!
//! This module only reads them. Each is enforced where the thing that it bounds is made.

use std::time::Duration;

use serde::Deserialize;

use crate::error::PolicyError;
use crate::quantity::{DAY, Quantity, read_count, read_duration, read_size};
use crate::size::{GIB, KIB, MAX_SIZE, MIB, TIB};
use crate::source::Source;

/// The most sessions that a team, or a whole runner, can be allowed.
pub(crate) const MAX_SESSIONS: u64 = 10_000;

/// Bounds on what a step or a caller can make the runner hold or wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of a request's body.
    pub request_bytes: u64,
    /// The size of a step's JSON result.
    pub result_bytes: u64,
    /// The size of all ndjson events of a step together.
    pub ndjson_bytes: u64,
    /// How much is stored of one output stream.
    pub log_bytes: u64,
    /// The size of the changed files of one commit together.
    pub commit_bytes: u64,
    /// The size of a step's workspace on disk, its checkout included.
    pub workspace_bytes: u64,
    /// The size of all git mirrors on disk together.
    pub mirrors_bytes: u64,
    /// The size of the native backend's unpacked images together.
    pub images_bytes: u64,
    /// The size of one dependency cache on disk.
    pub cache_bytes: u64,
    /// The size of all dependency caches on disk together.
    pub all_caches_bytes: u64,
    /// The number of ndjson events of a step.
    pub ndjson_lines: u64,
    /// The number of changed files in one commit.
    pub commit_files: u64,
    /// The number of processes and threads of a step.
    pub pids: u64,
    /// The number of jobs that run at once. With `None`, the host's cores decide.
    pub running_jobs: Option<usize>,
    /// The sum of the memory limits of all running steps. With `None`, it is the host's memory.
    pub total_memory: Option<u64>,
    /// The number of jobs that may wait in the queue.
    pub waiting_jobs: usize,
    /// The number of sessions that may be open, for all teams together.
    pub sessions: usize,
    /// The time allowed for getting one checkout, and again for pushing one commit.
    pub git_timeout: Duration,
    /// The time allowed for pulling one image.
    pub pull_timeout: Duration,
    /// The time between SIGTERM and SIGKILL, for a step that has run out of time.
    pub timeout_grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 8 * MIB,
            result_bytes: 8 * MIB,
            ndjson_bytes: 16 * MIB,
            log_bytes: 16 * MIB,
            commit_bytes: 512 * MIB,
            workspace_bytes: 10 * GIB,
            mirrors_bytes: 20 * GIB,
            images_bytes: 50 * GIB,
            cache_bytes: 4 * GIB,
            all_caches_bytes: 20 * GIB,
            ndjson_lines: 100_000,
            commit_files: 50_000,
            pids: 512,
            running_jobs: None,
            total_memory: None,
            waiting_jobs: 1000,
            sessions: 256,
            git_timeout: Duration::from_secs(300),
            pull_timeout: Duration::from_secs(600),
            timeout_grace: Duration::from_secs(5),
        }
    }
}

/// The `[limits]` table, as written.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of limits")]
pub(crate) struct LimitsTable {
    request_bytes: Quantity,
    result_bytes: Quantity,
    ndjson_bytes: Quantity,
    log_bytes: Quantity,
    commit_bytes: Quantity,
    workspace_bytes: Quantity,
    mirrors_bytes: Quantity,
    images_bytes: Quantity,
    cache_bytes: Quantity,
    all_caches_bytes: Quantity,
    ndjson_lines: Quantity,
    commit_files: Quantity,
    pids: Quantity,
    running_jobs: Quantity,
    total_memory: Quantity,
    waiting_jobs: Quantity,
    sessions: Quantity,
    git_timeout: Quantity,
    pull_timeout: Quantity,
    timeout_grace: Quantity,
}

impl Limits {
    pub(crate) fn read(source: &Source, table: &LimitsTable) -> Result<Self, PolicyError> {
        let size = |quantity, range, default| -> Result<u64, PolicyError> {
            Ok(read_size(source, quantity, range)?.unwrap_or(default))
        };
        let count = |quantity, range, default| -> Result<u64, PolicyError> {
            Ok(read_count(source, quantity, range)?.unwrap_or(default))
        };
        let timeout = |quantity, default| -> Result<Duration, PolicyError> {
            Ok(read_duration(source, quantity, DAY)?.unwrap_or(default))
        };
        let default = Self::default();
        Ok(Self {
            request_bytes: size(&table.request_bytes, KIB..=GIB, default.request_bytes)?,
            result_bytes: size(&table.result_bytes, KIB..=GIB, default.result_bytes)?,
            ndjson_bytes: size(&table.ndjson_bytes, KIB..=GIB, default.ndjson_bytes)?,
            log_bytes: size(&table.log_bytes, KIB..=GIB, default.log_bytes)?,
            commit_bytes: size(&table.commit_bytes, KIB..=TIB, default.commit_bytes)?,
            workspace_bytes: size(&table.workspace_bytes, MIB..=MAX_SIZE, default.workspace_bytes)?,
            mirrors_bytes: size(&table.mirrors_bytes, MIB..=MAX_SIZE, default.mirrors_bytes)?,
            images_bytes: size(&table.images_bytes, MIB..=MAX_SIZE, default.images_bytes)?,
            cache_bytes: size(&table.cache_bytes, MIB..=MAX_SIZE, default.cache_bytes)?,
            all_caches_bytes: size(
                &table.all_caches_bytes,
                MIB..=MAX_SIZE,
                default.all_caches_bytes,
            )?,
            ndjson_lines: count(&table.ndjson_lines, 1..=10_000_000, default.ndjson_lines)?,
            commit_files: count(&table.commit_files, 1..=10_000_000, default.commit_files)?,
            pids: count(&table.pids, 16..=1_000_000, default.pids)?,
            running_jobs: read_count(source, &table.running_jobs, 1..=10_000)?
                .map(|jobs| jobs as usize),
            total_memory: read_size(source, &table.total_memory, MIB..=MAX_SIZE)?,
            waiting_jobs: read_count(source, &table.waiting_jobs, 0..=1_000_000)?
                .map_or(default.waiting_jobs, |jobs| jobs as usize),
            sessions: read_count(source, &table.sessions, 0..=MAX_SESSIONS)?
                .map_or(default.sessions, |sessions| sessions as usize),
            git_timeout: timeout(&table.git_timeout, default.git_timeout)?,
            pull_timeout: timeout(&table.pull_timeout, default.pull_timeout)?,
            timeout_grace: read_duration(source, &table.timeout_grace, Duration::from_hours(1))?
                .unwrap_or(default.timeout_grace),
        })
    }
}
