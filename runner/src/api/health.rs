//! The route that says whether a step could run now.

use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use axum::{Extension, Json};
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode, Health, JobState};
use tokio::sync::Mutex;

use super::State;
use super::reply::{Failure, Reply};
use crate::jobs::QueueError;
use crate::runner::Runner;
use crate::store::StateCheck;

/// Looks at all that steps depend on. Callers who ask while it looks share what it finds.
pub struct Probe {
    state: StateCheck,
    last: Mutex<Option<Finding>>,
}

struct Finding {
    made: Instant,
    docker_version: Result<String, ApiError>,
}

impl Probe {
    pub fn new(state: StateCheck) -> Self {
        Self { state, last: Mutex::default() }
    }

    /// Gives Docker's version if all is well.
    async fn run(&self, runner: &Runner) -> Result<String, ApiError> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some(finding) = last.as_ref().filter(|finding| finding.made > asked) {
            return finding.docker_version.clone();
        }
        let docker_version = self.look(runner).await;
        last.insert(Finding { made: Instant::now(), docker_version }).docker_version.clone()
    }

    async fn look(&self, runner: &Runner) -> Result<String, ApiError> {
        self.state.run().await?;
        runner.audit.check().await?;
        runner.records.check().await?;
        let version = runner.engine.version().await;
        version.map_err(|down| ApiError::new(ErrorCode::DockerUnavailable, down))
    }
}

/// Ask whether the runner can take steps
#[utoipa::path(get, path = "/v1/health", responses(
    (status = 200, description = "It can.", body = Health),
    (status = 503, description = "Docker does not answer, the state directory is full or damaged, or the runner is stopping.", body = ErrorBody),
))]
pub async fn health(runner: State, probe: Extension<Arc<Probe>>) -> Reply<Json<Health>> {
    if runner.jobs.queue.is_closed() {
        return Err(ApiError::from(QueueError::ShuttingDown).into());
    }
    let unavailable = |error| Failure::with_status(error, StatusCode::SERVICE_UNAVAILABLE);
    let docker_version = probe.run(&runner).await.map_err(unavailable)?;
    Ok(Json(Health {
        status: "ok".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        runner_id: runner.id.clone(),
        docker_version,
        running: runner.jobs.count(JobState::Running),
        slots: runner.jobs.queue.slots(),
        waiting: runner.jobs.count(JobState::Queued),
        warm_sandboxes: runner.pool.waiting(),
        policy_stale: runner.metrics.policy_stale.get() == 1,
    }))
}
