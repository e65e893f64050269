//! One attempt at a step, which outlasts a full queue and a short outage of the runner.
//!
//! There are two kinds of retry. When the runner calls an error `retryable`, this module sends the
//! same idempotency key again, and the node's attempt goes on. A node's `onFail` makes a new attempt
//! under a new key, and so runs the step again. Its commit still has the first attempt's key.

use std::io::ErrorKind;
use std::time::Duration;

use sandstep_protocol::{ApiError, ClientError, ErrorCode, JobQuery, JobState, Json};
use sandstep_workflow::{Data, Outcome, Strict, Task, Thrown};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::request::KEY_LABEL;
use super::send::Request;
use super::{Observer, RunnerAccess};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// How often a step is sent when it is a registry or a git server that fails.
const MAX_UPSTREAM_TRIES: u32 = 3;
/// The most jobs that the runner lists at once.
const MAX_LISTED_JOBS: usize = 1000;
pub const MALFORMED: &str = "MALFORMED_RESPONSE";
pub const TIMED_OUT: &str = "DISPATCH_TIMEOUT";
pub const CANCELLED: &str = "it was cancelled";

pub struct Attempt<'a> {
    pub runner_access: &'a RunnerAccess,
    pub request: Request,
    /// The task's key, or one under it.
    pub key: String,
    pub task: &'a Task,
    /// A result with a key twice is refused.
    pub strict: bool,
    pub stop: &'a CancellationToken,
    pub observer: &'a dyn Observer,
}

/// Why a call gave no output.
#[derive(Debug, PartialEq, Eq)]
enum CallFailure {
    /// The runner's queue is full. It will have room again.
    Busy,
    /// The runner, or its Docker, cannot be reached.
    Outage,
    /// A registry or a git server failed, and may recover.
    Upstream,
    /// The step failed, and another attempt may succeed.
    Failed,
    /// The step will never be run as it is.
    Refused,
}

impl CallFailure {
    fn of(error: &ClientError) -> Self {
        use ErrorCode::*;
        let ApiError { code, retryable, usage, .. } = match error {
            ClientError::Api(error) => error,
            ClientError::Request(_) => return Self::Refused,
            _ => return Self::Outage,
        };
        match code {
            QueueFull => Self::Busy,
            // The command had begun, so it may be what filled the disk.
            StorageFailed if usage.is_some() => Self::Failed,
            ShuttingDown | Interrupted | DockerUnavailable | StorageFailed | RequestTimeout => {
                Self::Outage
            }
            _ if *retryable => Self::Upstream,
            _ if matches!(code.status(), 400..=413) => Self::Refused,
            _ => Self::Failed,
        }
    }
}

fn cancelled() -> Outcome {
    Outcome::Thrown(Thrown::permanent(CANCELLED))
}

fn outcome(output: &Json, strict: bool) -> Outcome {
    if let Err(limit) = Data::admit(output.as_str().as_bytes()) {
        let thrown = Thrown::permanent(format!("a workflow cannot hold its result: {limit}"));
        return Outcome::Thrown(Thrown { code: Some("RESULT_TOO_LARGE".into()), ..thrown });
    }
    let data = if strict { output.read().map(|Strict(data)| data) } else { output.read() };
    match data {
        Ok(data) => Outcome::Output(data),
        Err(error) => {
            let thrown = Thrown::permanent(format!("a workflow cannot hold its result: {error}"));
            Outcome::Thrown(Thrown { code: Some(MALFORMED.into()), ..thrown })
        }
    }
}

fn thrown_outcome(error: &ClientError, failure: CallFailure) -> Outcome {
    let mut thrown = Thrown {
        message: error.to_string(),
        permanent: failure == CallFailure::Refused,
        job_id: None,
        code: None,
    };
    if let ClientError::Api(error) = error {
        thrown.job_id = error.job_id.clone();
        thrown.code = cause_code(error.code);
    }
    Outcome::Thrown(thrown)
}

/// A flow's name for a runner's error.
pub fn cause_code(code: ErrorCode) -> Option<String> {
    match code {
        ErrorCode::StepFailed => Some("CONTAINER_FAILED".into()),
        ErrorCode::StepTimedOut => Some(TIMED_OUT.into()),
        ErrorCode::InvalidResult => Some(MALFORMED.into()),
        ErrorCode::ServerFailed => Some("CONNECTION_FAILED".into()),
        other => Json::of(&other).and_then(|code| code.read()).ok(),
    }
}

fn is_retryable(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Output(output) if output.get("retryable") == Some(&Data::Bool(true)))
}

