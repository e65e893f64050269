//! Explains an init that died before it was ready, with its exit status and its stderr.
//!
//! Docker keeps no log of a sandbox, and removes the container as soon as it exits. So the runner
//! attaches before the start. It detaches when init is ready, before any of the image's code runs.

use std::future::pending;
use std::time::Duration;

use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::errors::Error::DockerContainerWaitError;
use bollard::query_parameters::{AttachContainerOptions, WaitContainerOptions};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use sandstep_policy::quote;
use sandstep_sandbox::SandboxError;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::error::engine_error;

const MAX_STDERR_BYTES: usize = 2000;
const MAX_QUOTED_CHARS: usize = 500;
/// How long the rest of stderr may take to arrive after the exit.
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);

/// Attaches to a container that has been created and not yet started.
///
/// The future that it returns gives the explanation when init exits. Dropping it detaches.
pub async fn watch(
    docker: &Docker,
    name: &str,
) -> Result<BoxFuture<'static, String>, SandboxError> {
    let stderr_only = AttachContainerOptions { stream: true, stderr: true, ..Default::default() };
    let attached = docker.attach_container(name, Some(stderr_only)).await.map_err(engine_error)?;
    let next_exit = WaitContainerOptions { condition: "next-exit".into() };
    let mut exits = Box::pin(docker.wait_container(name, Some(next_exit)));

    // The wait request is sent only when it is polled, so it needs a task of its own.
    let watching = AbortOnDropHandle::new(tokio::spawn(async move {
        let status = match exits.next().await {
            Some(Ok(exit)) => exit.status_code,
            Some(Err(DockerContainerWaitError { code, .. })) => code,
            // Nothing is known about init. The caller's own time limit applies.
            _ => pending().await,
        };
        explain(status, &read_stderr(attached).await)
    }));
    Ok(watching.map(|outcome| outcome.unwrap_or_else(|panic| panic.to_string())).boxed())
}

async fn read_stderr(mut attached: AttachContainerResults) -> Vec<u8> {
    let mut stderr = Vec::new();
    while stderr.len() < MAX_STDERR_BYTES {
        match timeout(STDERR_TIMEOUT, attached.output.next()).await {
            Ok(Some(Ok(piece))) => stderr.extend(piece.into_bytes()),
            _ => break,
        }
    }
    stderr
}

fn explain(status: i64, stderr: &[u8]) -> String {
    match String::from_utf8_lossy(stderr).trim() {
        "" => format!("it exited with status {status}, and printed nothing"),
        text => format!("it exited with status {status}: {}", quote(text).up_to(MAX_QUOTED_CHARS)),
    }
}
