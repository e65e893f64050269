//! The runner-wide limits, with their defaults and ranges.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::error::{PolicyError, Problem, excerpt};
use crate::size::{GIB, KIB, MIB, TIB, format_size, parse_size};
use crate::source::Source;

/// Bounds on what a step or a caller can make the runner hold or wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A request's body.
    pub request_bytes: u64,
    /// A step's JSON result.
    pub result_bytes: u64,
    /// All ndjson events of a step together.
    pub ndjson_bytes: u64,
    /// What is stored of one output stream.
    pub log_bytes: u64,
    /// The changed files of one commit together.
    pub commit_bytes: u64,
    /// A step's workspace on disk, its checkout included.
    pub workspace_bytes: u64,
    /// All git mirrors on disk together.
    pub mirrors_bytes: u64,
    /// One dependency cache on disk.
    pub cache_bytes: u64,
    /// All dependency caches on disk together.
    pub all_caches_bytes: u64,
    /// The ndjson events of a step.
    pub ndjson_lines: u64,
    /// The changed files of one commit.
    pub commit_files: u64,
    /// The processes and threads of a step.
    pub pids: u64,
    /// Jobs that run at once; `None` leaves it to the host's cores and memory.
    pub running_jobs: Option<usize>,
    /// Jobs that wait for their turn.
    pub waiting_jobs: usize,
    /// Getting one checkout, and landing one commit.
    pub git_timeout: Duration,
    /// One image pull.
    pub pull_timeout: Duration,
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
            cache_bytes: 4 * GIB,
            all_caches_bytes: 20 * GIB,
            ndjson_lines: 100_000,
            commit_files: 50_000,
            pids: 512,
            running_jobs: None,
            waiting_jobs: 1000,
            git_timeout: Duration::from_secs(300),
            pull_timeout: Duration::from_secs(600),
        }
    }
}

pub(crate) type Setting = Option<Spanned<Value>>;

/// The `[limits]` table, as written.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of limits")]
pub(crate) struct LimitsTable {
    request_bytes: Setting,
    result_bytes: Setting,
    ndjson_bytes: Setting,
    log_bytes: Setting,
    commit_bytes: Setting,
    workspace_bytes: Setting,
    mirrors_bytes: Setting,
    cache_bytes: Setting,
    all_caches_bytes: Setting,
    ndjson_lines: Setting,
    commit_files: Setting,
    pids: Setting,
    running_jobs: Setting,
    waiting_jobs: Setting,
    git_timeout: Setting,
    pull_timeout: Setting,
}

impl Limits {
    pub(crate) fn read(source: &Source, table: &LimitsTable) -> Result<Self, PolicyError> {
        let default = Self::default();
        let size = |setting, range| Unit::Bytes.read(source, setting, range);
        let count = |setting, range| Unit::Count.read(source, setting, range);
        let jobs = |setting, range| Ok(count(setting, range)?.map(|jobs| jobs as usize));
        let time = |setting| {
            Ok(Unit::Millis.read(source, setting, 1000..=86_400_000)?.map(Duration::from_millis))
        };
        Ok(Self {
            request_bytes: size(&table.request_bytes, KIB..=GIB)?.unwrap_or(default.request_bytes),
            result_bytes: size(&table.result_bytes, KIB..=GIB)?.unwrap_or(default.result_bytes),
            ndjson_bytes: size(&table.ndjson_bytes, KIB..=GIB)?.unwrap_or(default.ndjson_bytes),
            log_bytes: size(&table.log_bytes, KIB..=GIB)?.unwrap_or(default.log_bytes),
            commit_bytes: size(&table.commit_bytes, KIB..=TIB)?.unwrap_or(default.commit_bytes),
            workspace_bytes: size(&table.workspace_bytes, MIB..=1024 * TIB)?
                .unwrap_or(default.workspace_bytes),
            mirrors_bytes: size(&table.mirrors_bytes, MIB..=1024 * TIB)?
                .unwrap_or(default.mirrors_bytes),
            cache_bytes: size(&table.cache_bytes, MIB..=1024 * TIB)?.unwrap_or(default.cache_bytes),
            all_caches_bytes: size(&table.all_caches_bytes, MIB..=1024 * TIB)?
                .unwrap_or(default.all_caches_bytes),
            ndjson_lines: count(&table.ndjson_lines, 1..=10_000_000)?
                .unwrap_or(default.ndjson_lines),
            commit_files: count(&table.commit_files, 1..=10_000_000)?
                .unwrap_or(default.commit_files),
            pids: count(&table.pids, 16..=1_000_000)?.unwrap_or(default.pids),
            running_jobs: jobs(&table.running_jobs, 1..=10_000)?,
            waiting_jobs: jobs(&table.waiting_jobs, 0..=1_000_000)?.unwrap_or(default.waiting_jobs),
            git_timeout: time(&table.git_timeout)?.unwrap_or(default.git_timeout),
            pull_timeout: time(&table.pull_timeout)?.unwrap_or(default.pull_timeout),
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Bytes,
    Count,
    Millis,
}

impl Unit {
    pub(crate) fn read(
        self,
        source: &Source,
        setting: &Setting,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, PolicyError> {
        let Some(setting) = setting else { return Ok(None) };
        match self.amount(setting.get_ref()) {
            Some(amount) if range.contains(&amount) => Ok(Some(amount)),
            _ => {
                let (value, expected) = (excerpt(&setting.get_ref().to_string()), self.hint(range));
                Err(source.error(setting, Problem::Limit { value, expected }))
            }
        }
    }

    fn amount(self, value: &Value) -> Option<u64> {
        match (self, value) {
            (Self::Bytes | Self::Count, Value::Integer(number)) => u64::try_from(*number).ok(),
            (Self::Bytes, Value::String(text)) => parse_size(text).ok(),
            (Self::Millis, Value::String(text)) => {
                let span: Span = text.trim().to_ascii_lowercase().parse().ok()?;
                let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
                u64::try_from(duration.as_millis()).ok()
            }
            _ => None,
        }
    }

    fn hint(self, range: RangeInclusive<u64>) -> String {
        let (low, high) = range.into_inner();
        match self {
            Self::Bytes => format!("a size from {:?} to {:?}", format_size(low), format_size(high)),
            Self::Count => format!("a whole number from {low} to {high}"),
            Self::Millis => {
                let [low, high] = [low, high].map(Duration::from_millis);
                format!("a duration from \"{}s\" to \"{}h\"", low.as_secs(), high.as_secs() / 3600)
            }
        }
    }
}
