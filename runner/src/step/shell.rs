//! A shell step: run a command in a checkout, and deliver what it changed.

use std::iter;

use sandstep_checkout::{LeftOut, Prepared};
use sandstep_protocol::{CacheUse, Phase};

use super::cache::StepCache;
use super::context::StepContext;
use super::deliver::{Deliverer, Delivery, collect, limits_for_keeping};
use super::error::{OpenError, StepError};
use super::execution::Execution;
use super::result_file::{self, ShellResult};
use super::{command, commit_plan, exec, kept_files, open, tls};
use crate::admit::ShellWork;
use crate::delivery::{
    PullRequestOutcome, check_same_request, commit_key, note_landing, open_pull_request,
    open_pull_request_without_commit, open_pull_request_without_push,
};
use crate::store::{CommitPlan, Landed, Payload};

pub enum ShellOutcome {
    /// An earlier try under the same idempotency key has already pushed this commit. Nothing ran.
    AlreadyPushed(Box<Landed>, PullRequestOutcome, ShellResult),
    Ran(Box<ShellRun>),
}

/// The commit of an earlier try, and that try's result.
type EarlierPush = (Landed, ShellResult<Payload>);

/// A shell step whose command was started.
pub struct ShellRun {
    pub execution: Execution,
    /// The command's exit code, if it is one with which the step passes.
    pub passed_with: Option<i32>,
    /// It is read only if the command exited by itself, with any code.
    pub result: ShellResult,
    /// What became of the changes. `None` if the sandbox was lost, or the job was told to stop.
    pub delivery: Option<Delivery>,
    pub pull_request: PullRequestOutcome,
    /// What became of the cache, if the step named one.
    pub cache: Option<CacheUse>,
    /// The submodules and LFS files that the checkout lacked.
    pub left_out: LeftOut,
}

pub async fn run(context: StepContext<'_>, work: &ShellWork) -> Result<ShellOutcome, StepError> {
    context.job.enter_phase(Phase::Prepare);
    if work.confirm_push {
        context.job.confirmation.require();
    }
    let to = context.destination(&work.branch);
    let mut plan = commit_plan::plan(context, work);
    let opened = open::sandbox_and_files(context, &work.branch).await;
    let earlier_push = match &opened {
        Ok((_sandbox, files)) => find_earlier_push(context, work, &plan, files).await?,
        Err(StepError::Open(OpenError::Checkout(_))) => {
            find_without_checkout(context, work, &plan).await?
        }
        Err(_) => None,
    };
    if let Some((landed, result)) = earlier_push {
        drop(opened);
        // The earlier try may have ended between its push and its pull request.
        let pull_request = open_pull_request_without_push(to, plan.pull_request.as_ref()).await;
        let result = result_file::load(context, result).await;
        return Ok(ShellOutcome::AlreadyPushed(Box::new(landed), pull_request, result));
    }
    let (opened, files) = opened?;
    let (opened, checkout) = open::add_checkout(context, opened, files).await?;
    let tls = tls::prepare(context.step, &opened.sandbox)?;
    let command = command::build(context.step, &opened.sandbox, &tls)?;
    let cache = StepCache::restore(context, &work.branch, &opened.sandbox, &checkout).await?;

    let (mut execution, stopped) =
        exec::exec_and_stop(context, opened, command, tls.intercepted, None).await?;

    // If the command has passed, a cancel is now ignored: its work is done, and must not be lost.
    let passed_with = execution.own_exit_code().filter(|code| work.pass_exit_codes.contains(code));
    let workspace = stopped.as_ref().ok().filter(|_| execution.has_files_to_read());
    let workspace = workspace.map(|stopped| stopped.workspace());
    let mut result = Ok(None);
    let mut delivery = None;
    if let Some(workspace) = &workspace {
        context.job.enter_phase(Phase::Collect);
        execution.kept = kept_files::keep(context, workspace).await;
        if execution.own_exit_code().is_some() {
            result = result_file::read(context, workspace).await;
        }
        let facts = commit_plan::facts(context, &execution);
        let collect_within = |limits| collect(&checkout, workspace, limits, &work.selection);
        if passed_with.is_some() {
            let collected = collect_within(limits_for_keeping(to.policy)).await;
            if collected.as_ref().is_ok_and(|changes| !changes.is_empty()) {
                result_file::keep_for_retry(context, &mut plan, &result).await;
            }
            // A bad result fails the step, so its changes are only stored, for a later push.
            let push = work.push && result.is_ok();
            delivery = Some(Deliverer { to, plan: &plan, facts }.deliver(collected, push).await);
        } else {
            let deliverer = Deliverer { to, plan: &plan, facts };
            // A failed command often leaves a half-finished build, so less of it is kept.
            let keep =
                async { deliverer.keep_patch(collect_within(to.commit_limits()).await).await };
            delivery = context.job.unless_told_to_stop(keep).await.ok();
        }
    }

    let has_passed = passed_with.is_some() && result.is_ok();
    let delivered =
        delivery.as_ref().filter(|_| has_passed).and_then(|it| it.outcome.as_ref().ok());
    let fields = plan.pull_request.as_ref().filter(|_| work.push);
    let pull_request = match delivered {
        Some(Some(_commit)) => open_pull_request(to, fields).await,
        Some(None) => open_pull_request_without_commit(to, fields, &checkout).await,
        None => Ok(None),
    };
    let cache = match cache {
        Some(cache) => Some(cache.save(context, delivered.and(workspace)).await),
        None => None,
    };

    context.job.remove_sandbox_after_answer(stopped);
    let left_out = checkout.left_out().clone();
    let result = result_file::load(context, result).await;
    let run = ShellRun { execution, passed_with, result, delivery, pull_request, cache, left_out };
    Ok(ShellOutcome::Ran(Box::new(run)))
}

/// Looks on the branch for the commit of an earlier try under the same idempotency key.
///
/// If there is one, the command must not run again: on top of its own commit, it could well fail.
async fn find_earlier_push(
    context: StepContext<'_>,
    work: &ShellWork,
    plan: &CommitPlan,
    files: &Prepared,
) -> Result<Option<EarlierPush>, StepError> {
    // A caller that was upgraded between two tries may have sent the first with no `commitKey`.
    let under_own_key = commit_plan::plan_under_own_key(context, work);
    for plan in iter::once(plan).chain(&under_own_key) {
        let Some(key) = commit_key(plan) else { continue };
        let search = open::within_git_timeout(context, files.earlier_commit(&key));
        let Some(pushed) = context.job.unless_told_to_stop(search).await?? else { continue };

        check_same_request(plan, &pushed)?;
        if let Some(base) = &pushed.base {
            context.job.set_base_sha(base);
        }
        let result = result_file::of_earlier_try(context, plan, &pushed.message).await;
        let landed = note_landing(context.destination(&work.branch), pushed).await;
        return Ok(Some((landed, result)));
    }
    Ok(None)
}

/// The same, after the checkout has failed. Its `ref`, a submodule or LFS content may have gone since
/// the earlier try, while the branch can still be read.
async fn find_without_checkout(
    context: StepContext<'_>,
    work: &ShellWork,
    plan: &CommitPlan,
) -> Result<Option<EarlierPush>, StepError> {
    if commit_key(plan).is_none() {
        return Ok(None);
    }
    match open::files_of_branch_alone(context, &work.branch).await? {
        Some(files) => find_earlier_push(context, work, plan, &files).await,
        None => Ok(None),
    }
}
