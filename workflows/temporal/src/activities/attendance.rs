//! Heartbeats, and the decision to stop a step.

use std::convert::Infallible;
use std::time::Duration;

use temporalio_client::WorkflowDescribeOptions;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::tonic::Code;
use temporalio_common::UntypedWorkflow;
use temporalio_common::protos::temporal::api::enums::v1::{
    PendingActivityState, WorkflowExecutionStatus,
};
use temporalio_sdk::activities::ActivityContext;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Activities;

/// The worker sends fewer than these, as its options say.
const HEARTBEAT: Duration = Duration::from_millis(250);
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

impl Activities {
    /// Awaits `work` with heartbeats, and cancels `stop` once nobody wants it.
    pub(super) async fn attend<T>(
        &self,
        ctx: &ActivityContext,
        stop: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        let _counted = self.load.enter();
        tokio::select! {
            outcome = work => outcome,
            never = beat(ctx, &self.machine) => match never {},
            never = stop_when_unwanted(ctx, stop) => match never {},
        }
    }
}

async fn beat(ctx: &ActivityContext, machine: &str) -> Infallible {
    loop {
        // After the pause, so that a short step costs the server no heartbeat.
        sleep(HEARTBEAT).await;
        // A string can always be encoded.
        _ = ctx.record_heartbeat(machine.to_owned()).await;
    }
}

/// The SDK also cancels a try that the server has given up on for its silence. To stop that job
/// would record its key as cancelled, and the next try would get that answer if it came here.
async fn stop_when_unwanted(ctx: &ActivityContext, stop: &CancellationToken) -> Infallible {
    ctx.cancelled().await;
    while is_wanted(ctx).await {
        sleep(BETWEEN_LOOKS).await;
    }
    stop.cancel();
    std::future::pending().await
}

/// A server that is away is asked again. One that refuses to say must not make a cancel fail.
async fn is_wanted(ctx: &ActivityContext) -> bool {
    let Some(workflow) = ctx.workflow_handle::<UntypedWorkflow>() else { return false };
    let described = workflow.describe(WorkflowDescribeOptions::default()).await;
    if let Err(WorkflowInteractionError::Rpc(status)) = &described
        && !matches!(
            status.code(),
            Code::PermissionDenied | Code::Unauthenticated | Code::Unimplemented
        )
    {
        return true;
    }
    let unknown = |error: &WorkflowInteractionError| tracing::warn!(%error, "cannot tell whether a step is still wanted, so it is stopped");
    described.inspect_err(unknown).is_ok_and(|described| {
        let described = described.raw();
        let status = described.workflow_execution_info.as_ref().map(|info| info.status());
        status == Some(WorkflowExecutionStatus::Running)
            && described.pending_activities.iter().any(|pending| {
                pending.activity_id == ctx.info().activity_id
                    && pending.state() != PendingActivityState::CancelRequested
            })
    })
}
