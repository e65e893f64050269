//! Retrying a failed run. Temporal cannot reopen a workflow, so the run goes on in a new one.
//!
//! 1. A client asks the failed workflow for a [`RetryOffer`], which holds the run's state.
//! 2. The client starts a workflow of the same id with that argument.
//! 3. Anyone could make up such a state, recorded answers included. So before it does anything, the
//!    new workflow has a worker ask the failed one again, and compare the two.

use sandstep_workflow::Rerun;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::WorkflowInput;

/// The answer to the query `retry`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RetryOffer {
    Ready {
        argument: Box<WorkflowInput>,
        reruns: Vec<Rerun>,
    },
    Refused(String),
    /// This workflow is a retry that never got going. The one with this run id still has the run.
    AskEarlier(String),
}

/// What a retry says of its own argument.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryClaim {
    /// Temporal's run id for the failed workflow.
    pub execution: String,
    sha256: String,
}

impl RetryClaim {
    /// `None` unless the argument is that of a retry.
    pub fn of(argument: &WorkflowInput) -> Option<Self> {
        let execution = argument.retry_of.clone()?;
        // An argument that could not be written would match no offer.
        let json = serde_json::to_vec(argument).unwrap_or_default();
        Some(Self { execution, sha256: hex::encode(Sha256::digest(json)) })
    }

    pub fn is_met_by(&self, offer: &RetryOffer) -> bool {
        let RetryOffer::Ready { argument, .. } = offer else { return false };
        Self::of(argument).is_some_and(|offered| offered.sha256 == self.sha256)
    }
}
