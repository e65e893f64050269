//! Stores the work of a session whose sandbox is gone, from the files that were kept of it.
//!
//! That is so after a crash of the runner, when the sandbox was lost, and when the patch could not be
//! stored at the first try. The commit that the session began with is checked out again, and the kept
//! files are compared with it. They are as hostile as ever, and take the same walk.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandstep_checkout::{
    Advanced, Checkout, CheckoutError, CheckoutKind, CheckoutRequest, Contents, Owner, RefLookup,
    Selection, Start,
};
use sandstep_policy::{Branch, PathGlob, Policy};
use sandstep_protocol::Job;
use sandstep_provenance::{AuditEntry, StepFacts};
use sandstep_sandbox::{
    CHECKOUT_DIRECTORY, KeptCheckout, SandboxError, StoppedWorkspace, User, remove_tree,
};
use sandstep_state::blocking::{run_blocking_in_place, run_blocking_io};
use tokio::time::{sleep, timeout};

use super::changes::{landed_commit, path_of};
use super::last_patch::LastChanges;
use super::note::set_base;
use super::outdated::Outdated;
use crate::delivery::Destination;
use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::secrets::{Mask, Secrets};
use crate::step::Delivery;
use crate::step::deliver::Deliverer;
use crate::store::SessionNote;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
const MAX_RETRY_TIME: Duration = Duration::from_hours(24);
/// Whoever waits for the job is answered after this long, even if the first try has not ended.
const MAX_CALLERS_WAIT: Duration = Duration::from_secs(60);
/// The limits on the files that are kept because a patch is missing or not whole.
const MAX_KEPT_CHECKOUTS: usize = 8;
const MAX_KEPT_AGE: Duration = Duration::from_hours(7 * 24);

/// What became of the work that a session had not committed.
pub enum Rescued {
    /// The session had no checkout, or never opened.
    Nothing,
    /// The changes were looked for, and are stored as far as they can be.
    Collected(Box<Delivery>),
    /// The files stay in the state directory, for this reason.
    Failed(String),
}

/// The checkouts with which the kept files are compared.
struct Commits {
    /// The commit of the session's note.
    last_known: Checkout,
    /// The last commit of the session that has landed.
    last_landed: Checkout,
    /// The paths that others have changed between the two.
    others_paths: BTreeSet<String>,
}

struct Failure {
    cause: String,
    is_retryable: bool,
}

/// `mask` is the session's own, if this process ran it. Returns `None` if the runner is stopping.
pub async fn rescue(runner: &Runner, job: &LiveJob, mask: Option<&Mask>) -> Option<Rescued> {
    let rescued = tokio::select! {
        biased;
        () = runner.jobs.queue.closed() => None,
        rescued = keep_trying(runner, job, mask) => Some(rescued),
        never = stop_callers_waiting(job) => match never {},
    };
    let id = job.id.to_string();
    match &rescued {
        None => job.delayed.cancel(),
        Some(Rescued::Failed(cause)) => {
            tracing::error!(cause, "a session's work could not be stored; its files are kept");
            SessionNote::discard(&runner.artifacts, &id).await;
            remove_old_kept_files(runner).await;
        }
        Some(Rescued::Collected(delivery)) if delivery.outcome.is_err() => {
            // The error may quote a path, and the secrets that would mask it are no longer at hand.
            tracing::error!(job = id, "a session's patch is not whole; its files are kept");
            SessionNote::discard(&runner.artifacts, &id).await;
            remove_old_kept_files(runner).await;
        }
        Some(Rescued::Nothing | Rescued::Collected(_)) => {
            SessionNote::discard(&runner.artifacts, &id).await;
            runner.sandboxes.discard_kept_checkout(&id).await;
        }
    }
    rescued
}

/// Deletes the files of ended sessions that are past their age, or beyond their number.
pub async fn remove_old_kept_files(runner: &Runner) {
    let mut kept = runner.sandboxes.kept_checkouts_newest_first().await;
    kept.retain(|(job_id, _age)| runner.jobs.get(job_id).is_none());
    for (index, (job_id, age)) in kept.into_iter().enumerate() {
        if index >= MAX_KEPT_CHECKOUTS || age > MAX_KEPT_AGE {
            tracing::warn!(
                job = job_id,
                "the files of a session whose patch is not whole are removed"
            );
            runner.sandboxes.discard_kept_checkout(&job_id).await;
        }
    }
}

