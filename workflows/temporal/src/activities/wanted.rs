//! Asks the Temporal server whether a workflow still waits for an activity.
//!
//! The SDK hears of a cancel only in the answer to a heartbeat, and so too late for a push. Nor does
//! it tell a cancel from a try that has timed out, and whose next try may want the same job.

use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sandstep_interpreter::PushGuard;
use temporalio_client::WorkflowDescribeOptions;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::tonic::Code;
use temporalio_common::UntypedWorkflow;
use temporalio_common::protos::temporal::api::enums::v1::{
    PendingActivityState, WorkflowExecutionStatus,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeWorkflowExecutionResponse;
use temporalio_sdk::activities::{ActivityContext, ActivityInfo};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

const UNKNOWN_RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Yes,
    No,
    /// The server cannot be reached, or the workflow is paused or has yet to act on a cancel.
    Unknown,
}

/// If the server refuses to say, the answer is no.
pub async fn is_wanted(ctx: &ActivityContext) -> Wanted {
    let Some(workflow) = ctx.workflow_handle::<UntypedWorkflow>() else {
        // An activity that was started by itself has no run to ask about.
        return if ctx.is_cancelled() { Wanted::No } else { Wanted::Yes };
    };
    match workflow.describe(WorkflowDescribeOptions::default()).await {
        Ok(described) => judge(described.raw(), ctx.info()),
        Err(WorkflowInteractionError::Rpc(status)) if !is_refusal(status.code()) => Wanted::Unknown,
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether a step is still wanted, so it is stopped");
            Wanted::No
        }
    }
}

fn is_refusal(code: Code) -> bool {
    matches!(code, Code::PermissionDenied | Code::Unauthenticated | Code::Unimplemented)
}

fn judge(run: &DescribeWorkflowExecutionResponse, activity: &ActivityInfo) -> Wanted {
    let status = run.workflow_execution_info.as_ref().map(|info| info.status());
    let is_pending = run.pending_activities.iter().any(|pending| {
        pending.activity_id == activity.activity_id
            && pending.state() != PendingActivityState::CancelRequested
    });
    match status {
        Some(WorkflowExecutionStatus::Running) if is_pending => {}
        Some(WorkflowExecutionStatus::Paused) if is_pending => return Wanted::Unknown,
        _ => return Wanted::No,
    }
    // A workflow that has seen its cancel, and keeps an activity all the same, is cleaning up with it.
    let is_cancelled =
        run.workflow_extended_info.as_ref().is_some_and(|info| info.cancel_requested);
    if is_cancelled && run.pending_workflow_task.is_some() { Wanted::Unknown } else { Wanted::Yes }
}

/// Lets an activity's job push only if the server has just said that the activity is wanted.
pub struct WhileWanted(pub ActivityContext);

impl PushGuard for WhileWanted {
    fn may_push(&self) -> BoxFuture<'_, bool> {
        let ctx = self.0.clone();
        // A call to the server needs a deep stack, and a node's handler has used much of its own.
        let asking = AbortOnDropHandle::new(tokio::spawn(async move { until_known(&ctx).await }));
        asking.map(|answer| matches!(answer, Ok(Wanted::Yes))).boxed()
    }
}

async fn until_known(ctx: &ActivityContext) -> Wanted {
    loop {
        match is_wanted(ctx).await {
            Wanted::Unknown => sleep(UNKNOWN_RETRY_INTERVAL).await,
            known => return known,
        }
    }
}

impl fmt::Debug for WhileWanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WhileWanted").field(&self.0.info().activity_id).finish()
    }
}
