//! The open stage: get a sandbox, and put the repository's files in its workspace.
//!
//! Nothing hostile has run yet. Getting a sandbox, fetching and moving the files are all given up
//! as soon as the job is told to stop.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use sandstep_checkout::{
    Checkout, CheckoutError, CheckoutKind, CheckoutRequest, Contents, Owner, Prepared, Start,
    StorageError,
};
use sandstep_policy::{AllowedImage, Branch};
use sandstep_sandbox::{
    CHECKOUT_DIRECTORY, Image, SandboxError, Shape, Taken, UnusedSandbox, User,
};
use sandstep_state::ballast;
use sandstep_state::blocking::run_blocking_in_place;
use tokio::time::timeout;

use super::context::StepContext;
use super::error::{OpenError, StepError};
use super::services;
use crate::admit::AdmittedService;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// A sandbox that has been chosen for a step, and has run nothing yet.
pub struct Opened {
    pub sandbox: UnusedSandbox,
    /// One for each of the step's services, in their order.
    pub service_sandboxes: Vec<UnusedSandbox>,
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
    let request = context.step.checkout_request(revision);
    let fetching = fetch(context, &request).inspect_ok(|_files| context.job.note_fetched());
    let both = async { tokio::try_join!(take_sandbox(context), fetching) };
    Ok(context.job.unless_told_to_stop(both).await??)
}

/// Fetches `branch` with no `ref`, submodules or LFS content. Returns `None` if that fails, or if it is
/// all that the step asks for anyway.
pub async fn files_of_branch_alone(
    context: StepContext<'_>,
    branch: &Branch,
) -> Result<Option<Prepared>, StepError> {
    let request = context.step.checkout_request(branch);
    if matches!(request.start, Start::Tip)
        && !request.contents.lfs
        && request.contents.submodules.is_none()
    {
        return Ok(None);
    }
    let request = CheckoutRequest { start: Start::Tip, contents: Contents::default(), ..request };
    Ok(context.job.unless_told_to_stop(Box::pin(fetch(context, &request))).await?.ok())
}

async fn fetch(context: StepContext<'_>, request: &CheckoutRequest) -> Result<Prepared, OpenError> {
    let owner = user(context).as_owner().map(|(uid, gid)| Owner { uid, gid });
    within_git_timeout(
        context,
        context.runner.repos.prepare(request, checkout_kind(context), owner),
    )
    .await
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
    context.job.set_submodules(files.submodule_connections());
    Ok(context.job.unless_told_to_stop(move_files_in(context, opened, files)).await??)
}

async fn move_files_in(
    context: StepContext<'_>,
    mut opened: Opened,
    files: Prepared,
) -> Result<(Opened, Checkout), OpenError> {
    // The sandbox may have died during a slow fetch.
    if !(opened.sandbox.is_alive() && opened.service_sandboxes.iter().all(UnusedSandbox::is_alive))
    {
        drop(opened);
        opened = take_sandbox(context).await?;
    }

    // The history in `.git` includes other branches, so the step is not charged for it.
    let max_bytes = opened.max_workspace_bytes.saturating_add(files.history_bytes());
    opened = with_workspace_limit(context, opened, max_bytes).await?;

    let destination = match checkout_kind(context) {
        CheckoutKind::Plain => opened.sandbox.workspace().join(CHECKOUT_DIRECTORY),
        CheckoutKind::Overlay => opened.sandbox.overlay_upper(),
    };
    let checkout = match files.move_to(&destination).await {
        // Such a disk was empty, so another try would fill it too.
        Err(CheckoutError::Storage(StorageError::Io(error)))
            if error.kind() == ErrorKind::StorageFull && opened.sandbox.has_own_disk() =>
        {
            return Err(OpenError::CheckoutTooLarge(max_bytes));
        }
        moved => moved?,
    };
    if let Some(layers) = checkout.lower_layers() {
        opened.sandbox.mount_overlay(layers).await?;
    }
    Ok((opened, checkout))
}

