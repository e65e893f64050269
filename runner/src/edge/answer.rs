//! What both kinds of step have in common when their outcome is put in the API's terms.

use sandstep_checkout::LeftOut;
use sandstep_protocol::{ApiError, Egress, ErrorCode, Json, Usage};
use sandstep_sandbox::Counters;
use serde::Serialize;

use crate::jobs::LiveJob;
use crate::step::{Execution, StepContext};

/// How many of the paths that a checkout lacks are listed in an answer.
pub const MAX_LEFT_OUT_PATHS: usize = 200;

/// The answer to a step that did not end in an API error. A shell step that failed has one too.
pub struct Answer {
    pub passed: bool,
    /// The JSON that the caller gets.
    pub body: Json,
    pub facts: AuditFacts,
}

/// What the audit log keeps of an outcome. None of it is the step's output.
#[derive(Default)]
pub struct AuditFacts {
    pub exit_code: Option<i32>,
    /// The URL of the pull request.
    pub pull_request: Option<String>,
    /// Why the runner refused the image or the push, or could not go on.
    pub reason: Option<String>,
    pub egress: Egress,
}

impl Answer {
    pub(super) fn new(
        passed: bool,
        body: &impl Serialize,
        facts: AuditFacts,
    ) -> Result<Self, ApiError> {
        let body = Json::of(body).map_err(|error| ApiError::new(ErrorCode::Internal, error))?;
        Ok(Self { passed, body, facts })
    }
}

impl AuditFacts {
    pub fn of_error(error: &ApiError) -> Self {
        // Once a command has run, the message may quote its output. That holds for a service's too.
        let command_has_run = error.usage.is_some() || error.code == ErrorCode::ServiceFailed;
        Self {
            exit_code: error.exit_code,
            pull_request: None,
            reason: if command_has_run { None } else { Some(error.message.clone()) },
            egress: error.egress.as_deref().cloned().unwrap_or_default(),
        }
    }
}

/// Masks the step's secrets in an error, and adds the commit that was checked out.
pub fn step_error(context: StepContext<'_>, error: ApiError) -> ApiError {
    ApiError {
        message: context.mask().text(&error.message),
        base_sha: base_sha(context.job).map(Into::into),
        ..error
    }
}

/// Does what [`step_error`] does, and adds what the command used and reached.
pub fn error_after_running(
    context: StepContext<'_>,
    execution: Execution,
    error: ApiError,
) -> ApiError {
    ApiError {
        usage: Some(usage(context.job, &execution).into()),
        egress: Some(execution.egress.into()),
        artifacts: execution.kept.files,
        artifact_notes: execution.kept.notes,
        ..step_error(context, error)
    }
}

/// The commit that was checked out, if the step got that far.
pub fn base_sha(job: &LiveJob) -> Option<String> {
    job.with_record(|record| record.base_sha.clone())
}

pub fn usage(job: &LiveJob, execution: &Execution) -> Usage {
    usage_of(job, execution.counters, execution.was_warm)
}

pub fn usage_of(job: &LiveJob, counters: Counters, was_warm: bool) -> Usage {
    Usage {
        peak_memory_bytes: counters.peak_memory,
        cpu_time_ms: counters.cpu_time.map(|time| time.as_micros() as f64 / 1000.0),
        warm: was_warm,
        phases: job.phase_times(),
    }
}

/// Lists the submodules and LFS files that the checkout lacked.
pub fn left_out_paths(left_out: LeftOut) -> Vec<String> {
    let mut paths = left_out.submodules;
    paths.extend(left_out.lfs);
    let total = paths.len();
    paths.truncate(MAX_LEFT_OUT_PATHS);
    with_count_of_the_rest(paths, total)
}

/// Ends a list that has only some of `total` paths with an entry that counts the others.
pub fn with_count_of_the_rest(mut paths: Vec<String>, total: usize) -> Vec<String> {
    let unlisted = total - paths.len();
    if unlisted > 0 {
        paths.push(format!("({unlisted} more)"));
    }
    paths
}
