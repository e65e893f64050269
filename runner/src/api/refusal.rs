//! Recording a request that never became a job.

use sandstep_audit::{Event, Kind};
use sandstep_protocol::{ApiError, ErrorCode, Job};
use serde::Deserialize;

use crate::peer::Peer;
use crate::runner::Runner;

/// What can be made out of a body that may be invalid. The command is left alone: without the
/// step's secrets it could not be masked.
#[derive(Default, Deserialize)]
pub struct Named {
    connection: Option<String>,
    image: Option<String>,
}

impl Named {
    pub fn in_body(body: &[u8]) -> Self {
        let Self { connection, image } = super::body::parse(body).unwrap_or_default();
        Self {
            connection: connection.map(|name| format!("{name:.64}")),
            image: image.map(|name| format!("{name:.512}")),
        }
    }

    pub fn in_record(record: &Job) -> Self {
        Self { connection: Some(record.connection.clone()), image: Some(record.image.clone()) }
    }
}

pub async fn record(runner: &Runner, peer: &Peer, named: Named, error: &ApiError) {
    let Named { connection, image } = named;
    let policy = runner.policy();
    let team = connection.as_ref().and_then(|name| policy.connection(name).ok());
    let event = Event {
        event: Kind::Refused,
        policy: Some(policy.hash().to_owned()),
        caller: Some(peer.caller),
        team: team.map(|(_, team)| team.name().to_owned()),
        connection,
        image,
        code: Some(error.code),
        // A complaint about a field may quote its value, which may be a password.
        reason: (error.code != ErrorCode::InvalidRequest).then(|| error.message.clone()),
        ..Event::default()
    };
    runner.metrics.count_error(error.code);
    tracing::info!(uid = peer.caller.uid, code = crate::metrics::name(error.code), "refused");
    if let Err(error) = runner.audit.record_refusal(event).await {
        tracing::error!(%error, "a refusal is not recorded");
    }
}
