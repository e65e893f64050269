//! Why a job was not started, or did not finish. `edge::errors` gives each case its code in the API.

use super::queue_error::QueueError;
use crate::store::StoreError;

/// Why an admitted request neither started a job nor joined one.
#[derive(Debug, thiserror::Error)]
pub enum SubmitError {
    #[error("the Idempotency-Key was used for job {job_id}, with another request; use a new key")]
    KeyReused { job_id: String },
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Panicked(#[from] JobPanicked),
}

/// A bug in the runner ended a job's task.
#[derive(Debug, thiserror::Error)]
#[error("a fault in the runner ended the job; its log has the details")]
pub struct JobPanicked;
