//! A shell step. Nearly all that can go wrong is an answer with `passed: false`, not an error.

use std::fmt::Display;

use sandstep_checkout::Checkout;
use sandstep_protocol::{ApiError, ErrorCode, IMAGE_REFUSED, ShellOutput, Usage};

use super::cache::StepCache;
use super::execute::{Stop, execute};
use super::persist::{NotKept, check_same_request, commit_key, persist};
use super::prepare::{Gathered, gather, left_out, within_git_timeout};
use super::verdict::{NO_SANDBOX, Verdict};
use super::{Answer, Facts, Task};
use crate::admit::ShellWork;
use crate::jobs::LiveJob;

pub async fn run(task: Task<'_>, work: &ShellWork) -> Result<Answer, ApiError> {
    match attempt(task, work).await {
        Err(error) if error.exit_code == Some(NO_SANDBOX) => {
            never_ran(task.job, NO_SANDBOX, &error, error.retryable)
        }
        other => other,
    }
}

async fn attempt(task: Task<'_>, work: &ShellWork) -> Result<Answer, ApiError> {
    let gathered = gather(task).await?;
    if let Some(output) = done_before(task, work, &gathered).await? {
        return answer(output, None);
    }
    let (ready, checkout) = gathered.assemble(task).await?;
    let cache = StepCache::restore(task, work, &ready.sandbox, checkout.as_ref()).await?;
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
        retryable: verdict.code == ErrorCode::SandboxFailed,
        signal: verdict.signal,
        timed_out: verdict.timed_out,
        oom_killed: verdict.oom_killed,
        base_sha: checkout.as_ref().and_then(Checkout::commit),
        left_out: left_out(checkout.as_ref()),
        job_id: task.job.id.to_string(),
        ..ShellOutput::default()
    };
    // Only a sandbox that is known to be still offers its workspace. A cancel from here on comes
    // too late: the work is done, and must not be lost.
    let mut reason = None;
    if let (0, Some(checkout), Some(_)) = (verdict.exit_code, &checkout, ran.finished.workspace()) {
        let mask = task.step.secrets().mask();
        let kept = persist(task, work, checkout, &mut output).await;
        output.retryable = kept.as_ref().is_err_and(NotKept::may_pass);
        reason = kept.err().map(|reason| mask.text(&reason.to_string()));
        output.files_changed.iter_mut().for_each(|path| *path = mask.text(path));
        (output.passed, output.persisted) = (reason.is_none(), reason.is_none());
        output.summary = match &reason {
            None => success(&output.files_changed),
            Some(reason) => failure(0, reason),
        };
    }
    if let Some(cache) = cache {
        let workspace = ran.finished.workspace().filter(|_| output.passed);
        output.cache = Some(cache.close(task, workspace.as_deref()).await);
    }
    let stored = task.runner.artifacts.stored_ids(task.job.id).await;
    output.artifact_id = stored.log;
    output.patch_artifact_id = stored.patch;
    output.usage = ran.usage(task);
    task.job.remove_sandbox_after_answer(ran.finished);
    answer(ShellOutput { egress: ran.egress, ..output }, reason)
}

/// The answer of an earlier try under the same key, if its commit has landed. Run on top of its
/// own commit, the command could well fail.
async fn done_before(
    task @ Task { job, key, .. }: Task<'_>,
    work: &ShellWork,
    gathered: &Gathered,
) -> Result<Option<ShellOutput>, ApiError> {
    let (Some(key), Some(files), true) = (key, &gathered.files, work.push) else { return Ok(None) };
    let key = commit_key(task, key);
    let landed = job.unless_stopped(within_git_timeout(task, files.earlier_commit(&key))).await??;
    if let Some(Err(other)) = landed.as_ref().map(|pushed| check_same_request(task, pushed)) {
        return Err(ApiError::new(ErrorCode::IdempotencyConflict, other));
    }
    if let Some(base) = landed.as_ref().and_then(|pushed| pushed.base.as_deref()) {
        job.set_base_sha(base);
    }
    Ok(landed.map(|pushed| ShellOutput {
        passed: true,
        persisted: true,
        summary: success(&pushed.paths),
        files_changed: pushed.paths,
        committed_sha: Some(pushed.sha),
        rebased: pushed.rebased,
        ..unstarted(job)
    }))
}

/// The answer to a step whose command could not be started.
pub fn never_ran(
    job: &LiveJob,
    exit_code: i32,
    why: &dyn Display,
    retryable: bool,
) -> Result<Answer, ApiError> {
    let (summary, persisted) = (failure(exit_code, why), exit_code != IMAGE_REFUSED);
    answer(
        ShellOutput { exit_code, summary, persisted, retryable, ..unstarted(job) },
        Some(why.to_string()),
    )
}

fn unstarted(job: &LiveJob) -> ShellOutput {
    let usage = Usage { phases: job.phase_times(), ..Usage::default() };
    let base_sha = job.record().base_sha;
    ShellOutput { job_id: job.id.to_string(), base_sha, usage, ..ShellOutput::default() }
}

fn answer(output: ShellOutput, reason: Option<String>) -> Result<Answer, ApiError> {
    let (commit, egress) = (output.committed_sha.clone(), output.egress.clone());
    let facts = Facts { exit_code: Some(output.exit_code), commit, reason, egress };
    Answer::new(output.passed, &output, facts)
}

fn success(files: &[String]) -> String {
    format!("shell step passed (exit 0; {} files changed)", files.len())
}

fn failure(exit_code: i32, why: &dyn Display) -> String {
    format!("shell step failed (exit {exit_code}): {why}")
}
