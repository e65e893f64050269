//! Sends one request to a runner under an idempotency key, and cancels its job if the step is stopped.

use std::convert::Infallible;
use std::time::Duration;

use sandstep_protocol::{
    Call, Client, ClientError, ContainerRequest, Event, Json, PushRequest, ShellRequest,
};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// A step for a runner.
#[derive(Debug)]
pub enum Request {
    /// A command on a checkout.
    Shell(ShellRequest),
    /// An image that takes and gives JSON.
    Container(ContainerRequest),
    /// A push of the patch that the job with this id stored.
    Push(String, PushRequest),
}

impl Request {
    /// Sends it once, and passes what the step prints to `show`.
    ///
    /// Hanging up would not stop a job that has a key, so a stop is a cancel and then the answer.
    pub async fn send(
        &self,
        client: &Client,
        key: &str,
        stop: &CancellationToken,
        show: impl Fn(&str) + Sync,
    ) -> Result<Json, ClientError> {
        let job = watch::Sender::new(None);
        let mut on_event = |event| match event {
            Event::Job { job_id } => _ = job.send_replace(Some(job_id)),
            Event::Stdout { data } | Event::Stderr { data } => show(&data),
            _ => {}
        };
        let call = Call { idempotency_key: Some(key), on_event: Some(&mut on_event) };
        let answer = async {
            Ok(match self {
                Self::Shell(request) => Json::of(&client.shell(request, call).await?)?,
                Self::Container(request) => Json::of(&client.container_step(request, call).await?)?,
                Self::Push(job_id, request) => {
                    Json::of(&client.push(job_id, request, call).await?)?
                }
            })
        };
        tokio::select! {
            answer = answer => answer,
            never = cancel_when_stopped(client, stop, job.subscribe()) => match never {},
        }
    }
}

async fn cancel_when_stopped(
    client: &Client,
    stop: &CancellationToken,
    mut job: watch::Receiver<Option<String>>,
) -> Infallible {
    stop.cancelled().await;
    let id = job.wait_for(Option::is_some).await.ok().and_then(|id| id.clone());
    while client.cancel(id.as_deref().unwrap_or_default()).await.is_err() {
        sleep(CANCEL_RETRY_INTERVAL).await;
    }
    std::future::pending().await
}
