//! Puts the end of a session in the API's terms.
//!
//! A session that was closed or ran out of time has a shell step's answer, which passes if all of its
//! work is stored. Any other end is an error. Either way, the job has the patch.

use sandstep_protocol::{ApiError, ErrorCode, SessionEnd, ShellOutput};
use sandstep_sandbox::DiskLimit;

use super::answer::{Answer, AuditFacts, base_sha, step_error, usage_of};
use super::explain::workspace_is_full;
use super::shell::unselected_paths;
use super::step_errors::{
    from_interruption, from_sandbox_error, from_service_failure, from_step_error,
};
use super::store_errors::from_store_error;
use crate::jobs::StopReason;
use crate::session::{End, Rescued, Session, SessionRun};
use crate::step::deliver::DeliveryError;
use crate::step::{Interruption, StepContext, StepError};

const RUNNER_STOPPED: &str = "the runner stopped, and the session ended with it";
const FILES_ARE_KEPT: &str =
    "its files stay in kept/ of the runner's state directory for up to 7 days";

pub fn session_not_opened(context: StepContext<'_>, error: &StepError) -> ApiError {
    step_error(context, from_step_error(error))
}

pub fn session_answer(run: SessionRun) -> Result<Answer, ApiError> {
    let SessionRun { session, work, egress, counters, was_warm, kept, cache } = run;
    let job = &session.job;
    let mask = session.mask();
    let usage = usage_of(job, counters, was_warm);
    let shortfall = shortfall(&work).map(|text| mask.text(&text));
    let with_shortfall = |text: String| match &shortfall {
        Some(shortfall) => format!("{text}; {shortfall}"),
        None => text,
    };

    let (session_end, how_it_ended) = match ordinary_end(&session) {
        Ok(end) => end,
        Err(error) => {
            return Err(ApiError {
                message: with_shortfall(mask.text(&error.message)),
                base_sha: base_sha(job).map(Into::into),
                usage: Some(usage.into()),
                egress: Some(egress.into()),
                artifacts: kept.files,
                artifact_notes: kept.notes,
                ..*error
            });
        }
    };

    let stored = job.artifact_ids();
    let mut output = ShellOutput {
        passed: shortfall.is_none(),
        persisted: shortfall.is_none(),
        summary: how_it_ended.clone(),
        session_end: Some(session_end),
        base_sha: base_sha(job),
        artifact_id: stored.log,
        patch_artifact_id: stored.patch,
        patch_sha256: job.with_record(|record| record.patch_sha256.clone()),
        artifacts: kept.files,
        artifact_notes: kept.notes,
        cache,
        job_id: job.id.to_string(),
        usage,
        egress: egress.clone(),
        ..ShellOutput::default()
    };
    if let Rescued::Collected(delivery) = &work {
        output.files_changed = delivery.changed_paths.iter().map(|path| mask.text(path)).collect();
        output.not_committed = unselected_paths(&delivery.unselected, mask);
    }
    if let Some(patch) = &output.patch_artifact_id {
        output.summary += &format!("; the work that was not committed is stored as {patch}");
    }
    output.summary = with_shortfall(output.summary);
    let facts =
        AuditFacts { reason: Some(with_shortfall(how_it_ended)), egress, ..Default::default() };
    Answer::new(output.passed, &output, facts)
}

/// The error of a session that was open when the runner crashed.
pub fn crashed_session(work: &Rescued) -> ApiError {
    // The session's secrets are not at hand, so this cannot quote a path of its choosing.
    let message = match (work, shortfall(work)) {
        (_, None) => RUNNER_STOPPED.to_owned(),
        (Rescued::Collected(delivery), Some(shortfall))
            if matches!(
                delivery.outcome,
                Err(DeliveryError::NotUpdated(_) | DeliveryError::OnlyTracked)
            ) =>
        {
            format!("{RUNNER_STOPPED}; {shortfall}")
        }
        (Rescued::Failed(_), Some(shortfall)) => format!("{RUNNER_STOPPED}; {shortfall}"),
        (_, Some(_)) => {
            format!("{RUNNER_STOPPED}; some of its changes cannot go in a patch; {FILES_ARE_KEPT}")
        }
    };
    ApiError::new(ErrorCode::Interrupted, message)
}

/// Says how the session ended, or gives the error that it ended in.
fn ordinary_end(session: &Session) -> Result<(SessionEnd, String), Box<ApiError>> {
    let error = match session.reason_to_end().unwrap_or(&End::Closed) {
        End::Closed => return Ok((SessionEnd::Closed, "the session was closed".to_owned())),
        End::Idle => {
            let seconds = session.idle_timeout.as_secs();
            let text = format!("the session ended, since nobody had used it for {seconds} s");
            return Ok((SessionEnd::Idle, text));
        }
        End::Expired => {
            return Ok((
                SessionEnd::Expired,
                "the session reached the end of its lifetime".to_owned(),
            ));
        }
        End::ShuttingDown | End::StopRequested(StopReason::Interrupted) => {
            ApiError::new(ErrorCode::Interrupted, RUNNER_STOPPED)
        }
        End::StopRequested(reason) => ApiError::from(*reason),
        End::Disk(DiskLimit::Workspace) => {
            ApiError::new(ErrorCode::WorkspaceFull, workspace_is_full(&session.admitted))
        }
        End::Disk(DiskLimit::Reserve) => from_interruption(&Interruption::DiskFull)
            .unwrap_or_else(|| ApiError::new(ErrorCode::StorageFailed, "the disk is full")),
        End::Sandbox(error) => from_sandbox_error(error),
        End::Service(failure) => from_service_failure(failure),
        End::Lost => {
            let message = "the session's container was lost: it was killed, or its backend stopped";
            ApiError::new(ErrorCode::SandboxFailed, message)
        }
        End::Log(error) => from_store_error(error),
    };
    Err(error.into())
}

/// Says which of the work is not in the patch, if any is not.
fn shortfall(work: &Rescued) -> Option<String> {
    match work {
        Rescued::Nothing => None,
        Rescued::Collected(delivery) => {
            let error = delivery.outcome.as_ref().err()?;
            Some(format!("not all of its changes are in a patch: {error}; {FILES_ARE_KEPT}"))
        }
        Rescued::Failed(cause) => {
            Some(format!("no patch could be made: {cause}; {FILES_ARE_KEPT}"))
        }
    }
}
