//! Opening or updating the pull request of a branch. The `forge` crate knows the APIs.

use std::sync::Arc;

use sandstep_forge::{ForgeError, TransportError};
use sandstep_policy::{Branch, Connection};
use sandstep_protocol::{PullRequest, PullRequestFields};

use crate::context::Context;
use crate::error::StorageError;
use crate::remote::ApiTransport;
use crate::task::run_on_network_thread;

/// Why a branch does not have the pull request that was asked for.
#[derive(Debug, thiserror::Error)]
pub enum PullRequestError {
    /// The connection has no `forge`.
    #[error("the connection has no forge in the policy")]
    NoForge,
    /// The connection's certificate authorities cannot be used.
    #[error(transparent)]
    Setup(#[from] TransportError),
    /// The forge could not be reached, or refused.
    #[error(transparent)]
    Forge(#[from] ForgeError),
    /// No thread could be started.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl PullRequestError {
    /// Whether the same request may succeed later.
    pub fn retryable(&self) -> bool {
        match self {
            Self::NoForge => false,
            Self::Setup(error) => error.retryable,
            Self::Forge(error) => error.retryable(),
            Self::Storage(_) => true,
        }
    }

    /// Whether the forge refused because the branch has no commit that its base lacks.
    pub fn is_nothing_to_merge(&self) -> bool {
        matches!(self, Self::Forge(ForgeError::NothingToMerge))
    }
}

pub(crate) async fn open_or_update(
    context: Arc<Context>,
    connection: Arc<Connection>,
    branch: Branch,
    fields: PullRequestFields,
) -> Result<PullRequest, PullRequestError> {
    run_on_network_thread(move |cancel| {
        let forge = connection.forge.as_ref().ok_or(PullRequestError::NoForge)?;
        let transport = ApiTransport::new(&context, &connection, forge, cancel)?;
        let default_base = connection.base_branch.as_ref().map(Branch::as_str);
        Ok(context.forges.open_or_update(&transport, forge, &branch, default_base, &fields)?)
    })
    .await
}
