//! The API's OpenAPI description, generated from the handlers and the protocol's types. A test
//! keeps `docs/openapi.json` equal to it, so a change to the API shows in a diff.

use std::sync::LazyLock;

use axum::response::Response;
use bytes::Bytes;
use sandstep_protocol::{JobState, LastLine, Stream};
use utoipa::OpenApi;

use super::response::{JSON, payload_response};
use super::sessions::{changes, commands, files, lifetime};
use super::{artifacts, caches, confirm, forward, health, jobs, status, steps};
use crate::store::Payload;

#[derive(OpenApi)]
#[openapi(
    info(title = "Sandstep runner", description = "HTTP/1.1 and JSON on a Unix socket."),
    paths(
        steps::shell,
        steps::container_step,
        lifetime::open_session,
        lifetime::list_sessions,
        lifetime::get_session,
        lifetime::close_session,
        commands::exec,
        commands::list_commands,
        commands::get_command,
        commands::kill_command,
        commands::send_input,
        commands::resize,
        files::read_file,
        files::write_file,
        files::list_directory,
        changes::diff,
        changes::commit,
        forward::forward,
        jobs::list_jobs,
        jobs::get_job,
        jobs::follow_job,
        jobs::cancel_job,
        jobs::cancel_team,
        steps::push,
        confirm::confirm_push,
        artifacts::get_artifact,
        caches::list_caches,
        caches::clear_caches,
        status::policy,
        health::health,
        status::metrics,
        description,
    ),
    components(schemas(JobState, LastLine, Stream))
)]
struct Api;

/// Read this description
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, description = "OpenAPI 3.1.")))]
pub async fn description() -> Response {
    static TEXT: LazyLock<Bytes> =
        LazyLock::new(|| serde_json::to_vec(&Api::openapi()).unwrap_or_default().into());
    payload_response(JSON, vec![Payload::Memory(TEXT.clone())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_description_is_current() {
        let text = Api::openapi().to_pretty_json().unwrap() + "\n";
        expect_test::expect_file!["../../../docs/openapi.json"].assert_eq(&text);
    }
}
