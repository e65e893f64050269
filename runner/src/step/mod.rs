//! One step, from its sandbox to its answer.

mod cache;
mod container;
mod egress_remedies;
mod environment;
mod excerpt;
mod execute;
mod ndjson;
mod output;
mod persist;
mod prepare;
mod remedies;
mod result;
mod shell;
mod sidecar;
mod toolchains;
mod trust;
mod verdict;

use sandstep_policy::ImageRefusal;
use sandstep_protocol::{ApiError, Egress, ErrorCode, IMAGE_REFUSED, JobKind, Json};
use serde::Serialize;

use crate::admit::{Admitted, Work};
use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::store::IdempotencyKey;

/// What a step that did not throw gives back.
pub struct Answer {
    pub passed: bool,
    pub body: Json,
    pub facts: Facts,
}

/// What the audit log keeps of an outcome. None of it is the step's output.
#[derive(Default)]
pub struct Facts {
    pub exit_code: Option<i32>,
    pub commit: Option<String>,
    /// Why the runner refused the image or the push, or could not go on.
    pub reason: Option<String>,
    pub egress: Egress,
}

impl Facts {
    pub fn of(error: &ApiError) -> Self {
        Self {
            exit_code: error.exit_code,
            commit: None,
            // Once a step has run, the message may quote it.
            reason: error.usage.is_none().then(|| error.message.clone()),
            egress: error.egress.as_deref().cloned().unwrap_or_default(),
        }
    }
}

impl Answer {
    fn new(passed: bool, output: &impl Serialize, facts: Facts) -> Result<Self, ApiError> {
        let body = Json::of(output).map_err(|error| ApiError::new(ErrorCode::Internal, error))?;
        Ok(Self { passed, body, facts })
    }
}

/// What every part of running a step needs at hand.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub runner: &'a Runner,
    pub job: &'a LiveJob,
    pub step: &'a Admitted,
    pub key: Option<&'a IdempotencyKey>,
}

pub async fn run(task: Task<'_>) -> Result<Answer, ApiError> {
    let outcome = match task.step.work() {
        Work::Shell(work) => shell::run(task, work).await,
        Work::Container(work) => container::run(task, work).await,
    };
    let mask = task.step.secrets().mask();
    outcome.map_err(|error| ApiError {
        message: mask.text(&error.message),
        base_sha: task.job.record().base_sha.map(Into::into),
        ..error
    })
}

/// The outcome of a step whose image the policy does not allow.
pub fn refused(job: &LiveJob, why: &ImageRefusal) -> Result<Answer, ApiError> {
    match job.with_record(|record| record.kind) {
        JobKind::Shell => shell::never_ran(job, IMAGE_REFUSED, why, false),
        JobKind::ContainerStep => Err(ApiError {
            exit_code: Some(IMAGE_REFUSED),
            ..ApiError::new(ErrorCode::ImageNotAllowed, why)
        }),
    }
}
