//! Keeping what a shell step changed: as a commit if it can be pushed, and as a patch if not.

use std::io;

use sandstep_checkout::{
    Changes, Checkout, CollectError, CommitKey, CommitLimits, NotApproved, PushError, Pushed,
    RefusedPaths,
};
use sandstep_protocol::{Phase, ShellOutput};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::Task;
use crate::admit::ShellWork;
use crate::store::{IdempotencyKey, StoreError};

const REQUEST: &str = "Sandstep-Request:";
const SUBJECT_CHARS: usize = 80;

#[derive(Debug, thiserror::Error)]
pub enum NotKept {
    #[error("the changes could not be collected: {0}")]
    Collect(#[from] CollectError),
    #[error("the patch could not be stored: {0}")]
    Patch(StoreError),
    #[error("{0}; the other changes are in the stored patch")]
    Partial(RefusedPaths),
    #[error("{0}; the changes are stored as a patch")]
    Unpushed(NotPushed),
    #[error("{0}; no patch could be stored either: {1}")]
    Lost(NotPushed, Box<StoreError>),
}

#[derive(Debug, thiserror::Error)]
pub enum NotPushed {
    #[error(transparent)]
    NotApproved(#[from] NotApproved),
    #[error("the push was not confirmed within {0} s (limits.git_timeout), and may still land")]
    TooSlow(u64),
    #[error("the Idempotency-Key was used for commit {0}, with another request; use a new key")]
    KeyReused(String),
    #[error(transparent)]
    Git(#[from] PushError),
}

impl NotKept {
    /// Whether another try could go differently with nothing changed.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unpushed(why) | Self::Lost(why, _) => match why {
                NotPushed::Git(error) => error.retryable(),
                NotPushed::NotApproved(NotApproved::Storage(_)) => true,
                other => matches!(other, NotPushed::TooSlow(_)),
            },
            other => matches!(other, Self::Patch(_) | Self::Collect(CollectError::Storage(_))),
        }
    }
}

/// Fills in what `output` says of files and commit.
pub async fn persist(
    task: Task<'_>,
    work: &ShellWork,
    checkout: &Checkout,
    output: &mut ShellOutput,
) -> Result<(), NotKept> {
    let Task { runner, job, step, .. } = task;
    job.enter_phase(Phase::Collect);
    let limits = step.policy().limits();
    let limits = CommitLimits { files: limits.commit_files as usize, bytes: limits.commit_bytes };
    let changes = checkout.changes(limits).await?;
    output.files_changed = changes.paths();
    if changes.is_empty() {
        return Ok(());
    }
    // Before the push, so that a crash in the middle of it cannot lose the work.
    let stored = store_patch(task, &changes).await;
    let masked = |paths: &RefusedPaths| paths.masked(|path| step.secrets().mask().text(path));
    if !work.push {
        stored.map_err(NotKept::Patch)?;
        return changes
            .refused_paths()
            .map_or(Ok(()), |paths| Err(NotKept::Partial(masked(paths))));
    }
    job.enter_phase(Phase::Push);
    match (push(task, &changes).await, stored) {
        (Ok(pushed), _) => {
            runner.artifacts.discard_patch(job.id).await;
            output.files_changed = pushed.paths;
            output.committed_sha = Some(pushed.sha);
            output.rebased = pushed.rebased;
            Ok(())
        }
        (Err(NotPushed::NotApproved(NotApproved::Refused(paths))), Ok(())) => {
            Err(NotKept::Partial(masked(&paths)))
        }
        (Err(NotPushed::NotApproved(NotApproved::Refused(paths))), Err(storage)) => {
            Err(NotKept::Lost(NotApproved::Refused(masked(&paths)).into(), storage.into()))
        }
        (Err(why), Ok(())) => Err(NotKept::Unpushed(why)),
        (Err(why), Err(storage)) => Err(NotKept::Lost(why, storage.into())),
    }
}

async fn store_patch(task: Task<'_>, changes: &Changes) -> Result<(), StoreError> {
    let Task { runner, job, step, .. } = task;
    if changes.paths().is_empty() {
        return Ok(());
    }
    let draft = runner.artifacts.new_draft().await?;
    let saved = changes.write_patch(draft.path(), step.secrets().mask().matcher()).await;
    saved.map_err(io::Error::other)?;
    Ok(runner.artifacts.store_patch(job.id, draft).await?)
}

async fn push(task: Task<'_>, changes: &Changes) -> Result<Pushed, NotPushed> {
    let step = task.step;
    let approved = changes.approve(step.team(), step.secrets().mask().matcher()).await?;
    let mut message = subject(&masked_command(task));
    if let Some(key) = task.key {
        message = format!("{message}\n\n{}", request_line(task, key));
    }
    let key = task.key.map(|key| commit_key(task, key));
    let push = approved.push(&message, key.as_ref());
    let limit = step.policy().limits().git_timeout;
    let pushed = timeout(limit, push).await.map_err(|_| NotPushed::TooSlow(limit.as_secs()))??;
    check_same_request(task, &pushed).map(|()| pushed)
}

/// The form in which an idempotency key goes into a commit.
pub fn commit_key(task: Task<'_>, key: &IdempotencyKey) -> CommitKey {
    CommitKey::parse(&key.digest(task.step.team().name())).expect("a digest is hexadecimal")
}

/// Lets a runner that has no record of a key tell a retry from another request. Anyone can read
/// it, so it leaves out `env` and secrets, which could be guessed from a hash.
fn request_line(task @ Task { step, .. }: Task<'_>, key: &IdempotencyKey) -> String {
    let command = masked_command(task);
    let hash = Sha256::digest(format!("{}\n{}\n{command}", key.name, step.requested_image()));
    format!("{REQUEST} {}", hex::encode(&hash[..16]))
}

pub fn check_same_request(task: Task<'_>, pushed: &Pushed) -> Result<(), NotPushed> {
    let theirs = pushed.message.lines().skip(1).find(|line| line.starts_with(REQUEST));
    match task.key.zip(theirs) {
        Some((key, theirs)) if theirs != request_line(task, key) => {
            Err(NotPushed::KeyReused(pushed.sha.clone()))
        }
        _ => Ok(()),
    }
}

/// The record's copy is masked with the secrets as they were when the job arrived. They may have
/// been rotated while it waited.
fn masked_command(Task { job, step, .. }: Task<'_>) -> String {
    step.secrets().mask().text(&job.record().command.unwrap_or_default())
}

fn subject(command: &str) -> String {
    let one_line = |c: char| if c.is_control() || c.is_whitespace() { ' ' } else { c };
    let start: String = command.trim().chars().take(SUBJECT_CHARS).map(one_line).collect();
    format!("auto: shell step {start}")
}