impl Attempt<'_> {
    /// Sends the request until it has an outcome. It fails only if the runner stays unreachable.
    /// `may_have_job` says that the runner may have the job already.
    pub async fn run_to_completion(&self, mut may_have_job: bool) -> Result<Outcome, ClientError> {
        let mut pause = FIRST_PAUSE;
        let mut outage = Duration::ZERO;
        let mut tries = 1;
        // The gate failure of a shell step whose pull or push may go better the next time.
        let mut last_gate_failure = None;
        loop {
            let error = match self.send_or_abandon(may_have_job).await {
                Ok(outcome) => {
                    if tries >= MAX_UPSTREAM_TRIES
                        || !is_retryable(&outcome)
                        || self.stop.is_cancelled()
                    {
                        return Ok(outcome);
                    }
                    tries += 1;
                    may_have_job = true;
                    last_gate_failure = Some(outcome);
                    _ = timeout(pause, self.stop.cancelled()).await;
                    continue;
                }
                Err(error) => error,
            };
            match CallFailure::of(&error) {
                CallFailure::Busy => {}
                CallFailure::Outage if outage >= self.runner_access.outage_timeout => {
                    return Err(error);
                }
                CallFailure::Outage => {
                    outage += pause;
                    may_have_job = true;
                }
                CallFailure::Upstream if tries < MAX_UPSTREAM_TRIES => tries += 1,
                CallFailure::Upstream if let Some(outcome) = last_gate_failure.take() => {
                    return Ok(outcome);
                }
                failure => return Ok(thrown_outcome(&error, failure)),
            }
            if pause == FIRST_PAUSE {
                self.observer.delay(&self.task.visit, &error);
            }
            // A stop cuts the pause short once. After that, the tries to cancel the job are paced.
            if self.stop.is_cancelled() {
                sleep(pause).await;
            } else {
                _ = timeout(pause, self.stop.cancelled()).await;
            }
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// Sends the request once. If the step has been stopped, it cancels the job instead.
    async fn send_or_abandon(&self, may_have_job: bool) -> Result<Outcome, ClientError> {
        if self.stop.is_cancelled() {
            if may_have_job {
                return abandon(self.runner_access, self.task).await;
            }
            return Ok(cancelled());
        }
        let show = |text: &str| self.observer.output(&self.task.visit, text);
        let RunnerAccess { client, push_guard, .. } = self.runner_access;
        let guard = push_guard.as_deref();
        // The box keeps this large future out of the frame of every handler above it.
        let output = Box::pin(self.request.send(client, &self.key, self.stop, guard, show)).await?;
        Ok(outcome(&output, self.strict))
    }
}

/// Stops a task's job, and keeps trying while the runner cannot be reached.
pub async fn abandon_with_retries(
    runner_access: &RunnerAccess,
    task: &Task,
) -> Result<Outcome, ClientError> {
    through_outages(runner_access, || abandon(runner_access, task)).await
}

/// Repeats `ask` while the runner cannot be reached. Any other error becomes a thrown outcome.
pub async fn through_outages<F: Future<Output = Result<Outcome, ClientError>>>(
    runner_access: &RunnerAccess,
    ask: impl Fn() -> F,
) -> Result<Outcome, ClientError> {
    let mut pause = FIRST_PAUSE;
    let mut outage = Duration::ZERO;
    loop {
        match ask().await {
            Err(error) if CallFailure::of(&error) != CallFailure::Outage => {
                return Ok(Outcome::Thrown(Thrown::permanent(error)));
            }
            Err(_) if outage < runner_access.outage_timeout => sleep(pause).await,
            outcome => return outcome,
        }
        outage += pause;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// Stops a job that no call is following. Sending the request again could start it instead.
async fn abandon(runner_access: &RunnerAccess, task: &Task) -> Result<Outcome, ClientError> {
    let RunnerAccess { client, connection, .. } = runner_access;
    // In the order that a job goes through them, so that it cannot slip between two lists.
    for state in [Some(JobState::Queued), Some(JobState::Running), None] {
        let query = JobQuery {
            limit: Some(MAX_LISTED_JOBS),
            state,
            connection: Some(connection.clone()),
            ..JobQuery::default()
        };
        let jobs = match client.jobs(&query).await {
            Ok(list) => list.jobs,
            // A runner's containers end with it.
            Err(ClientError::Connect { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                break;
            }
            Err(error) => return Err(error),
        };
        if let Some(job) = jobs.iter().find(|job| job.labels.get(KEY_LABEL) == Some(&task.key)) {
            let job = client.cancel(&job.id).await?;
            return Ok(job.result.as_ref().map_or_else(cancelled, |result| outcome(result, false)));
        }
    }
    Ok(cancelled())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_steps_own_failures_are_left_to_on_fail() {
        use ErrorCode::*;
        for (code, expected) in [
            (QueueFull, CallFailure::Busy),
            (Interrupted, CallFailure::Outage),
            (DockerUnavailable, CallFailure::Outage),
            (RequestTimeout, CallFailure::Outage),
            (ImageUnavailable, CallFailure::Upstream),
            (StepFailed, CallFailure::Failed),
            (InvalidResult, CallFailure::Failed),
            (CheckoutFailed, CallFailure::Failed),
            (ImageNotAllowed, CallFailure::Refused),
            (InputTooLarge, CallFailure::Refused),
            (Cancelled, CallFailure::Refused),
        ] {
            assert_eq!(CallFailure::of(&ApiError::new(code, "").into()), expected, "{code:?}");
        }
        let full = ApiError::new(StorageFailed, "");
        let filled = ApiError { usage: Some(Box::default()), ..full.clone() };
        assert_eq!(
            [full, filled].map(|e| CallFailure::of(&e.into())),
            [CallFailure::Outage, CallFailure::Failed]
        );
    }
}