async fn stop_callers_waiting(job: &LiveJob) -> std::convert::Infallible {
    sleep(MAX_CALLERS_WAIT).await;
    job.delayed.cancel();
    std::future::pending().await
}

async fn keep_trying(runner: &Runner, job: &LiveJob, mask: Option<&Mask>) -> Rescued {
    let began = Instant::now();
    let mut delay = FIRST_RETRY_DELAY;
    loop {
        let Failure { cause, is_retryable } = match Box::pin(try_once(runner, job, mask)).await {
            Ok(rescued) => return rescued,
            Err(failure) => failure,
        };
        if !is_retryable || began.elapsed() > MAX_RETRY_TIME {
            return Rescued::Failed(cause);
        }
        tracing::warn!(job = %job.id, cause, "a session's work is not stored yet");
        job.delayed.cancel();
        sleep(delay).await;
        delay = MAX_RETRY_DELAY.min(delay * 2);
    }
}

async fn try_once(runner: &Runner, job: &LiveJob, mask: Option<&Mask>) -> Result<Rescued, Failure> {
    let id = job.id.to_string();
    let kept = runner.sandboxes.kept_checkout(&id).await;
    let note = SessionNote::read(&runner.artifacts, &id).await.map_err(permanent)?;
    let (Some(kept), Some(mut note)) = (kept, note) else { return Ok(Rescued::Nothing) };
    let _turn = runner.sessions.rescues.acquire().await;

    let policy = runner.policy();
    let (connection, team) = policy.connection(&note.facts.connection).map_err(permanent)?;
    if team.name() != note.facts.team {
        return Err(permanent("its connection has moved to another team"));
    }
    // Without its secrets, the patch could show them.
    let secrets = match mask {
        Some(_) => Secrets::default(),
        None => Secrets::read(team, note.facts.secrets.clone()).await.map_err(temporary)?,
    };
    if mask.is_none() && secrets.digest(&id) != note.secrets_digest {
        return Err(permanent(
            "one of its secrets has been changed, so the old value cannot be masked",
        ));
    }
    let mask = mask.unwrap_or(secrets.mask());
    let branch = &Branch::parse(&note.branch).map_err(permanent)?;
    let to = Destination { runner, job, policy: &policy, team, connection, branch, mask };

    let fetch = async {
        let checkout = check_out_again(to, &policy, &note, &kept).await?;
        follow_landed_commits(checkout, &mut note).await
    };
    let commits = timeout(to.git_timeout(), fetch).await;
    let commits = commits.map_err(|_| temporary("the repository was not fetched in time"))??;
    if let Some(base) = &note.facts.base {
        job.set_base_sha(base);
    }
    let changes = collect_kept(to, &note, &kept, commits).await?;

    let head = runner.audit.head().await;
    let audit_entry = AuditEntry { seq: head.seq, hash: head.hash };
    let facts = StepFacts { audit_entry, ..note.facts.clone() };
    let delivery = changes.store(Deliverer { to, plan: &note.plan, facts }).await;
    match &delivery.outcome {
        Err(error) if error.is_retryable() => Err(temporary(mask.text(&error.to_string()))),
        _ => Ok(Rescued::Collected(Box::new(delivery))),
    }
}

/// Returns what the session had at its last commit. The files of that checkout are not used.
async fn check_out_again(
    to: Destination<'_>,
    policy: &Arc<Policy>,
    note: &SessionNote,
    kept: &KeptCheckout,
) -> Result<Checkout, Failure> {
    let Destination { runner, job, connection, branch, .. } = to;
    if kept.is_overlay() && !runner.sandboxes.supports_overlays() {
        return Err(permanent("its checkout was an overlay, and this runner has none"));
    }
    let kind = if kept.is_overlay() { CheckoutKind::Overlay } else { CheckoutKind::Plain };
    let owner = User::for_step(None).as_owner().map(|(uid, gid)| Owner { uid, gid });
    let first_commit = note.first_commit.as_deref();
    let Job { git_ref, history, lfs, submodules, .. } = job.record();
    // A session that had no branch is named after its commit.
    let (lookup, start) = if first_commit == Some(branch.as_str()) {
        (RefLookup::AnyRevision, Start::Tip)
    } else {
        (
            RefLookup::BranchOrNew,
            Start::of_earlier_job(note.first_commit.clone(), git_ref.is_some()),
        )
    };
    let contents = Contents { history, lfs, submodules: submodules.map(|_| policy.clone()) };
    let request = CheckoutRequest {
        connection: connection.clone(),
        name: branch.clone(),
        lookup,
        start,
        contents,
    };
    let prepared = runner.repos.prepare(&request, kind, owner).await?;

    let unused = kept.directory().join("fresh");
    let of_an_earlier_try = unused.clone();
    run_blocking_io(move || remove_tree(&of_an_earlier_try)).await.map_err(temporary)?;
    let checkout = prepared.move_to(&unused).await?;
    match note.facts.base.as_deref().filter(|base| Some(*base) != first_commit) {
        Some(last_commit) => Ok(checkout.advance_to(last_commit).await?.checkout),
        None => Ok(checkout),
    }
}

