//! Keeping what a shell step changed: as a commit if it can be pushed, and as a patch if not.

use sandstep_checkout::{Changes, Checkout, CollectError, CommitLimits, PushError, Pushed};
use sandstep_policy::{PathRefusal, PushRefusal};
use sandstep_protocol::{Phase, ShellOutput};

use super::Task;
use crate::admit::ShellWork;
use crate::store::StoreError;

const SUBJECT_CHARS: usize = 80;

#[derive(Debug, thiserror::Error)]
pub enum NotKept {
    #[error("the changes could not be collected: {0}")]
    Collect(#[from] CollectError),
    #[error("the patch could not be stored: {0}")]
    Patch(StoreError),
    #[error("{0}; the other changes are in the stored patch")]
    Partial(sandstep_checkout::Refusal),
    #[error("{0}; the changes are stored as a patch")]
    Unpushed(NotPushed),
    #[error("{0}; no patch could be stored either: {1}")]
    Lost(NotPushed, StoreError),
}

#[derive(Debug, thiserror::Error)]
pub enum NotPushed {
    #[error(transparent)]
    Branch(#[from] PushRefusal),
    #[error(transparent)]
    Path(#[from] PathRefusal),
    #[error(transparent)]
    Git(#[from] PushError),
}

/// Fills in what `output` says of files and commit.
pub async fn persist(
    task: Task<'_>,
    work: &ShellWork,
    checkout: &Checkout,
    output: &mut ShellOutput,
) -> Result<(), NotKept> {
    let Task { runner, job, step, .. } = task;
    job.enter(Phase::Collect).await;
    let limits = step.policy.limits();
    let limits = CommitLimits { files: limits.commit_files as usize, bytes: limits.commit_bytes };
    let changes = checkout.changes(limits).await?;
    output.files_changed = changes.paths();
    if changes.is_empty() {
        return Ok(());
    }
    // Before the push, so that a crash in the middle of it cannot lose the work.
    let stored = store_patch(task, &changes).await;
    if !work.push {
        stored.map_err(NotKept::Patch)?;
        return changes.refusal().map_or(Ok(()), |paths| Err(NotKept::Partial(paths.clone())));
    }
    job.enter(Phase::Push).await;
    match (push(task, work, &changes).await, stored) {
        (Ok(pushed), _) => {
            runner.artifacts.discard_patch(job.id);
            (output.committed_sha, output.rebased) = (Some(pushed.sha), pushed.rebased);
            Ok(())
        }
        (Err(NotPushed::Git(PushError::Refused(paths))), Ok(())) => Err(NotKept::Partial(paths)),
        (Err(why), Ok(())) => Err(NotKept::Unpushed(why)),
        (Err(why), Err(storage)) => Err(NotKept::Lost(why, storage)),
    }
}

async fn store_patch(task: Task<'_>, changes: &Changes) -> Result<(), StoreError> {
    let Task { runner, job, .. } = task;
    if changes.raw_paths().len() == 0 {
        return Ok(());
    }
    let draft = runner.artifacts.draft()?;
    changes.save_patch(&draft).await.map_err(std::io::Error::other)?;
    Ok(draft.persist(runner.artifacts.patch(job.id)).map_err(std::io::Error::from)?)
}

async fn push(task: Task<'_>, work: &ShellWork, changes: &Changes) -> Result<Pushed, NotPushed> {
    let team = &task.step.team;
    team.admit_push(&work.branch)?;
    changes.raw_paths().try_for_each(|path| team.admit_path(path))?;
    Ok(changes.push(&subject(&work.command)).await?)
}

fn subject(command: &str) -> String {
    let one_line = |c: char| if c.is_control() || c.is_whitespace() { ' ' } else { c };
    let start: String = command.trim().chars().take(SUBJECT_CHARS).map(one_line).collect();
    format!("auto: shell step {start}")
}
