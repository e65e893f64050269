//! Getting a step's sandbox and files.

use futures_util::future::OptionFuture;
use sandstep_checkout::{Checkout, CheckoutError, Owner, Prepared};
use sandstep_protocol::{ApiError, ErrorCode, Phase};
use sandstep_sandbox::{Command, Sandbox, SandboxError, Shape, User, grant_extra_space};

use super::Task;
use super::environment::command;
use super::verdict::NO_SANDBOX;
use crate::store::StoreError;

const NAMED_LEFT_OUT: usize = 200;
/// The checkout's name in the workspace.
pub const CHECKOUT: &str = "repo";
/// A shell step's home directory in the workspace.
pub const HOME: &str = "home";

/// A step that only needs starting.
pub struct Ready {
    pub sandbox: Sandbox,
    /// The sandbox was waiting.
    pub warm: bool,
    pub command: Command,
}

/// A sandbox and files that have not met yet.
pub struct Gathered {
    sandbox: (Sandbox, bool),
    pub files: Option<Prepared>,
}

/// Gets both at once. An error that has the exit code [`NO_SANDBOX`] is the step's failure, not
/// the runner's.
pub async fn gather(task: Task<'_>) -> Result<Gathered, ApiError> {
    let Task { runner, job, step, .. } = task;
    job.enter_phase(Phase::Prepare);
    let files = async {
        let prepare = |name| runner.repos.prepare(step.connection(), name, step.work().lookup());
        let files = step.work().branch().map(prepare);
        within_git_timeout(task, async { OptionFuture::from(files).await.transpose() }).await
    };
    let both = async { tokio::try_join!(sandbox(task), files) };
    let (sandbox, files) = job.unless_stopped(both).await??;
    Ok(Gathered { sandbox, files })
}

impl Gathered {
    pub async fn assemble(self, task: Task<'_>) -> Result<(Ready, Option<Checkout>), ApiError> {
        if let Some(commit) = self.files.as_ref().and_then(Prepared::commit) {
            task.job.set_base_sha(&commit);
        }
        task.job
            .unless_stopped(async {
                // A fetch can take long enough for the sandbox to die meanwhile.
                let alive = self.sandbox.0.is_alive();
                let (sandbox, warm) = if alive { self.sandbox } else { sandbox(task).await? };
                let (place, owner) =
                    (sandbox.workspace().join(CHECKOUT), sandbox.shape().user.as_owner());
                let owner = owner.map(|(uid, gid)| Owner { uid, gid });
                let checkout =
                    OptionFuture::from(self.files.map(|files| files.move_to(&place, owner))).await;
                let checkout = checkout.transpose().map_err(no_checkout)?;
                if let Some(checkout) = &checkout {
                    // Other branches are in that history, and none of it is the step's doing.
                    grant_extra_space(&sandbox.workspace(), checkout.history_bytes())
                        .map_err(StoreError::Io)?;
                }
                let command = command(task, &sandbox)?;
                Ok((Ready { sandbox, warm, command }, checkout))
            })
            .await?
    }
}

async fn sandbox(Task { runner, job, step, .. }: Task<'_>) -> Result<(Sandbox, bool), ApiError> {
    let image = step.image();
    let limits = step.policy().limits();
    let found = runner.engine.image(image, limits.pull_timeout).await.map_err(no_sandbox)?;
    job.set_image(&found);
    let shape = Shape {
        image: found,
        user: User::for_step(image.user()),
        egress: step.egress().is_some(),
        memory: step.memory(),
        millicpus: step.millicpus(),
        pids: limits.pids,
    };
    runner.pool.take(&image.reference().to_string(), shape).await.map_err(no_sandbox)
}

pub fn no_sandbox(error: SandboxError) -> ApiError {
    let (code, exit_code) = match error {
        SandboxError::DockerDown(_) => (ErrorCode::DockerUnavailable, None),
        SandboxError::Storage(_) => (ErrorCode::StorageFailed, None),
        SandboxError::ImageUnavailable { .. } => (ErrorCode::ImageUnavailable, Some(NO_SANDBOX)),
        _ => (ErrorCode::SandboxFailed, Some(NO_SANDBOX)),
    };
    let failure = ApiError::new(code, &error);
    let retryable = match error {
        SandboxError::ImageUnavailable { may_pass, .. } => may_pass,
        // A new sandbox has its limits again.
        SandboxError::LimitLifted(_) => true,
        _ => failure.retryable,
    };
    ApiError { exit_code, retryable, ..failure }
}

/// A server that sends a byte now and then is never silent for long enough to be given up on.
pub async fn within_git_timeout<T>(
    Task { step, .. }: Task<'_>,
    fetch: impl Future<Output = Result<T, CheckoutError>>,
) -> Result<T, ApiError> {
    let limit = step.policy().limits().git_timeout;
    let Ok(fetched) = tokio::time::timeout(limit, fetch).await else {
        let (name, seconds) = (&step.connection().name, limit.as_secs());
        let message = format!(
            "cannot fetch from connection {name:?} within {seconds} s (limits.git_timeout); check \
             the git server"
        );
        return Err(ApiError {
            retryable: true,
            ..ApiError::new(ErrorCode::CheckoutFailed, message)
        });
    };
    fetched.map_err(no_checkout)
}

fn no_checkout(error: CheckoutError) -> ApiError {
    let code = match error {
        CheckoutError::Storage(_) => ErrorCode::StorageFailed,
        _ => ErrorCode::CheckoutFailed,
    };
    ApiError { retryable: error.retryable(), ..ApiError::new(code, error) }
}

/// The submodules and LFS files that the checkout lacks.
pub fn left_out(checkout: Option<&Checkout>) -> Vec<String> {
    let Some(lacking) = checkout.map(Checkout::left_out) else { return Vec::new() };
    let mut paths = lacking.submodules.iter().chain(&lacking.lfs);
    let mut named: Vec<String> = paths.by_ref().take(NAMED_LEFT_OUT).cloned().collect();
    named.extend(Some(paths.count()).filter(|&more| more > 0).map(|more| format!("({more} more)")));
    named
}
