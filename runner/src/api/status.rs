//! The routes on which the runner describes itself.

use axum::Json;
use sandstep_policy::{Rights, Team};
use sandstep_protocol::{
    ApiError, ConnectionView, ErrorBody, ErrorCode, Health, JobState, PolicyView, TeamView,
};

use super::State;
use super::reply::Reply;
use crate::jobs::shutting_down;

/// Ask whether the runner can take steps
#[utoipa::path(get, path = "/v1/health", responses(
    (status = 200, description = "It can.", body = Health),
    (status = 503, description = "Docker does not answer, or the runner is stopping.", body = ErrorBody),
))]
pub async fn health(runner: State) -> Reply<Json<Health>> {
    if runner.jobs.queue.is_closed() {
        return Err(shutting_down().into());
    }
    let docker = runner.engine.version().await;
    Ok(Json(Health {
        status: "ok".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        runner_id: runner.id.clone(),
        docker_version: docker.map_err(|down| ApiError::new(ErrorCode::DockerUnavailable, down))?,
        running: runner.count(JobState::Running),
        waiting: runner.count(JobState::Queued),
        warm_sandboxes: 0,
    }))
}

/// Read the policy in force
#[utoipa::path(get, path = "/v1/policy", responses(
    (status = 200, description = "Teams and connections, without URLs or credentials.", body = PolicyView),
))]
pub async fn policy(runner: State) -> Json<PolicyView> {
    let policy = runner.policy();
    let connections = policy.connections().map(|connection| {
        let base_branch = connection.base_branch.as_ref().map(ToString::to_string);
        (connection.name.clone(), ConnectionView { team: connection.team.clone(), base_branch })
    });
    Json(PolicyView {
        hash: policy.hash().to_owned(),
        teams: policy.teams().map(|team| (team.name().to_owned(), view(team))).collect(),
        connections: connections.collect(),
    })
}

fn view(team: &Team) -> TeamView {
    let Rights { images, pins, require_digest, max_memory, protected_paths, push_branches, .. } =
        team.rights();
    let max_memory = Some(max_memory);
    TeamView { images, pins, require_digest, protected_paths, push_branches, max_memory }
}