/// The session may not have heard that its last push landed, or that its stored patch was pushed.
async fn follow_landed_commits(
    last_known: Checkout,
    note: &mut SessionNote,
) -> Result<Commits, Failure> {
    let mut last_landed = last_known.clone();
    let mut others_paths = BTreeSet::new();
    while let Some(commit) = landed_commit(&last_landed, &note.facts.job_id).await? {
        let Advanced { checkout, others_work, .. } = last_landed.advance_to(&commit).await?;
        others_paths.extend(others_work.updates.iter().map(path_of));
        set_base(note, &commit);
        last_landed = checkout;
    }
    Ok(Commits { last_known, last_landed, others_paths })
}

async fn collect_kept(
    to: Destination<'_>,
    note: &SessionNote,
    kept: &KeptCheckout,
    commits: Commits,
) -> Result<LastChanges, Failure> {
    let parse_all = |globs: &Vec<String>| globs.iter().map(|it| PathGlob::parse(it)).collect();
    let globs = note.paths.as_ref().map(parse_all).transpose().map_err(permanent)?;
    let selection = Selection { globs, tracked_only: note.tracked_only, ..Selection::default() };

    if let Some(workspace) = kept.workspace() {
        let files = workspace.path().join(CHECKOUT_DIRECTORY);
        return Ok(compare(to.policy, note, &selection, commits, &workspace, files).await);
    }
    // Only a sandbox can have an overlay or a disk. Nothing runs in this one, and its image has no files.
    let mut sandbox = to.runner.sandboxes.start_empty().await?;
    run_blocking_in_place(|| sandbox.take_kept(kept)).map_err(|cause| match cause.kind() {
        ErrorKind::InvalidData | ErrorKind::PermissionDenied => permanent(cause),
        _ => temporary(cause),
    })?;
    let mut files = sandbox.workspace().join(CHECKOUT_DIRECTORY);
    if let Some(layers) = commits.last_landed.lower_layers() {
        sandbox.mount_overlay(layers).await?;
        files = sandbox.overlay_upper();
    }
    let stopped = sandbox.finish_set_up().stop().await.stopped;
    let stopped =
        stopped.map_err(|_| temporary("the sandbox that was to read its files was lost"))?;
    let collected =
        compare(to.policy, note, &selection, commits, &stopped.workspace(), files).await;

    // The files go back to where they were kept, until the patch has been stored.
    drop(stopped);
    to.runner.sandboxes.kept_checkout(&note.facts.job_id).await;
    Ok(collected)
}

/// `files` is where the checkout's files are in `workspace`.
async fn compare(
    policy: &Policy,
    note: &SessionNote,
    selection: &Selection,
    commits: Commits,
    workspace: &StoppedWorkspace<'_>,
    files: PathBuf,
) -> LastChanges {
    let last_known = commits.last_known.found_at(files.clone());
    let last_landed = commits.last_landed.found_at(files);
    let mut outdated =
        Outdated { edited: note.not_updated.clone(), untouched: note.being_updated.clone() };
    outdated.add(commits.others_paths, &last_known, policy, workspace).await;
    LastChanges::collect(policy, &last_landed, workspace, selection, &outdated).await
}

fn permanent(cause: impl Display) -> Failure {
    Failure { cause: cause.to_string(), is_retryable: false }
}

fn temporary(cause: impl Display) -> Failure {
    Failure { cause: cause.to_string(), is_retryable: true }
}

impl From<CheckoutError> for Failure {
    fn from(error: CheckoutError) -> Self {
        // An operator can mend a refused key too, and nobody is there to ask again.
        let is_retryable = error.retryable() || error.is_of_a_server();
        Self { is_retryable, cause: error.to_string() }
    }
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        temporary(error)
    }
}
