//! One step, from its sandbox to its answer.

mod container;
mod excerpt;
mod execute;
mod ndjson;
mod output;
mod persist;
mod prepare;
mod result;
mod shell;
mod sidecar;
mod verdict;

use sandstep_policy::{AllowedImage, ImageRefusal};
use sandstep_protocol::{ApiError, ErrorCode, Json};
use serde::Serialize;

use crate::admit::{Admitted, Work};
use crate::jobs::LiveJob;
use crate::runner::Runner;

/// The exit code of a step whose image is not allowed.
const REFUSED: i32 = 126;

/// What a step that did not throw gives back.
pub struct Answer {
    pub passed: bool,
    pub body: Json,
}

impl Answer {
    fn new(passed: bool, output: &impl Serialize) -> Result<Self, ApiError> {
        let body = Json::of(output).map_err(|error| ApiError::new(ErrorCode::Internal, error))?;
        Ok(Self { passed, body })
    }
}

/// What every part of running a step needs at hand.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub runner: &'a Runner,
    pub job: &'a LiveJob,
    pub step: &'a Admitted,
    pub image: &'a AllowedImage,
}

pub async fn run(task: Task<'_>) -> Result<Answer, ApiError> {
    match &task.step.work {
        Work::Shell(work) => shell::run(task, work).await,
        Work::Container(work) => container::run(task, work).await,
    }
}

/// The outcome of a step whose image the policy does not allow.
pub fn refused(job: &LiveJob, step: &Admitted, why: &ImageRefusal) -> Result<Answer, ApiError> {
    match step.work {
        Work::Shell(_) => Answer::new(false, &shell::never_ran(job, REFUSED, why, false)),
        Work::Container(_) => Err(ApiError {
            exit_code: Some(REFUSED),
            ..ApiError::new(ErrorCode::ImageNotAllowed, why)
        }),
    }
}
