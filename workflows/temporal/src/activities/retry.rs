//! Checks that a retry began with the state that the failed workflow offers.

use temporalio_client::{NamespacedClient, UntypedQuery, WorkflowExecutionInfo};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::failure::with_causes;
use crate::payload;
use crate::workflow::{self, RetryClaim, RetryOffer};

pub async fn confirm(ctx: &ActivityContext, claim: &RawValue) -> Result<RawValue, ActivityError> {
    let claim: RetryClaim =
        payload::read(&claim.payloads).map_err(ApplicationFailure::non_retryable)?;
    let client = ctx.client();
    let failed = WorkflowExecutionInfo::builder()
        .namespace(client.namespace())
        .workflow_id(ctx.info().workflow_id.clone().unwrap_or_default())
        .run_id(claim.execution.clone())
        .build()
        .bind_untyped(client);
    let described = failed.describe(Default::default()).await;
    let described = described.map_err(|error| ApplicationFailure::new(with_causes(&error)))?;
    // On another task queue, any program could answer the query.
    if described.workflow_type() != workflow::NAME
        || described.task_queue() != ctx.info().task_queue
    {
        return Err(refusal("the workflow that it retries is not a run of this task queue"));
    }
    let nothing = payload::write(&()).map_err(ApplicationFailure::non_retryable)?;
    let answer =
        failed.query(UntypedQuery::new("retry"), nothing.clone(), Default::default()).await;
    let answer = answer.map_err(|error| ApplicationFailure::new(with_causes(&error)))?;
    let offer: RetryOffer =
        payload::read(&answer.payloads).map_err(ApplicationFailure::non_retryable)?;
    if !claim.is_met_by(&offer) {
        return Err(refusal("its state is not the one that the failed run left"));
    }
    Ok(nothing)
}

fn refusal(why: &str) -> ActivityError {
    ApplicationFailure::non_retryable(why.to_owned()).into()
}