/// Sets the limit. If the sandbox's own disk was made for another limit, the sandbox is replaced.
async fn with_workspace_limit(
    context: StepContext<'_>,
    mut opened: Opened,
    max_bytes: u64,
) -> Result<Opened, SandboxError> {
    opened.max_workspace_bytes = max_bytes;
    if !opened.sandbox.is_sized_for(max_bytes) {
        let shape = opened.sandbox.shape().clone();
        drop(opened.sandbox);
        opened.sandbox = context.runner.sandboxes.start_sized_for(shape, max_bytes).await?;
        opened.was_warm = false;
        name_services(context, &opened.sandbox)?;
    }
    Ok(opened)
}

fn name_services(context: StepContext<'_>, sandbox: &UnusedSandbox) -> Result<(), SandboxError> {
    let services = context.step.services();
    if services.is_empty() {
        return Ok(());
    }
    let hosts = services::hosts(services);
    run_blocking_in_place(|| sandbox.set_hosts(&hosts)).map_err(SandboxError::Storage)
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

/// Gets the sandboxes of the step and of its services, all at the same time.
async fn take_sandbox(context: StepContext<'_>) -> Result<Opened, OpenError> {
    if run_blocking_in_place(|| ballast::only_records_fit(context.runner.artifacts.directory())) {
        return Err(SandboxError::Storage(ErrorKind::StorageFull.into()).into());
    }
    let services = context.step.services();
    let for_services =
        try_join_all(services.iter().map(|service| take_for_service(context, service)));
    let (taken, service_sandboxes) = tokio::try_join!(take_for_step(context), for_services)?;
    name_services(context, &taken.sandbox)?;

    let Taken { sandbox, was_warm } = taken;
    let max_workspace_bytes = context.limits().workspace_bytes;
    let opened = Opened { sandbox, service_sandboxes, was_warm, max_workspace_bytes };
    // A sandbox from the pool may be older than the policy.
    Ok(with_workspace_limit(context, opened, max_workspace_bytes).await?)
}

/// Resolves the allowed image name to an id, and gets a sandbox of exactly that id.
async fn take_for_step(context: StepContext<'_>) -> Result<Taken, OpenError> {
    let StepContext { runner, job, step, .. } = context;
    let image = find_image(context, step.image()).await?;
    job.set_image(&image);

    let shape = Shape {
        image,
        user: user(context),
        // A step reaches its services through the relay, even if it has no other network.
        egress: step.egress().is_some() || !step.services().is_empty(),
        is_service: false,
        memory: step.memory(),
        millicpus: step.millicpus(),
        pids: context.limits().pids,
    };
    Ok(runner.pool.take(&sandstep_sandbox::name_in_pool(step.image()), shape).await?)
}

async fn take_for_service(
    context: StepContext<'_>,
    service: &AdmittedService,
) -> Result<UnusedSandbox, OpenError> {
    let StepContext { runner, job, step, .. } = context;
    let image = find_image(context, &service.image).await?;
    job.set_service_image(&service.fields.name, &image);

    let shape = Shape {
        image,
        user: User::for_step(service.image.user()),
        egress: false,
        is_service: true,
        memory: service.memory,
        millicpus: step.millicpus(),
        pids: context.limits().pids,
    };
    // Services do not use the pool, where they would take the places of other steps' sandboxes.
    let started = runner.sandboxes.start_sized_for(shape, context.limits().workspace_bytes).await;
    started.map_err(|error| match error {
        SandboxError::ImageUnusable(cause) => {
            SandboxError::ImageUnusable(format!("{cause} (in service {:?})", service.fields.name))
                .into()
        }
        other => other.into(),
    })
}

/// Finds or pulls an image. If that takes long, the job's followers hear how far it is.
async fn find_image(
    context: StepContext<'_>,
    allowed: &AllowedImage,
) -> Result<Arc<Image>, OpenError> {
    let StepContext { runner, job, .. } = context;
    let pull_timeout = context.limits().pull_timeout;
    let mut finding = pin!(runner.sandboxes.find_or_pull_image(allowed, pull_timeout));
    loop {
        if let Ok(found) = timeout(PROGRESS_INTERVAL, &mut finding).await {
            return Ok(found?);
        }
        let name = allowed.reference();
        if let Some(stage) = runner.sandboxes.image_progress(allowed) {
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
