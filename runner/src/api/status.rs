//! The routes on which the runner describes itself: its policy and its metrics.
//!
//! The view of the policy is built field by field, so that no URL, credential or path of a secret
//! can reach a caller by accident.

use std::collections::BTreeMap;

use axum::response::Response;
use sandstep_policy::{Policy, Team};
use sandstep_protocol::{ConnectionView, JobState, PolicyView, TeamView};
use sandstep_traces::Exporter;

use super::extract::{PeerArg, RunnerArg};
use super::response::{json_response, payload_response};
use crate::metrics::{ProcessUsage, Snapshot};
use crate::peer::{Peer, Scope};
use crate::runner::Runner;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Read the policy in force
#[utoipa::path(get, path = "/v1/policy", responses(
    (status = 200, description = "The caller's teams and connections, without URLs or credentials.", body = PolicyView),
))]
pub async fn policy(runner: RunnerArg, peer: PeerArg) -> Response {
    json_response(&runner, || policy_view(&runner.policy(), &peer)).await
}

/// The teams that `peer` may act for, and their connections.
fn policy_view(policy: &Policy, peer: &Peer) -> PolicyView {
    let scope = peer.scope(policy);
    let mut teams = BTreeMap::new();
    for team in policy.teams().filter(|team| scope.includes(team.name())) {
        teams.insert(team.name().to_owned(), team_view(team));
    }
    let mut connections = BTreeMap::new();
    for connection in policy.connections().filter(|connection| scope.includes(&connection.team)) {
        let base_branch = connection.base_branch.as_ref().map(ToString::to_string);
        let view = ConnectionView {
            team: connection.team.clone(),
            base_branch,
            protected_paths: connection.push_rules.protected_paths(),
            push_branches: connection.push_rules.push_branches(),
            signs_commits: connection.signing_key_file.is_some(),
            opens_pull_requests: connection.forge.is_some(),
        };
        connections.insert(connection.name.clone(), view);
    }
    PolicyView { hash: policy.hash().to_owned(), teams, connections }
}

fn team_view(team: &Team) -> TeamView {
    let rights = team.rights();
    let sessions = team.sessions();
    let mut view = TeamView {
        images: rights.images,
        pins: rights.pins,
        require_digest: rights.require_digest,
        protected_paths: rights.protected_paths,
        push_branches: rights.push_branches,
        max_memory: Some(rights.max_memory),
        max_millicpus: team.share().max_millicpus(),
        max_timeout_ms: team.share().max_timeout().as_millis() as u64,
        secrets: rights.secrets.into_keys().collect(),
        credentials: rights.http.credentials.into_keys().collect(),
        requests: rights.http.requests,
        caches: rights.caches,
        max_sessions: sessions.max_open,
        session_idle_timeout_ms: sessions.idle_timeout.as_millis() as u64,
        session_lifetime_ms: sessions.lifetime.as_millis() as u64,
        debug_shell: sessions.debug_shell,
        egress: None,
        egress_mode: None,
        private_ranges: Vec::new(),
    };
    if let Some(egress) = rights.egress {
        view.egress = Some(egress.entries);
        view.egress_mode = Some(egress.mode.to_string());
        view.private_ranges = egress.private_ranges;
    }
    view
}

/// Read the Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Totals for the whole runner, and the figures of the caller's teams.", content_type = "application/openmetrics-text"),
))]
pub async fn metrics(runner: RunnerArg, peer: PeerArg) -> Response {
    metrics_response(&runner, &peer.scope(&runner.policy())).await
}

/// The runner's totals, and the figures of the teams in `scope`.
pub async fn metrics_response(runner: &Runner, scope: &Scope) -> Response {
    let forwarders = runner.audit.forwarders().iter();
    let audit_backlogs = forwarders.map(|each| (each.receiver(), each.backlog())).collect();
    let snapshot = Snapshot {
        audit_backlogs,
        dropped_traces: runner.traces.as_ref().map_or(0, Exporter::dropped),
        process: ProcessUsage::measure().await,
        audit_entries: runner.audit.head().await.seq,
        running_jobs: runner.jobs.count(JobState::Running),
        waiting_jobs: runner.jobs.count(JobState::Queued),
        sessions: runner.jobs.count_sessions(),
        warm_sandboxes: runner.pool.waiting(),
        policy_is_stale: runner.policy_in_force.is_stale(),
    };
    let render = || {
        let mut teams = runner.metrics.teams.snapshot(&runner.policy(), scope);
        for job in runner.jobs.all() {
            job.with_record(|record| teams.count_unfinished(record, scope));
        }
        runner.metrics.render(snapshot, teams).into_bytes()
    };
    let text = runner.artifacts.spool().hold_with(render).await;
    payload_response(OPENMETRICS, vec![text])
}
