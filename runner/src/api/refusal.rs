//! Records a request that never became a job or was never forwarded, in the audit log and the metrics.
//!
//! Such a request may be invalid in any way, and may hold secrets that no mask knows of. So the
//! entry takes only two names from it, both cut short, and never its command.

use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ApiError, ErrorCode, Job};
use serde::Deserialize;

use super::parse::parse_json_object;
use crate::admit::StepRequest;
use crate::metrics::api_name;
use crate::peer::Peer;
use crate::runner::Runner;

const MAX_CONNECTION_CHARS: usize = 64;
const MAX_IMAGE_CHARS: usize = 512;

/// The connection and the image that a request names, as far as they are known.
#[derive(Default, Deserialize)]
pub struct RequestNames {
    connection: Option<String>,
    image: Option<String>,
}

impl RequestNames {
    /// The names in a body that does not parse as a request, if it is at least a JSON object.
    pub fn in_invalid_body(body: &[u8]) -> Self {
        let names: Self = parse_json_object(body).unwrap_or_default();
        Self::shortened(names.connection.as_deref(), names.image.as_deref())
    }

    /// The names in a request that has been parsed, but not admitted.
    pub fn in_request(request: &StepRequest) -> Self {
        match request {
            StepRequest::Shell(shell) => {
                Self::shortened(Some(&shell.connection), Some(&shell.image))
            }
            StepRequest::Container(container) => {
                Self::shortened(Some(&container.connection), Some(&container.image))
            }
        }
    }

    /// The names of an admitted request. Admission has checked them, so they are not cut.
    pub fn in_record(record: &Job) -> Self {
        Self { connection: Some(record.connection.clone()), image: Some(record.image.clone()) }
    }

    /// The names in a request that has only a connection.
    pub fn of_connection(connection: Option<&str>) -> Self {
        Self::shortened(connection, None)
    }

    fn shortened(connection: Option<&str>, image: Option<&str>) -> Self {
        Self {
            connection: connection.map(|name| name.chars().take(MAX_CONNECTION_CHARS).collect()),
            image: image.map(|name| name.chars().take(MAX_IMAGE_CHARS).collect()),
        }
    }
}

/// Records the refusal. If the audit log cannot take it, the request is still refused.
pub async fn record_refusal(runner: &Runner, peer: &Peer, names: RequestNames, error: &ApiError) {
    let policy = runner.policy();
    let known_connection = names.connection.as_ref().and_then(|name| policy.connection(name).ok());
    let team = known_connection.map(|(_connection, team)| team.name().to_owned());
    let reason = match error.code {
        // The message about an invalid field may quote its value, which may be a password.
        ErrorCode::InvalidRequest => None,
        _ => Some(error.message.clone()),
    };
    let event = Event {
        event: Kind::Refused,
        policy: Some(policy.hash().to_owned()),
        caller: Some(peer.caller),
        team: team.clone(),
        connection: names.connection,
        image: names.image,
        code: Some(error.code),
        reason,
        ..Event::default()
    };
    runner.metrics.count_error(team.as_deref(), error.code);
    tracing::info!(uid = peer.caller.uid, code = api_name(error.code), "refused");
    if let Err(error) = runner.audit.record_refusal(event).await {
        tracing::error!(%error, "a refusal is not recorded");
    }
}
