//! One try at delivering a question's notice. Temporal does the retrying.

use std::sync::Arc;

use sandstep_interpreter::{Notice, Notifier};
use temporalio_common::data_converters::RawValue;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::payload;

/// Notices have a task queue of their own, so that a busy or failing runner does not hold them up.
pub fn notice_queue(queue: &str) -> String {
    format!("{queue}@notices")
}

pub struct NoticeActivity(pub Notifier);

#[activities]
impl NoticeActivity {
    #[activity(name = "sandstepNotice")]
    pub async fn send(
        self: Arc<Self>,
        ctx: ActivityContext,
        notice: RawValue,
    ) -> Result<RawValue, ActivityError> {
        let notice: Notice =
            payload::read(&notice.payloads).map_err(ApplicationFailure::non_retryable)?;
        self.0.send(&notice).await.map_err(|error| {
            tracing::warn!(run = ?ctx.info().workflow_id, "a notice failed: {error}");
            ApplicationFailure::new(error.to_string())
        })?;
        Ok(payload::write(&()).map_err(ApplicationFailure::non_retryable)?)
    }
}
