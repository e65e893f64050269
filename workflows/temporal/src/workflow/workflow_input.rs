//! The workflow's argument: a spec and its request, or the state of a run that continues as new.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use sandstep_approval::Approvers;
use sandstep_interpreter::{Catalog, FactTracker, Survey};
use sandstep_protocol::Json;
use sandstep_workflow::{
    Code, Data, Oversized, Report, Severity, Spec, Start, State, Strict, Stubs,
};
use sandstep_workflow_cli::run_options::RunOptions;
use serde::{Deserialize, Serialize};

use super::News;
use super::patch_homes::PatchHomes;
use crate::payload::PayloadError;

/// Covers this argument, [`CarriedRun`], and what the state machine makes of a history.
const VERSION: u32 = 1;
const WORKER_TIMEOUTS_MS: RangeInclusive<u32> = 5_000..=3_600_000;
const DEFAULT_WORKER_TIMEOUT_MS: u32 = 30_000;
const MACHINE_WAITS_MS: RangeInclusive<u32> = 1_000..=7 * 24 * 3_600_000;
const DEFAULT_MACHINE_WAIT_MS: u32 = 3_600_000;
/// The limit on a carried run's JSON, before it is compressed.
const MAX_CARRIED_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum WorkflowInputError {
    #[error("the workflow's argument cannot be used: {0}")]
    Payload(#[from] PayloadError),
    #[error("the workflow's argument has version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("the spec has errors; the first is {0}")]
    Spec(String),
    #[error("the spec has container steps, so the run needs a connection")]
    NoConnection,
    #[error("{0} must be from {start} to {end}", start = .1.start(), end = .1.end())]
    Range(&'static str, RangeInclusive<u32>),
    #[error("the run cannot take this input: {0}")]
    Input(#[from] Oversized),
    #[error("the run's state cannot be carried to a new history: {0}")]
    CarriedRun(#[from] io::Error),
    #[error("this is the argument of a run that had begun; start from its first history's")]
    Copied,
    #[error("retryOf needs the state of a run that failed; use `sandstep-temporal retry`")]
    NotFailed,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object with a spec")]
pub struct WorkflowInput {
    version: Option<u32>,
    /// The spec or a flow's bundle, or the text of either.
    spec: Json,
    connection: Option<String>,
    #[serde(default = "Data::empty", deserialize_with = "Strict::read")]
    input: Data,
    ticket: Option<String>,
    description: Option<String>,
    branch: Option<String>,
    max_transitions: Option<u32>,
    fanout_concurrency: Option<u32>,
    worker_timeout_ms: Option<u32>,
    /// Left out unless it is given, since the workers of release 0.1.0 would refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    machine_wait_ms: Option<u32>,
    /// The text of a list of allowed signers. It too is left out unless it is given. It stays beside
    /// `carried`, so that a worker that cannot check signatures refuses every history of the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    approvers: Option<Approvers>,
    /// Left out unless it is given, and kept beside `carried`, so that a worker that knows no stubs
    /// refuses the run and does no real work.
    #[serde(skip_serializing_if = "Option::is_none")]
    stubs: Option<Stubs>,
    /// Temporal's run id for the failed workflow whose state is in `carried`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<String>,
    /// A [`CarriedRun`] as JSON, gzip and base64. The request is then in it, and not above.
    carried: Option<String>,
}

/// What holds for all of a run's steps.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub connection: Option<String>,
    pub branch: String,
}

/// What a run takes into a new history.
#[derive(Serialize, Deserialize)]
pub struct CarriedRun {
    pub key: String,
    pub state: State,
    #[serde(rename = "ledger")]
    pub fact_tracker: FactTracker,
    pub news: u64,
    /// The end of the news, so that a follower misses none.
    #[serde(default)]
    pub latest: Vec<News>,
    #[serde(default, skip_serializing_if = "PatchHomes::is_empty")]
    pub patch_homes: PatchHomes,
    /// The steps whose notices are still owed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unnotified: BTreeSet<u64>,
}

fn within(
    name: &'static str,
    given: Option<u32>,
    range: RangeInclusive<u32>,
) -> Result<Option<u32>, WorkflowInputError> {
    match given {
        Some(value) if !range.contains(&value) => Err(WorkflowInputError::Range(name, range)),
        given => Ok(given),
    }
}

impl WorkflowInput {
    pub fn new(
        spec: &[u8],
        connection: Option<String>,
        run_options: RunOptions,
        worker_timeout_ms: Option<u32>,
        machine_wait_ms: Option<u32>,
    ) -> Result<Self, WorkflowInputError> {
        let workflow_input = Self {
            version: Some(VERSION),
            spec: Json::of(&String::from_utf8_lossy(spec)).map_err(PayloadError::from)?,
            connection,
            input: run_options.input,
            ticket: run_options.ticket,
            description: run_options.description,
            branch: Some(run_options.branch),
            max_transitions: Some(run_options.max_transitions),
            fanout_concurrency: Some(run_options.fanout_concurrency),
            worker_timeout_ms,
            machine_wait_ms,
            approvers: run_options.approvers,
            stubs: run_options.stubs,
            retry_of: None,
            carried: None,
        };
        workflow_input.worker_timeout()?;
        workflow_input.machine_wait()?;
        match workflow_input.spec()? {
            (_, Some(misspelt_guard)) => Err(misspelt_guard),
            (_, None) => Ok(workflow_input),
        }
    }

    /// The spec, and the error that stops a new run of it if it has a misspelt guard.
    ///
    /// Checked with no catalog: that is each worker's own, and a replay must not depend on it.
    pub fn spec(&self) -> Result<(Arc<Spec>, Option<WorkflowInputError>), WorkflowInputError> {
        if let Some(other) = self.version.filter(|version| *version != VERSION) {
            return Err(WorkflowInputError::Version(other));
        }
        let text = self.spec.read::<String>().unwrap_or_else(|_| self.spec.as_str().to_owned());
        let catalog = Catalog::default();
        let report = Report::new(text.as_bytes(), &catalog);
        let Some(spec) = report.resumable() else {
            let first = report.findings().iter().find(|found| found.severity != Severity::Warning);
            return Err(WorkflowInputError::Spec(
                first.map(ToString::to_string).unwrap_or_default(),
            ));
        };
        let lacks_connection = self.connection.is_none() && self.stubs.is_none();
        if lacks_connection && !Survey::of(spec, &catalog).containers.is_empty() {
            return Err(WorkflowInputError::NoConnection);
        }
        let misspelt = report.findings().iter().find(|found| found.code == Code::MisspeltGuard);
        Ok((spec.clone(), misspelt.map(|found| WorkflowInputError::Spec(found.to_string()))))
    }

    pub fn settings(&self, id: &str) -> Settings {
        let usual = || RunOptions::default_branch(self.ticket.as_deref(), id);
        Settings {
            connection: self.connection.clone(),
            branch: self.branch.clone().unwrap_or_else(usual),
        }
    }

    /// How long a worker may be silent before its step is given to another.
    pub fn worker_timeout(&self) -> Result<Duration, WorkflowInputError> {
        let millis = within("workerTimeoutMs", self.worker_timeout_ms, WORKER_TIMEOUTS_MS)?;
        Ok(Duration::from_millis(millis.unwrap_or(DEFAULT_WORKER_TIMEOUT_MS).into()))
    }

    /// How long the push of a stored patch waits for the machine that has the patch.
    pub fn machine_wait(&self) -> Result<Duration, WorkflowInputError> {
        let millis = within("machineWaitMs", self.machine_wait_ms, MACHINE_WAITS_MS)?;
        Ok(Duration::from_millis(millis.unwrap_or(DEFAULT_MACHINE_WAIT_MS).into()))
    }

    /// `first_execution` is Temporal's id for the run's first history.
    pub fn start(
        &self,
        id: &str,
        first_execution: &str,
        spec: &Spec,
    ) -> Result<Start, WorkflowInputError> {
        let transitions = 1..=RunOptions::MAX_TRANSITIONS;
        let concurrency = 1..=RunOptions::MAX_FANOUT_CONCURRENCY;
        let run_options = RunOptions {
            input: self.input.clone(),
            ticket: self.ticket.clone(),
            description: self.description.clone(),
            branch: self.settings(id).branch,
            max_transitions: within("maxTransitions", self.max_transitions, transitions)?
                .unwrap_or(spec.default_max_transitions()),
            fanout_concurrency: within("fanoutConcurrency", self.fanout_concurrency, concurrency)?
                .unwrap_or(Start::CONCURRENCY),
            approvers: self.approvers.clone(),
            stubs: self.stubs.clone(),
        };
        let mut start = run_options.start(id, self.connection.as_deref());
        if let Some(signed) = &mut start.signed_answers {
            // A workflow's id can be used again.
            signed.run = first_execution.to_owned();
        }
        Ok(start)
    }

    pub fn is_carrying(&self) -> bool {
        self.carried.is_some()
    }

    pub fn carried(&self) -> Result<Option<CarriedRun>, WorkflowInputError> {
        let Some(text) = &self.carried else { return Ok(None) };
        let packed = BASE64_STANDARD.decode(text).map_err(io::Error::other)?;
        let mut json = Vec::new();
        GzDecoder::new(&packed[..]).take(MAX_CARRIED_BYTES).read_to_end(&mut json)?;
        Ok(Some(serde_json::from_slice(&json).map_err(io::Error::from)?))
    }

    /// The argument for the next history.
    pub fn carrying(&self, run: &CarriedRun) -> Result<Self, WorkflowInputError> {
        let packer = GzEncoder::new(Vec::new(), Compression::fast());
        // Branches share their contexts in memory, so the JSON can be far larger than the run.
        let mut json =
            BufWriter::new(Bounded { inner: packer, remaining_bytes: MAX_CARRIED_BYTES });
        serde_json::to_writer(&mut json, run).map_err(io::Error::from)?;
        let packed = json.into_inner().map_err(io::Error::from)?.inner.finish()?;
        Ok(Self {
            version: Some(VERSION),
            input: Data::Null,
            description: None,
            retry_of: None,
            carried: Some(BASE64_STANDARD.encode(packed)),
            ..self.clone()
        })
    }
}

/// A writer that fails once it has been given too many bytes.
struct Bounded<W> {
    inner: W,
    remaining_bytes: u64,
}

impl<W: io::Write> io::Write for Bounded<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let full = || io::Error::other(format!("it is over {} MiB", MAX_CARRIED_BYTES >> 20));
        self.remaining_bytes =
            self.remaining_bytes.checked_sub(bytes.len() as u64).ok_or_else(full)?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
