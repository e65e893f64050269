//! The routes on which the runner describes itself.

use axum::response::Response;
use sandstep_policy::{Policy, Team};
use sandstep_protocol::{ConnectionView, JobState, PolicyView, TeamView};

use super::{State, Who, reply};
use crate::peer::Peer;

/// Read the policy in force
#[utoipa::path(get, path = "/v1/policy", responses(
    (status = 200, description = "The caller's teams and connections, without URLs or credentials.", body = PolicyView),
))]
pub async fn policy(runner: State, peer: Who) -> Response {
    reply::of_value(&runner, || policy_view(&runner.policy(), &peer)).await
}

fn policy_view(policy: &Policy, peer: &Peer) -> PolicyView {
    let scope = peer.scope(policy);
    let teams = policy.teams().filter(|team| scope.includes(team.name()));
    let connections = policy.connections().filter(|connection| scope.includes(&connection.team));
    let connections = connections.map(|connection| {
        let base_branch = connection.base_branch.as_ref().map(ToString::to_string);
        (connection.name.clone(), ConnectionView { team: connection.team.clone(), base_branch })
    });
    PolicyView {
        hash: policy.hash().to_owned(),
        teams: teams.map(|team| (team.name().to_owned(), view(team))).collect(),
        connections: connections.collect(),
    }
}

fn view(team: &Team) -> TeamView {
    let rights = team.rights();
    TeamView {
        images: rights.images,
        pins: rights.pins,
        require_digest: rights.require_digest,
        protected_paths: rights.protected_paths,
        push_branches: rights.push_branches,
        max_memory: Some(rights.max_memory),
        egress_mode: rights.egress.as_ref().map(|egress| egress.mode.to_string()),
        private_ranges: rights.egress.iter().flat_map(|e| e.private_ranges.clone()).collect(),
        egress: rights.egress.map(|egress| egress.entries),
        secrets: rights.secrets.into_keys().collect(),
        caches: rights.caches,
    }
}

/// Read the Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Totals for the whole runner.", content_type = "application/openmetrics-text"),
))]
pub async fn metrics(runner: State) -> Response {
    let metrics = &runner.metrics;
    metrics.running.set(runner.jobs.count(JobState::Running) as i64);
    metrics.waiting.set(runner.jobs.count(JobState::Queued) as i64);
    metrics.warm.set(runner.pool.waiting() as i64);
    metrics.audit_entries.set(runner.audit.head().await.seq as i64);
    let text = runner.artifacts.spool().hold_with(|| metrics.render().into_bytes()).await;
    reply::of_texts("application/openmetrics-text; version=1.0.0; charset=utf-8", vec![text])
}
