//! The `error` field of a job's record, whose stored format is the API's [`ApiError`].
//!
//! The runner writes this field when a job ends. `SavedState` builds the same value for a job whose
//! runner was killed, so that the job reads the same before and after the next start.

use sandstep_protocol::{ApiError, ErrorCode, Job};

/// The error of a job whose runner stopped before the job ended.
pub fn interrupted_error() -> ApiError {
    ApiError::new(ErrorCode::Interrupted, "the runner stopped before the job ended; send it again")
}

/// Adds the ids of the job, its log and its patch to the error that the job ended in.
pub fn with_job_details(job: &Job, mut error: ApiError) -> ApiError {
    if let Some(patch_id) = &job.patch_artifact_id {
        error.message += &format!("; the step's changes are stored as {patch_id}");
    }
    if let Some(commit) = &job.committed_sha {
        error.message += &format!("; commit {commit} was pushed");
    }
    error.job_id = Some(job.id.clone());
    error.artifact_id = job.artifact_id.clone();
    error
}
