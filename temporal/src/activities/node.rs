//! One attempt at a spec's node, by the handlers that the local host uses.
//!
//! What the step itself does wrong is an outcome, for the node's `onFail`. The activity fails only
//! when its runner is away, and Temporal then tries again under the same key, on any machine.

use std::time::Duration;

use sandstep_interpreter::{Call, Handlers, Workplace};
use sandstep_workflow::{Data, Outcome, Thrown};
use serde::{Deserialize, Serialize};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio_util::sync::CancellationToken;

use super::attendance::attend;
use super::{Activities, MACHINE};
use crate::payload;
use crate::workflow::Settings;

/// The activity's argument.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub call: Call,
    pub settings: Settings,
}

/// Its result.
#[derive(Serialize, Deserialize)]
pub struct Done {
    pub outcome: Outcome,
    pub machine: Option<String>,
}

impl Done {
    pub fn thrown(message: impl ToString) -> Self {
        Self { outcome: Outcome::Thrown(Thrown::permanent(message)), machine: None }
    }
}

impl Activities {
    pub(super) async fn run_node(
        &self,
        ctx: &ActivityContext,
        assignment: &RawValue,
    ) -> Result<RawValue, ActivityError> {
        let Assignment { call, settings: Settings { connection, branch } } =
            payload::read(&assignment.payloads).map_err(ApplicationFailure::non_retryable)?;
        let workplace = connection.map(|connection| Workplace {
            client: self.runner.clone(),
            connection,
            branch,
            // Another machine may be ready now.
            patience: Duration::ZERO,
        });
        let handlers = Handlers { workplace, catalog: self.catalog.clone(), ..Handlers::default() };
        let (stop, inherited) = (CancellationToken::new(), ctx.info().attempt > 1);
        let work = handlers.call(&call, inherited, &stop, &());
        let outcome = attend(ctx, &self.machine, &stop, work).await.map_err(|lost| {
            tracing::warn!(run = ?ctx.info().workflow_id, "{lost}");
            ApplicationFailure::new(format!("on {}, {lost}", self.machine))
        })?;
        Ok(self.sendable(outcome).map_err(ApplicationFailure::non_retryable)?)
    }

    fn sendable(&self, outcome: Outcome) -> Result<RawValue, payload::PayloadError> {
        let (outcome, job_id) = match outcome {
            Outcome::Output(output) => match job_of(&output).map(String::from) {
                Some(job) => (Outcome::Output(self.located(&output)), Some(job)),
                None => (Outcome::Output(output), None),
            },
            Outcome::Thrown(thrown) => (Outcome::Thrown(thrown.clone()), thrown.job_id),
        };
        let write =
            |outcome| payload::write(&Done { outcome, machine: Some(self.machine.clone()) });
        write(outcome).or_else(|error| {
            let holder =
                job_id.as_ref().map(|job| format!("; job {job} on {} has it", self.machine));
            let message =
                format!("its output cannot be kept: {error}{}", holder.unwrap_or_default());
            write(Outcome::Thrown(Thrown { job_id, ..Thrown::permanent(message) }))
        })
    }

    fn located(&self, output: &Data) -> Data {
        let fields = output.fields().into_iter().flatten();
        let fields = fields.map(|(key, value)| (key.clone(), value.clone()));
        Data::object(fields.chain([(MACHINE.into(), self.machine.as_str().into())]))
    }
}

/// The job of an output that is a runner's answer.
fn job_of(output: &Data) -> Option<&str> {
    output.get("usage").and(output.get("egress")).and(output.get("jobId"))?.as_str()
}
