//! The table of routes. No layer authorises a request: each handler that shows or does anything of
//! a team's checks the caller against the policy itself.

use std::sync::Arc;

use axum::http::{Method, Uri};
use axum::routing::{MethodFilter, get, on, post};
use axum::{Extension, Router};
use sandstep_policy::quote;
use sandstep_protocol::{ApiError, ErrorCode};

use super::health::HealthProbe;
use super::response::ErrorResponse;
use super::sessions::{changes, commands, files, lifetime};
use super::{artifacts, caches, confirm, forward, health, jobs, openapi, status, steps};
use crate::runner::Runner;
use crate::store::StateCheck;

const COMMAND: &str = "/v1/sessions/{id}/commands/{commandId}";
const FORWARDED_METHODS: MethodFilter = MethodFilter::GET
    .or(MethodFilter::POST)
    .or(MethodFilter::PUT)
    .or(MethodFilter::PATCH)
    .or(MethodFilter::DELETE);

pub fn router(runner: Arc<Runner>, state_check: StateCheck) -> Router {
    let health_probe = Extension(Arc::new(HealthProbe::new(state_check)));
    Router::new()
        .route("/v1/shell", post(steps::shell))
        .route("/v1/container-step", post(steps::container_step))
        .route("/v1/sessions", get(lifetime::list_sessions).post(lifetime::open_session))
        .route("/v1/sessions/{id}", get(lifetime::get_session).delete(lifetime::close_session))
        .route("/v1/sessions/{id}/exec", post(commands::exec))
        .route("/v1/sessions/{id}/commands", get(commands::list_commands))
        .route(COMMAND, get(commands::get_command).delete(commands::kill_command))
        .route(&format!("{COMMAND}/stdin"), post(commands::send_input))
        .route(&format!("{COMMAND}/resize"), post(commands::resize))
        .route("/v1/sessions/{id}/files", get(files::read_file).put(files::write_file))
        .route("/v1/sessions/{id}/directory", get(files::list_directory))
        .route("/v1/sessions/{id}/diff", get(changes::diff))
        .route("/v1/sessions/{id}/commit", post(changes::commit))
        .route("/v1/forward", on(FORWARDED_METHODS, forward::forward))
        .route("/v1/jobs", get(jobs::list_jobs).delete(jobs::cancel_team))
        .route("/v1/jobs/{id}", get(jobs::get_job).delete(jobs::cancel_job))
        .route("/v1/jobs/{id}/events", get(jobs::follow_job))
        .route("/v1/jobs/{id}/push", post(steps::push))
        .route("/v1/jobs/{id}/confirm", post(confirm::confirm_push))
        .route("/v1/artifacts/{id}", get(artifacts::get_artifact))
        .route("/v1/caches", get(caches::list_caches).delete(caches::clear_caches))
        .route("/v1/policy", get(status::policy))
        .route("/v1/health", get(health::health).layer(health_probe))
        .route("/v1/openapi.json", get(openapi::description))
        .route("/metrics", get(status::metrics))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .with_state(runner)
}

async fn no_route(uri: Uri) -> ErrorResponse {
    let message = format!("there is no route {}; /v1/openapi.json lists them", quote(uri.path()));
    ApiError::new(ErrorCode::NotFound, message).into()
}

async fn wrong_method(method: Method, uri: Uri) -> ErrorResponse {
    let message = format!("{} does not take {}", quote(uri.path()), quote(method).up_to(20));
    ApiError::new(ErrorCode::MethodNotAllowed, message).into()
}
