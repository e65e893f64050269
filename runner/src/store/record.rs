//! A job and its outcome, in the form in which they are stored and sent to callers.
//!
//! A step decides how large its result is, and any number of callers may ask for it. So the outcome
//! is never parsed again: it stays JSON text in a [`Payload`], which all of those callers share.

use bytes::Bytes;
use sandstep_protocol::{ApiError, ErrorCode, Job, Json};
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::{Artifacts, Payload, Spool};

/// The largest result that is kept in its job's row. A larger one has a file of its own, so that it
/// can be sent without being loaded.
pub(super) const MAX_RESULT_BYTES_IN_ROW: u64 = 64 << 10;

/// A job, ready to be sent to any number of callers.
#[derive(Clone)]
pub struct Record {
    /// The job without its `result` and `error`, which are in `outcome` instead.
    pub job: Job,
    /// This is `None` until the job has ended.
    pub outcome: Option<Outcome>,
    /// Whether a request with the same idempotency key runs again, instead of getting this outcome.
    pub retryable: bool,
    /// How many bytes the step printed, if that is known.
    pub output_bytes: Option<u64>,
}

/// How a job ended, as JSON text.
#[derive(Clone)]
pub enum Outcome {
    /// The job's `result`.
    Result(Payload),
    /// The code of the job's `error`, and that error, which is an [`ApiError`].
    Error(ErrorCode, Payload),
}

impl Outcome {
    /// Makes the outcome of a job that has a result. A large result moves to its file. If the disk
    /// refuses it, it stays in memory, and `Records::finish` tries to write it again.
    pub async fn from_result(job_id: &str, result: Json, artifacts: &Artifacts) -> Self {
        let result = Bytes::from_owner(JsonBytes(result));
        if result.len() as u64 <= MAX_RESULT_BYTES_IN_ROW {
            return Self::Result(artifacts.spool().hold(&result).await);
        }
        let artifacts = artifacts.clone();
        let job_id = job_id.to_owned();
        let shared_result = result.clone();
        let write = move || artifacts.write_result_blocking(&job_id, &shared_result);
        match run_blocking_io(write).await {
            Ok(file) => Self::Result(file),
            Err(_) => Self::Result(Payload::Memory(result)),
        }
    }

    /// Makes the outcome of a job that ended in an error.
    pub async fn from_error(error: &ApiError, spool: &Spool) -> Self {
        let json = serde_json::to_vec(error).unwrap_or_default();
        Self::Error(error.code, spool.hold(&json).await)
    }

    /// Does what [`Self::from_error`] does, on the current thread.
    pub(super) fn from_error_blocking(error: &ApiError, spool: &Spool) -> Self {
        let json = serde_json::to_vec(error).unwrap_or_default();
        Self::Error(error.code, spool.hold_blocking(&json))
    }

    pub(super) fn json(&self) -> &Payload {
        match self {
            Self::Result(json) | Self::Error(_, json) => json,
        }
    }
}

/// Lets [`Bytes`] own a result's text, so that it can be shared with another thread without a copy.
struct JsonBytes(Json);

impl AsRef<[u8]> for JsonBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.as_str().as_bytes()
    }
}

impl Record {
    /// Makes the record of a job that has not ended.
    pub fn unfinished(job: Job) -> Self {
        Self { job, outcome: None, retryable: true, output_bytes: None }
    }

    /// The JSON of the job with its outcome, in parts that are to be sent one after the other.
    pub async fn json_parts(&self, spool: &Spool) -> Vec<Payload> {
        let mut parts = vec![spool.hold_with(|| self.json_before_outcome()).await];
        if let Some(outcome) = &self.outcome {
            parts.push(outcome.json().clone());
        }
        parts.push("}".into());
        parts
    }

    /// The start of the job's JSON. It lacks only the outcome's value and the closing brace.
    pub(super) fn json_before_outcome(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec(&self.job).unwrap_or_default();
        let _closing_brace = json.pop();
        match &self.outcome {
            Some(Outcome::Result(_)) => json.extend(b",\"result\":"),
            Some(Outcome::Error(..)) => json.extend(b",\"error\":"),
            None => {}
        }
        json
    }

    /// The result, if it is too large for the job's row.
    pub(super) fn large_result(&self) -> Option<&Payload> {
        match &self.outcome {
            Some(Outcome::Result(json)) if json.length() > MAX_RESULT_BYTES_IN_ROW => Some(json),
            _ => None,
        }
    }
}
