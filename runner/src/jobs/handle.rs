//! What a caller holds while it waits for a job: the job's stream of events, and then its outcome.
//!
//! `lifecycle::submit` makes a handle, and `api` keeps it for as long as the caller is connected.

use std::sync::Arc;

use bytes::Bytes;

use super::follower::{Follower, Role};
use super::live::{CancelCause, LiveJob};
use super::replay::Replay;
use crate::store::Outcome;

/// One caller's access to one job.
pub enum JobHandle {
    /// The job had not ended when the request arrived.
    Live {
        job: Arc<LiveJob>,
        /// Present if the caller asked for a stream.
        follower: Option<Follower>,
        /// Set for a job with no idempotency key. Nobody can join such a job, so it is cancelled
        /// when its caller goes away.
        cancel_on_drop: bool,
    },
    /// The job had ended. The request watches it, or repeats its idempotency key.
    Recorded {
        job_id: String,
        outcome: Option<Outcome>,
        /// Present if the caller asked for a stream.
        replay: Option<Replay>,
    },
}

impl JobHandle {
    /// A handle on an unfinished job. It has a stream only if it is given a role to follow in.
    pub fn live(job: Arc<LiveJob>, follow_as: Option<Role>, cancel_on_drop: bool) -> Self {
        let follower = follow_as.map(|role| Follower::new(job.feed().clone(), role));
        Self::Live { job, follower, cancel_on_drop }
    }

    pub fn job_id(&self) -> String {
        match self {
            Self::Live { job, .. } => job.id.to_string(),
            Self::Recorded { job_id, .. } => job_id.clone(),
        }
    }

    /// Lets the job go on when this is dropped.
    pub fn let_job_outlive_caller(&mut self) {
        if let Self::Live { cancel_on_drop, .. } = self {
            *cancel_on_drop = false;
        }
    }

    /// The next line of the job's stream, or `None` when only the outcome is left.
    pub async fn next_line(&mut self) -> Option<Bytes> {
        match self {
            Self::Live { follower, .. } => follower.as_mut()?.next_line().await,
            Self::Recorded { replay, .. } => replay.as_mut()?.next_line().await,
        }
    }

    /// Waits for the job to end.
    pub async fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Live { job, .. } => job.ended().await.outcome.clone(),
            Self::Recorded { outcome, .. } => outcome.clone(),
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        if let Self::Live { job, cancel_on_drop: true, .. } = self {
            job.cancel(CancelCause::CallerGone, Some(job.with_record(|record| record.caller)));
        }
    }
}
