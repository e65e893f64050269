//! The activities: one for the nodes of a spec, one for a retry, and two for workflows written with any SDK.
//!
//! A step's log stays with its runner, and so do the values of its secrets. What comes back says
//! which machine that is.

#![expect(dead_code, reason = "the macro gives each activity a constant, for callers in Rust")]

mod heartbeat;
mod load;
mod node;
mod notice;
mod retry;
mod step;
mod wanted;

use std::sync::Arc;

pub use load::Load;
pub use node::{NodeInput, NodeResult};
pub use notice::{NoticeActivity, notice_queue};
use sandstep_interpreter::Catalog;
use sandstep_protocol::Client;
use step::Kind;
use temporalio_common::data_converters::RawValue;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

/// The field of an output that names the machine whose runner has the job and its artifacts.
const MACHINE: &str = "machine";

#[derive(Clone)]
pub struct Activities {
    pub runner: Client,
    pub catalog: Arc<Catalog>,
    pub machine: String,
    /// The task queue that only the workers of this runner poll. It is known once the runner answers.
    pub runner_queue: Option<String>,
    pub load: Load,
}

#[activities]
impl Activities {
    #[activity(name = "sandstepNode")]
    pub async fn node(
        self: Arc<Self>,
        ctx: ActivityContext,
        node_input: RawValue,
    ) -> Result<RawValue, ActivityError> {
        self.run_node(&ctx, &node_input).await
    }

    #[activity(name = "sandstepConfirmRetry")]
    pub async fn confirm_retry(
        self: Arc<Self>,
        ctx: ActivityContext,
        claim: RawValue,
    ) -> Result<RawValue, ActivityError> {
        retry::confirm(&ctx, &claim).await
    }

    #[activity(name = "runShellStep")]
    pub async fn shell(
        self: Arc<Self>,
        ctx: ActivityContext,
        step: RawValue,
    ) -> Result<RawValue, ActivityError> {
        self.run_step(&ctx, Kind::Shell, &step).await
    }

    #[activity(name = "runContainerStep")]
    pub async fn container(
        self: Arc<Self>,
        ctx: ActivityContext,
        step: RawValue,
    ) -> Result<RawValue, ActivityError> {
        self.run_step(&ctx, Kind::Container, &step).await
    }
}
