//! A shell step's result: the JSON that its command wrote to the file `$SANDSTEP_OUTPUT`.
//!
//! The file is beside the checkout, so it is never committed. It is hostile, and is read only once the
//! sandbox has stopped. It is checked before the push, since a step with a bad result pushes nothing.
//!
//! Only one large result may be in memory at a time. A push can take long, so meanwhile the result
//! waits in the spool.
//!
//! A retry that finds the step's commit on the branch runs no command. For its sake, a step that has a
//! key stores a copy of its result before it pushes, and the commit names the job.

use std::io::{self, ErrorKind, Read};

use sandstep_checkout::WorkspaceFiles;
use sandstep_policy::format_size;
use sandstep_protocol::{Json, JsonError};
use sandstep_provenance::trailer;
use sandstep_sandbox::{StoppedWorkspace, WORKSPACE};
use sandstep_state::blocking::run_blocking_io;
use uuid::Uuid;

use super::context::StepContext;
use crate::delivery::RESULT_TRAILER;
use crate::store::{CommitPlan, Payload, block_in_place_if_large};

pub const VARIABLE: &str = "SANDSTEP_OUTPUT";
const FILE_NAME: &str = "sandstep-output.json";
/// The version of a stored copy, which is a line with the version and the key, and then the JSON.
const COPY_VERSION: u32 = 1;

/// A step's result, with secrets masked. It is `None` if the command wrote nothing.
pub type ShellResult<T = Json> = Result<Option<T>, ResultFileError>;

/// Why a step that wrote the file has no result. No message quotes the file.
#[derive(Debug, thiserror::Error)]
pub enum ResultFileError {
    #[error("${VARIABLE} is a link, a directory or a special file; write a regular file there")]
    NotRegular,
    #[error("${VARIABLE} is over the limit of {} (limits.result_bytes)", format_size(*.0))]
    TooLarge(u64),
    #[error("${VARIABLE} does not hold one JSON value in UTF-8 ({0})")]
    NotJson(#[from] JsonError),
    #[error("${VARIABLE} could not be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("an earlier try pushed the commit, and this runner does not have that try's result")]
    OfEarlierTry,
}

pub fn path_in_sandbox() -> String {
    format!("{WORKSPACE}/{FILE_NAME}")
}

/// Reads, checks and masks the file.
pub async fn read(
    context: StepContext<'_>,
    workspace: &StoppedWorkspace<'_>,
) -> ShellResult<Payload> {
    let files = WorkspaceFiles::all(workspace)?;
    let file = match run_blocking_io(move || files.open_at_top(FILE_NAME)).await {
        Ok(Some(file)) => file,
        Ok(None) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            return Err(ResultFileError::NotRegular);
        }
        Err(error) => return Err(error.into()),
    };
    // The size is checked before anything is read, because a sparse file costs a step nothing.
    let size = file.metadata()?.len();
    let limit = context.limits().result_bytes;
    if size > limit {
        return Err(ResultFileError::TooLarge(limit));
    }

    let spool = context.runner.artifacts.spool();
    let _permit = spool.permit_to_load(size).await;
    let read_all = move || {
        let mut text = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut text).map(|_| text)
    };
    let text = run_blocking_io(read_all).await?;
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    let masked = block_in_place_if_large(size, || {
        let value = Json::parse(&text);
        drop(text);
        value.map(|value| context.mask().json(value))
    })?;
    Ok(Some(spool.hold(masked.as_str().as_bytes()).await))
}

/// Brings a result into memory. For a large one that takes a permit, which the job then holds until
/// its answer has been stored.
pub async fn load(context: StepContext<'_>, result: ShellResult<Payload>) -> ShellResult {
    let Some(payload) = result? else { return Ok(None) };
    if let Some(permit) = context.runner.artifacts.spool().permit_to_load(payload.length()).await {
        context.job.hold_result_permit(permit);
    }
    let text = payload.load().await?;
    Ok(Some(block_in_place_if_large(payload.length(), || Json::parse(&text))?))
}

/// Lets a retry that finds the planned commit find the result too.
pub async fn keep_for_retry(
    context: StepContext<'_>,
    plan: &mut CommitPlan,
    result: &ShellResult<Payload>,
) {
    let Some(key) = &plan.key else { return };
    let stored = match result {
        Ok(None) => return,
        Ok(Some(payload)) => store_copy(context, key, payload).await,
        Err(_) => Ok(()),
    };
    // The push may still save the work. A retry then says that the result is missing.
    if let Err(error) = stored {
        tracing::warn!(%error, "the copy of the step's result is not stored");
    }
    plan.result_job = Some(context.job.id.to_string());
}

async fn store_copy(context: StepContext<'_>, key: &str, result: &Payload) -> io::Result<()> {
    let artifacts = context.runner.artifacts.clone();
    let _permit = artifacts.spool().permit_to_load(result.length()).await;
    let mut copy = first_line(key).into_bytes();
    copy.extend_from_slice(&result.load().await?);
    let job_id = context.job.id;
    run_blocking_io(move || artifacts.write_result_copy_blocking(job_id, &copy)).await
}

/// The result of the try that pushed the commit with this message, under the key of `plan`.
pub async fn of_earlier_try(
    context: StepContext<'_>,
    plan: &CommitPlan,
    message: &str,
) -> ShellResult<Payload> {
    let Some(job_id) = trailer::find(message, RESULT_TRAILER) else { return Ok(None) };
    let job_id: Uuid = job_id.parse().map_err(|_| ResultFileError::OfEarlierTry)?;
    let artifacts = context.runner.artifacts.clone();
    let copy = run_blocking_io(move || artifacts.open_result_copy_blocking(job_id)).await?;

    // Whoever can push can name any job in a message, so the copy must be for this very key.
    let expected = first_line(plan.key.as_deref().unwrap_or_default());
    let length = expected.len() as u64;
    match copy {
        Some(copy) if copy.length() > length && copy.part(0..length).load().await? == expected => {
            Ok(Some(copy.after(expected.len())))
        }
        _ => Err(ResultFileError::OfEarlierTry),
    }
}

fn first_line(key: &str) -> String {
    format!("{COPY_VERSION} {key}\n")
}
