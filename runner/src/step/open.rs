//! The open stage: get a sandbox, and put the repository's files in its workspace.
//!
//! Nothing hostile has run yet. Getting a sandbox, fetching and moving the files are all given up
//! as soon as the job is told to stop.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sandstep_checkout::{Checkout, CheckoutError, CheckoutKind, Owner, Prepared, RefLookup};
use sandstep_policy::Branch;
use sandstep_sandbox::{CHECKOUT_DIRECTORY, Image, Shape, UnusedSandbox, User};
use tokio::time::timeout;

use super::context::StepContext;
use super::error::{OpenError, StepError};

/// The name of a shell step's home directory in the workspace.
pub const HOME_DIRECTORY: &str = "home";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// A sandbox that has been chosen for a step, and has run nothing yet.
pub struct Opened {
    pub sandbox: UnusedSandbox,
    /// Whether the sandbox was ready in the pool.
    pub was_warm: bool,
    /// How large the workspace may grow while the command runs.
    pub max_workspace_bytes: u64,
}

/// Gets a sandbox for a step that has no checkout.
pub async fn sandbox_alone(context: StepContext<'_>) -> Result<Opened, StepError> {
    Ok(context.job.unless_told_to_stop(take_sandbox(context)).await??)
}

/// Gets a sandbox and fetches the files of `revision`, both at the same time.
pub async fn sandbox_and_files(
    context: StepContext<'_>,
    revision: &Branch,
) -> Result<(Opened, Prepared), StepError> {
    let step = context.step;
    let lookup = step.work().lookup();
    let kind = checkout_kind(context);
    let owner = user(context).as_owner().map(|(uid, gid)| Owner { uid, gid });
    let repos = &context.runner.repos;
    let connection = step.connection();
    let start = step.work().as_session().and_then(|session| session.start.as_ref());
    let fetch = async {
        match start.filter(|start| lookup == RefLookup::BranchOrNew && start.is_at_a_commit()) {
            Some(start) => {
                repos
                    .prepare_as_of(
                        connection,
                        revision,
                        start.commit.as_deref(),
                        step.history(),
                        kind,
                        owner,
                    )
                    .await
            }
            None => repos.prepare(connection, revision, lookup, step.history(), kind, owner).await,
        }
    };
    let both =
        async { tokio::try_join!(take_sandbox(context), within_git_timeout(context, fetch)) };
    Ok(context.job.unless_told_to_stop(both).await??)
}

/// Moves the fetched files into the sandbox's workspace.
pub async fn add_checkout(
    context: StepContext<'_>,
    opened: Opened,
    files: Prepared,
) -> Result<(Opened, Checkout), StepError> {
    if let Some(commit) = files.commit() {
        context.job.set_base_sha(&commit);
    }
    Ok(context.job.unless_told_to_stop(move_files_in(context, opened, files)).await??)
}

async fn move_files_in(
    context: StepContext<'_>,
    mut opened: Opened,
    files: Prepared,
) -> Result<(Opened, Checkout), OpenError> {
    // The sandbox may have died during a slow fetch.
    if !opened.sandbox.is_alive() {
        drop(opened);
        opened = take_sandbox(context).await?;
    }

    let destination = match checkout_kind(context) {
        CheckoutKind::Plain => opened.sandbox.workspace().join(CHECKOUT_DIRECTORY),
        CheckoutKind::Overlay => opened.sandbox.overlay_upper(),
    };
    let checkout = files.move_to(&destination).await?;
    if let Some(layers) = checkout.lower_layers() {
        opened.sandbox.mount_overlay(layers).await?;
    }

    // The history in `.git` includes other branches, so the step is not charged for it.
    opened.max_workspace_bytes =
        opened.max_workspace_bytes.saturating_add(checkout.history_bytes());
    Ok((opened, checkout))
}

fn checkout_kind(context: StepContext<'_>) -> CheckoutKind {
    if context.runner.sandboxes.supports_overlays() {
        CheckoutKind::Overlay
    } else {
        CheckoutKind::Plain
    }
}

fn user(context: StepContext<'_>) -> User {
    User::for_step(context.step.image().user())
}

/// Resolves the allowed image name to an id, and gets a sandbox of exactly that id.
async fn take_sandbox(context: StepContext<'_>) -> Result<Opened, OpenError> {
    let StepContext { runner, job, step, .. } = context;
    let limits = context.limits();

    let image = find_image(context).await?;
    job.set_image(&image);

    let shape = Shape {
        image,
        user: user(context),
        egress: step.egress().is_some(),
        memory: step.memory(),
        millicpus: step.millicpus(),
        pids: limits.pids,
    };
    let image_name = step.image().reference().to_string();
    let taken = runner.pool.take(&image_name, shape).await?;
    Ok(Opened {
        sandbox: taken.sandbox,
        was_warm: taken.was_warm,
        max_workspace_bytes: limits.workspace_bytes,
    })
}

/// Finds or pulls the step's image. If that takes long, the job's followers hear how far it is.
async fn find_image(context: StepContext<'_>) -> Result<Arc<Image>, OpenError> {
    let StepContext { runner, job, step, .. } = context;
    let pull_timeout = context.limits().pull_timeout;
    let mut finding = pin!(runner.sandboxes.find_or_pull_image(step.image(), pull_timeout));
    loop {
        if let Ok(found) = timeout(PROGRESS_INTERVAL, &mut finding).await {
            return Ok(found?);
        }
        let name = step.image().reference();
        if let Some(stage) = runner.sandboxes.image_progress(name) {
            job.feed().announce_progress(format!("image {name}: {stage}"));
        }
    }
}

/// Limits the whole time of a fetch. The socket's own timeout is not enough, because a server that
/// sends a byte now and then never triggers it.
pub async fn within_git_timeout<T>(
    context: StepContext<'_>,
    fetch: impl Future<Output = Result<T, CheckoutError>>,
) -> Result<T, OpenError> {
    let limit = context.limits().git_timeout;
    match timeout(limit, fetch).await {
        Ok(fetched) => Ok(fetched?),
        Err(_elapsed) => {
            let connection = context.step.connection().name.clone();
            Err(OpenError::FetchTimedOut { connection, limit })
        }
    }
}
