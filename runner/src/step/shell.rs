//! A shell step: run a command in a checkout, and deliver what it changed.

use sandstep_checkout::{LeftOut, Prepared, Pushed};
use sandstep_protocol::{CacheUse, Phase};

use super::cache::StepCache;
use super::context::StepContext;
use super::deliver::{Delivery, deliver};
use super::error::StepError;
use super::execution::Execution;
use super::{command, commit_message, exec, open, tls};
use crate::admit::ShellWork;

pub enum ShellOutcome {
    /// An earlier try under the same idempotency key has already pushed this commit. Nothing ran.
    AlreadyPushed(Pushed),
    Ran(Box<ShellRun>),
}

/// A shell step whose command was started.
pub struct ShellRun {
    pub execution: Execution,
    /// What became of the changes. They are looked at only if the command succeeded.
    pub delivery: Option<Delivery>,
    /// What became of the cache, if the step named one.
    pub cache: Option<CacheUse>,
    /// The submodules and LFS files that the checkout lacked.
    pub left_out: LeftOut,
}

pub async fn run(context: StepContext<'_>, work: &ShellWork) -> Result<ShellOutcome, StepError> {
    context.job.enter_phase(Phase::Prepare);
    let (opened, files) = open::sandbox_and_files(context, &work.branch).await?;
    if let Some(pushed) = find_earlier_push(context, work, &files).await? {
        return Ok(ShellOutcome::AlreadyPushed(pushed));
    }
    let (opened, checkout) = open::add_checkout(context, opened, files).await?;
    let tls = tls::prepare(context.step, &opened.sandbox)?;
    let command = command::build(context.step, &opened.sandbox, &tls)?;
    let cache = StepCache::restore(context, work, &opened.sandbox, &checkout).await?;

    let (execution, stopped) =
        exec::exec_and_stop(context, opened, command, tls.intercepted, None).await?;

    // From here on a cancel is ignored: the command's work is done, and must not be lost.
    let mut delivery = None;
    let mut workspace_to_cache = None;
    if let Ok(stopped) = &stopped
        && execution.succeeded()
    {
        let delivered = deliver(context, work, &checkout, &stopped.workspace()).await;
        if delivered.outcome.is_ok() {
            workspace_to_cache = Some(stopped.workspace());
        }
        delivery = Some(delivered);
    }
    let cache = match cache {
        Some(cache) => Some(cache.save(context, workspace_to_cache).await),
        None => None,
    };

    context.job.remove_sandbox_after_answer(stopped);
    let left_out = checkout.left_out().clone();
    Ok(ShellOutcome::Ran(Box::new(ShellRun { execution, delivery, cache, left_out })))
}

/// Looks on the branch for the commit of an earlier try under the same idempotency key.
///
/// If there is one, the command must not run again: on top of its own commit, it could well fail.
async fn find_earlier_push(
    context: StepContext<'_>,
    work: &ShellWork,
    files: &Prepared,
) -> Result<Option<Pushed>, StepError> {
    if !work.push {
        return Ok(None);
    }
    let Some(key) = commit_message::commit_key(context) else { return Ok(None) };

    let search = open::within_git_timeout(context, files.earlier_commit(&key));
    let Some(pushed) = context.job.unless_told_to_stop(search).await?? else { return Ok(None) };

    commit_message::check_same_request(context, &pushed)?;
    if let Some(base) = &pushed.base {
        context.job.set_base_sha(base);
    }
    Ok(Some(pushed))
}
