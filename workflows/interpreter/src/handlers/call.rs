//! One attempt at a step, through whatever befalls the runner meanwhile.
//!
//! The runner's `retryable` is about sending the same key again, which is done here and costs the
//! node nothing. A node's `onFail` is about running the step again, under a new key.

use std::io::ErrorKind;
use std::time::Duration;

use sandstep_protocol::{ApiError, ClientError, ErrorCode, JobQuery, JobState, Json};
use sandstep_workflow::{Data, Outcome, Strict, Task, Thrown};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::request::KEY_LABEL;
use super::send::Request;
use super::{Observer, Workplace};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// How often a step is sent when it is a registry or a git server that fails.
const UPSTREAM_TRIES: u32 = 3;
/// The most jobs that the runner lists at once.
const PAGE: usize = 1000;
pub const MALFORMED: &str = "MALFORMED_RESPONSE";
pub const TIMED_OUT: &str = "DISPATCH_TIMEOUT";
pub const CANCELLED: &str = "it was cancelled";

pub struct Attempt<'a> {
    pub workplace: &'a Workplace,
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
enum Setback {
    /// The runner's queue is full. It will have room again.
    Busy,
    /// The runner, or its Docker, is away.
    Outage,
    /// Something that the runner needs for this step may come back.
    Upstream,
    /// The step failed, and may pass another time.
    Failed,
    /// The step will never be run as it is.
    Refused,
}

impl Setback {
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
    let read = if strict { output.read().map(|Strict(data)| data) } else { output.read() };
    read.map_or_else(
        |error| {
            let thrown = Thrown::permanent(format!("a workflow cannot hold its result: {error}"));
            Outcome::Thrown(Thrown { code: Some(MALFORMED.into()), ..thrown })
        },
        Outcome::Output,
    )
}

/// A flow's name for a runner's error.
fn cause_code(code: ErrorCode) -> Option<String> {
    match code {
        ErrorCode::StepFailed => Some("CONTAINER_FAILED".into()),
        ErrorCode::StepTimedOut => Some(TIMED_OUT.into()),
        ErrorCode::InvalidResult => Some(MALFORMED.into()),
        other => Json::of(&other).and_then(|code| code.read()).ok(),
    }
}

fn may_pass(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Output(output) if output.get("retryable") == Some(&Data::Bool(true)))
}

impl Attempt<'_> {
    /// `sent` says that the runner may have the job already.
    pub async fn see_through(&self, mut sent: bool) -> Result<Outcome, ClientError> {
        let (mut pause, mut outage, mut tries) = (FIRST_PAUSE, Duration::ZERO, 1);
        // The gate failure of a shell step whose pull or push may go better the next time.
        let mut unsettled = None;
        loop {
            let answer = match self.stop.is_cancelled() {
                true if sent => abandon(self.workplace, self.task).await,
                true => Ok(cancelled()),
                false => {
                    let show = |text: &str| self.observer.output(&self.task.visit, text);
                    let client = &self.workplace.client;
                    let answer = self.request.send(client, &self.key, self.stop, show).await;
                    answer.map(|output| outcome(&output, self.strict))
                }
            };
            let error = match answer {
                Ok(outcome)
                    if tries < UPSTREAM_TRIES
                        && may_pass(&outcome)
                        && !self.stop.is_cancelled() =>
                {
                    (tries, sent, unsettled) = (tries + 1, true, Some(outcome));
                    _ = timeout(pause, self.stop.cancelled()).await;
                    continue;
                }
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            match Setback::of(&error) {
                Setback::Busy => {}
                Setback::Outage if outage >= self.workplace.patience => return Err(error),
                Setback::Outage => (outage, sent) = (outage + pause, true),
                Setback::Upstream if tries < UPSTREAM_TRIES => tries += 1,
                Setback::Upstream if let Some(outcome) = unsettled.take() => return Ok(outcome),
                setback => {
                    let (job_id, code) = match &error {
                        ClientError::Api(error) => (error.job_id.clone(), cause_code(error.code)),
                        _ => (None, None),
                    };
                    let permanent = setback == Setback::Refused;
                    return Ok(Outcome::Thrown(Thrown {
                        message: error.to_string(),
                        permanent,
                        job_id,
                        code,
                    }));
                }
            }
            if pause == FIRST_PAUSE {
                self.observer.delay(&self.task.visit, &error);
            }
            match self.stop.is_cancelled() {
                true => sleep(pause).await,
                false => _ = timeout(pause, self.stop.cancelled()).await,
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// Stops a task's job, and waits for a runner that is away to do it.
pub async fn abandon_patiently(workplace: &Workplace, task: &Task) -> Result<Outcome, ClientError> {
    let (mut pause, mut outage) = (FIRST_PAUSE, Duration::ZERO);
    loop {
        match abandon(workplace, task).await {
            Err(error) if Setback::of(&error) != Setback::Outage => {
                return Ok(Outcome::Thrown(Thrown::permanent(error)));
            }
            Err(_) if outage < workplace.patience => sleep(pause).await,
            outcome => return outcome,
        }
        (outage, pause) = (outage + pause, (pause * 2).min(LONGEST_PAUSE));
    }
}

/// Stops a job that no call is following. Sending the request again could start it instead.
async fn abandon(workplace: &Workplace, task: &Task) -> Result<Outcome, ClientError> {
    let Workplace { client, connection, .. } = workplace;
    // In the order that a job goes through them, so that it cannot slip between two lists.
    for state in [Some(JobState::Queued), Some(JobState::Running), None] {
        let query = JobQuery {
            limit: Some(PAGE),
            state,
            connection: Some(connection.clone()),
            before: None,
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
            return Ok(client
                .cancel(&job.id)
                .await?
                .result
                .as_ref()
                .map_or_else(cancelled, |result| outcome(result, false)));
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
            (QueueFull, Setback::Busy),
            (Interrupted, Setback::Outage),
            (DockerUnavailable, Setback::Outage),
            (RequestTimeout, Setback::Outage),
            (ImageUnavailable, Setback::Upstream),
            (StepFailed, Setback::Failed),
            (InvalidResult, Setback::Failed),
            (CheckoutFailed, Setback::Failed),
            (ImageNotAllowed, Setback::Refused),
            (InputTooLarge, Setback::Refused),
            (Cancelled, Setback::Refused),
        ] {
            assert_eq!(Setback::of(&ApiError::new(code, "").into()), expected, "{code:?}");
        }
        let full = ApiError::new(StorageFailed, "");
        let filled = ApiError { usage: Some(Box::default()), ..full.clone() };
        assert_eq!(
            [full, filled].map(|e| Setback::of(&e.into())),
            [Setback::Outage, Setback::Failed]
        );
    }
}
