//! One attempt at a spec's node, by the handlers that the local host uses.
//!
//! What the step itself does wrong is an outcome, for the node's `onFail`. The activity fails only
//! when its runner is unreachable, and Temporal then tries again under the same key, on any machine.

use std::sync::Arc;
use std::time::Duration;

use sandstep_interpreter::{Call, Handlers, RunnerAccess};
use sandstep_workflow::{Data, Outcome, Thrown};
use serde::{Deserialize, Serialize};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio_util::sync::CancellationToken;

use super::wanted::WhileWanted;
use super::{Activities, MACHINE};
use crate::payload;
use crate::workflow::Settings;

/// The activity's argument.
#[derive(Serialize, Deserialize)]
pub struct NodeInput {
    pub call: Call,
    pub settings: Settings,
}

/// The activity's result.
#[derive(Serialize, Deserialize)]
pub struct NodeResult {
    pub outcome: Outcome,
    pub machine: Option<String>,
    /// If the step stored a patch, the task queue that leads to the runner that has it.
    #[serde(default, rename = "runnerQueue", skip_serializing_if = "Option::is_none")]
    pub runner_queue: Option<String>,
}

impl NodeResult {
    pub fn thrown(message: impl ToString) -> Self {
        Self::unanswered(Thrown::permanent(message))
    }

    /// The result of a step that no machine answered for.
    pub fn unanswered(thrown: Thrown) -> Self {
        Self { outcome: Outcome::Thrown(thrown), machine: None, runner_queue: None }
    }
}

impl Activities {
    pub(super) async fn run_node(
        &self,
        ctx: &ActivityContext,
        node_input: &RawValue,
    ) -> Result<RawValue, ActivityError> {
        let NodeInput { call, settings: Settings { connection, branch } } =
            payload::read(&node_input.payloads).map_err(ApplicationFailure::non_retryable)?;
        let runner_access = connection.clone().map(|connection| RunnerAccess {
            client: self.runner.clone(),
            connection,
            branch,
            // Another machine may be ready now.
            outage_timeout: Duration::ZERO,
            push_guard: Some(Arc::new(WhileWanted(ctx.clone()))),
        });
        let handlers = Handlers {
            runner_access,
            catalog: self.catalog.clone(),
            connection,
            lacks_repository: false,
        };
        let stop = CancellationToken::new();
        let inherited = ctx.info().attempt > 1;
        let work = handlers.call(&call, inherited, &stop, &());
        let outcome = self.with_heartbeats(ctx, &stop, work).await;
        self.load.report(outcome.is_ok());
        let outcome = outcome.map_err(|lost| {
            tracing::warn!(run = ?ctx.info().workflow_id, "{lost}");
            ApplicationFailure::new(format!("on {}, {lost}", self.machine))
        })?;
        Ok(self.result_payload(outcome).map_err(ApplicationFailure::non_retryable)?)
    }

    fn result_payload(&self, outcome: Outcome) -> Result<RawValue, payload::PayloadError> {
        let (outcome, job_id) = match outcome {
            Outcome::Output(output) => match job_of(&output).map(String::from) {
                Some(job) => (Outcome::Output(self.with_machine_name(&output)), Some(job)),
                None => (Outcome::Output(output), None),
            },
            Outcome::Thrown(thrown) => (Outcome::Thrown(thrown.clone()), thrown.job_id),
        };
        let write = |outcome: Outcome| {
            let has_patch = matches!(&outcome, Outcome::Output(output) if output.get("patchArtifactId").is_some());
            let runner_queue = self.runner_queue.clone().filter(|_| has_patch);
            payload::write(&NodeResult {
                outcome,
                machine: Some(self.machine.clone()),
                runner_queue,
            })
        };
        write(outcome).or_else(|error| {
            let where_to_find =
                job_id.as_ref().map(|job| format!("; job {job} on {} has it", self.machine));
            let message =
                format!("its output cannot be kept: {error}{}", where_to_find.unwrap_or_default());
            write(Outcome::Thrown(Thrown { job_id, ..Thrown::permanent(message) }))
        })
    }

    fn with_machine_name(&self, output: &Data) -> Data {
        let fields = output.fields().into_iter().flatten();
        let fields = fields.map(|(key, value)| (key.clone(), value.clone()));
        Data::object(fields.chain([(MACHINE.into(), self.machine.as_str().into())]))
    }
}

/// The job of an output that is a runner's answer.
fn job_of(output: &Data) -> Option<&str> {
    output.get("usage").and(output.get("egress")).and(output.get("jobId"))?.as_str()
}
