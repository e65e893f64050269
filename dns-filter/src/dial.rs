//! Connects to a host for a caller of the runner, with no sandbox. The host, the port and the
//! address pass the same checks as those of a step's connection.

use std::sync::Arc;

use sandstep_policy::{EgressRules, HostName};

use crate::interceptor::{Destination, ServerSocket};
use crate::refusal::{Reason, Refusal};
use crate::relay;
use crate::revocation::Revocations;
use crate::state::FilterState;
use crate::upstream::Upstream;

/// Why [`dial`] gave no connection.
#[derive(Debug)]
pub struct DialError {
    /// The reason that a step's record would have.
    pub code: &'static str,
    /// Whether the team's rules forbid the connection. Otherwise it failed, and may succeed later.
    pub is_forbidden: bool,
}

/// Connects to `host` as the relay would for a step with these rules.
pub async fn dial(
    rules: Arc<EgressRules>,
    revocations: Revocations,
    upstream: &Upstream,
    host: &HostName,
    port: u16,
) -> Result<(ServerSocket, Destination), DialError> {
    let state =
        FilterState { revocations: Some(revocations), ..FilterState::new(rules, upstream, None) };
    relay::connect_by_name(host, port, &state).await.map_err(|Refusal { reason, .. }| DialError {
        code: reason.code(),
        is_forbidden: matches!(reason, Reason::Policy(_) | Reason::Revoked),
    })
}
