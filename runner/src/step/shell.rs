//! A shell step. Nearly all that can go wrong is an answer with `passed: false`, not an error.

use std::fmt::Display;

use sandstep_protocol::{ApiError, ShellOutput, Usage};

use super::execute::{Stop, execute};
use super::persist::persist;
use super::prepare::{left_out, prepare};
use super::verdict::{NO_SANDBOX, Verdict};
use super::{Answer, Task};
use crate::admit::ShellWork;
use crate::jobs::LiveJob;

pub async fn run(task: Task<'_>, work: &ShellWork) -> Result<Answer, ApiError> {
    let output = match attempt(task, work).await {
        Err(error) if error.exit_code == Some(NO_SANDBOX) => {
            never_ran(task.job, NO_SANDBOX, &error, true)
        }
        other => other?,
    };
    Answer::new(output.passed, &output)
}

async fn attempt(task: Task<'_>, work: &ShellWork) -> Result<ShellOutput, ApiError> {
    let (ready, checkout) = prepare(task).await?;
    let ran = execute(task, ready, None).await?;
    if let Some(Stop::Error(error)) = &ran.stop {
        let (usage, egress) = (Some(ran.usage(task).into()), Some(ran.egress.into()));
        return Err(ApiError { usage, egress, ..*error.clone() });
    }
    let verdict = Verdict::of(&ran, task.step);
    let mut output = ShellOutput {
        exit_code: verdict.exit_code,
        summary: failure(verdict.exit_code, &verdict.explanation),
        persisted: true,
        signal: verdict.signal,
        timed_out: verdict.timed_out,
        oom_killed: verdict.oom_killed,
        left_out: left_out(checkout.as_ref()),
        job_id: task.job.id.to_string(),
        ..ShellOutput::default()
    };
    // Only a sandbox that is known to be still offers its workspace. A cancel from here on comes
    // too late: the work is done, and must not be lost.
    if let (0, Some(checkout), Some(_)) = (verdict.exit_code, &checkout, ran.finished.workspace()) {
        let kept = persist(task, work, checkout, &mut output).await;
        (output.passed, output.persisted) = (kept.is_ok(), kept.is_ok());
        output.summary = match (kept, output.files_changed.len()) {
            (Ok(()), files) => format!("shell step passed (exit 0; {files} files changed)"),
            (Err(reason), _) => failure(0, &reason),
        };
    }
    (output.artifact_id, output.patch_artifact_id) = task.runner.artifacts.of(task.job.id);
    Ok(ShellOutput { usage: ran.usage(task), egress: ran.egress, ..output })
}

/// The answer to a step whose command was never started.
pub fn never_ran(job: &LiveJob, exit_code: i32, why: &dyn Display, persisted: bool) -> ShellOutput {
    ShellOutput {
        exit_code,
        summary: failure(exit_code, why),
        persisted,
        job_id: job.id.to_string(),
        usage: Usage { phases: job.times(), ..Usage::default() },
        ..ShellOutput::default()
    }
}

fn failure(exit_code: i32, why: &dyn Display) -> String {
    format!("shell step failed (exit {exit_code}): {why}")
}
