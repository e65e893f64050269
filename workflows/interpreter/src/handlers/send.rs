//! Sends one request to a runner under an idempotency key, and cancels its job if the step is stopped.
//! With a [`PushGuard`], the job asks before it pushes, and this passes the question on.

use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sandstep_protocol::{
    Call, Client, ClientError, ContainerRequest, Event, Json, PushRequest, ShellRequest,
};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(3);
const CONFIRM_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Knows whether a step is still wanted, for a host whose run can end without this process's knowledge.
pub trait PushGuard: Debug + Send + Sync {
    /// Is asked just before each attempt at a push. While it cannot tell, it must not return.
    fn may_push(&self) -> BoxFuture<'_, bool>;
}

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
        guard: Option<&dyn PushGuard>,
        show: impl Fn(&str) + Sync,
    ) -> Result<Json, ClientError> {
        let job = watch::Sender::new(None);
        let attempt_to_confirm = watch::Sender::new(0);
        let confirm_push = guard.map(|_| true);
        let mut on_event = |event| match event {
            Event::Job { job_id } => _ = job.send_replace(Some(job_id)),
            Event::ConfirmPush { attempt } => _ = attempt_to_confirm.send_replace(attempt),
            Event::Stdout { data } | Event::Stderr { data } => show(&data),
            _ => {}
        };
        let call = Call { idempotency_key: Some(key), on_event: Some(&mut on_event) };
        let answer = async {
            Ok(match self {
                Self::Shell(request) => {
                    let request = ShellRequest { confirm_push, ..request.clone() };
                    Json::of(&client.shell(&request, call).await?)?
                }
                Self::Container(request) => Json::of(&client.container_step(request, call).await?)?,
                Self::Push(job_id, request) => {
                    let request = PushRequest { confirm_push, ..request.clone() };
                    Json::of(&client.push(job_id, &request, call).await?)?
                }
            })
        };
        let confirming = confirm_while_wanted(
            client,
            stop,
            guard,
            job.subscribe(),
            attempt_to_confirm.subscribe(),
        );
        tokio::select! {
            never = confirming => match never {},
            answer = answer => answer,
            never = cancel_when_stopped(client, stop, job.subscribe()) => match never {},
        }
    }
}

/// Answers each `confirmPush` event of the job. If the step is no longer wanted, it stops the step.
async fn confirm_while_wanted(
    client: &Client,
    stop: &CancellationToken,
    guard: Option<&dyn PushGuard>,
    job: watch::Receiver<Option<String>>,
    mut attempts: watch::Receiver<u64>,
) -> Infallible {
    while let Some(guard) = guard
        && attempts.changed().await.is_ok()
    {
        let attempt = *attempts.borrow_and_update();
        if stop.is_cancelled() || !guard.may_push().await {
            stop.cancel();
            break;
        }
        let job_id = job.borrow().clone().unwrap_or_default();
        if client.confirm_push(&job_id, attempt).await.is_err() {
            // The guard is asked again too, since its answer goes stale.
            sleep(CONFIRM_RETRY_INTERVAL).await;
            attempts.mark_changed();
        }
    }
    std::future::pending().await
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
