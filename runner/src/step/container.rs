//! A container step. Anything but a result is an error.

use sandstep_checkout::Checkout;
use sandstep_protocol::{ApiError, ContainerOutput, ErrorCode, Json};

use super::excerpt::Excerpt;
use super::execute::{Ran, Stop, execute};
use super::prepare::{gather, left_out};
use super::result::Collector;
use super::verdict::Verdict;
use super::{Answer, Facts, Task};
use crate::admit::{ContainerWork, ResultTransport};
use crate::secrets::Mask;

pub async fn run(task: Task<'_>, work: &ContainerWork) -> Result<Answer, ApiError> {
    let (ready, checkout) = gather(task).await?.assemble(task).await?;
    let mut collector = Collector::new(&work.transport, task.step.policy().limits());
    let ran = execute(task, ready, Some(&mut collector)).await?;
    let mask = task.step.secrets().mask();
    let outcome = outcome(&ran, Verdict::of(&ran, task.step), &work.transport, collector, mask);
    let (usage, egress) = (ran.usage(task), ran.egress);
    task.job.remove_sandbox_after_answer(ran.finished);
    match outcome {
        Ok((result, events)) => {
            let (result, events) = masked(mask, result, events);
            let artifact_id = task.runner.artifacts.stored_ids(task.job.id).await.log;
            let output = ContainerOutput {
                result,
                events,
                base_sha: checkout.as_ref().and_then(Checkout::commit),
                artifact_id,
                left_out: left_out(checkout.as_ref()),
                job_id: task.job.id.to_string(),
                usage,
                egress,
            };
            Answer::new(true, &output, Facts { egress: output.egress.clone(), ..Facts::default() })
        }
        Err(error) => {
            Err(ApiError { usage: Some(usage.into()), egress: Some(egress.into()), ..error })
        }
    }
}

fn masked(mask: &Mask, result: Json, events: Option<Vec<Json>>) -> (Json, Option<Vec<Json>>) {
    if mask.is_empty() {
        return (result, events);
    }
    // Megabytes of small tokens take long enough to hold up other jobs.
    tokio::task::block_in_place(|| {
        (mask.json(result), events.map(|all| all.into_iter().map(|one| mask.json(one)).collect()))
    })
}

fn outcome(
    ran: &Ran,
    Verdict { exit_code, code, explanation, oom_killed, .. }: Verdict,
    delivery: &ResultTransport,
    collector: Collector,
    mask: &Mask,
) -> Result<(Json, Option<Vec<Json>>), ApiError> {
    let explained = |code, what: &str| {
        let code = if oom_killed && code != ErrorCode::StepTimedOut {
            ErrorCode::OutOfMemory
        } else {
            code
        };
        let colon = if explanation.is_empty() { "" } else { ": " };
        ApiError::new(code, format!("{what}{colon}{explanation}"))
    };
    let exited = |code, what: &str| ApiError {
        exit_code: Some(exit_code),
        ..explained(code, &format!("{what} (exit {exit_code})"))
    };
    Err(match &ran.stop {
        // A sidecar that has answered is killed, so its exit code says nothing.
        None if exit_code == 0 || matches!(delivery, ResultTransport::Sidecar(_)) => {
            return collector.finish();
        }
        None | Some(Stop::Timeout | Stop::WorkspaceFull) => exited(code, "container step failed"),
        Some(Stop::Early(code @ ErrorCode::SidecarNotReady)) => {
            exited(*code, "the sidecar ended before it was ready")
        }
        Some(Stop::Early(code)) => exited(*code, "the sidecar ended before it answered"),
        Some(Stop::Status(status)) => {
            let body = Excerpt::of(&mask.bytes(collector.text())).text();
            explained(ErrorCode::SidecarFailed, &format!("the sidecar answered {status} ({body})"))
        }
        Some(Stop::Error(error)) => match error.code {
            ErrorCode::SidecarNotReady | ErrorCode::SidecarFailed => {
                explained(error.code, &error.message)
            }
            _ => (**error).clone(),
        },
    })
}
