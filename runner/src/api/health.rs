//! The route that says whether a step could run now. Any caller may ask, as often as it likes, so
//! only one check runs at a time.

use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use axum::{Extension, Json};
use sandstep_protocol::{ApiError, ErrorBody, ErrorCode, Health, JobState};
use sandstep_sandbox::BackendKind;
use tokio::sync::Mutex;

use super::extract::RunnerArg;
use super::response::{ApiResult, ErrorResponse};
use crate::disk_limit;
use crate::edge::from_store_error;
use crate::jobs::QueueError;
use crate::runner::Runner;
use crate::store::{StateCheck, StoreError};

/// Checks everything that steps depend on. Callers who ask during a check share its result.
pub struct HealthProbe {
    state_check: StateCheck,
    /// Locked for the whole of a check.
    last_check: Mutex<Option<FinishedCheck>>,
}

struct FinishedCheck {
    finished_at: Instant,
    /// The backend's version if all was well.
    result: Result<String, ApiError>,
}

impl HealthProbe {
    pub fn new(state_check: StateCheck) -> Self {
        Self { state_check, last_check: Mutex::default() }
    }

    /// Gives the result of a check that finishes after this call.
    pub async fn fresh_result(&self, runner: &Runner) -> Result<String, ApiError> {
        let asked_at = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if let Some(check) = &*last_check
            && check.finished_at > asked_at
        {
            return check.result.clone();
        }
        let result = self.check(runner).await;
        *last_check = Some(FinishedCheck { finished_at: Instant::now(), result: result.clone() });
        result
    }

    async fn check(&self, runner: &Runner) -> Result<String, ApiError> {
        self.check_storage(runner).await.map_err(|error| from_store_error(&error))?;
        let version = runner.sandboxes.backend_version().await;
        version.map_err(|cause| ApiError::new(ErrorCode::DockerUnavailable, cause))
    }

    async fn check_storage(&self, runner: &Runner) -> Result<(), StoreError> {
        self.state_check.run().await?;
        runner.audit.check().await?;
        runner.records.check().await
    }
}

/// Ask whether the runner can take steps
#[utoipa::path(get, path = "/v1/health", responses(
    (status = 200, description = "It can.", body = Health),
    (status = 503, description = "The backend does not answer, the state directory is full or damaged, or the runner is stopping.", body = ErrorBody),
))]
pub async fn health(
    runner: RunnerArg,
    probe: Extension<Arc<HealthProbe>>,
) -> ApiResult<Json<Health>> {
    if runner.jobs.queue.is_closed() {
        return Err(ApiError::from(QueueError::ShuttingDown).into());
    }
    let unavailable = |error| ErrorResponse::with_status(error, StatusCode::SERVICE_UNAVAILABLE);
    let backend_version = probe.fresh_result(&runner).await.map_err(unavailable)?;
    let backend = runner.sandboxes.backend_kind();
    // Clients of release 0.1.0 require the field, so it is empty and not left out.
    let docker_version = match backend {
        BackendKind::Docker => backend_version,
        BackendKind::Native => String::new(),
    };
    Ok(Json(Health {
        status: "ok".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        runner_id: runner.id.clone(),
        backend: backend.to_string(),
        backend_reason: Some(runner.backend_reason.clone()),
        disk_limit: disk_limit::name(&runner.sandboxes).into(),
        disk_limit_reason: Some(runner.disk_limit_reason.clone()),
        docker_version,
        running: runner.jobs.count(JobState::Running),
        sessions: runner.jobs.count_sessions(),
        slots: runner.jobs.queue.slots(),
        waiting: runner.jobs.count(JobState::Queued),
        warm_sandboxes: runner.pool.waiting(),
        policy_stale: runner.policy_in_force.is_stale(),
    }))
}
