//! Puts a container step's outcome in the API's terms. Anything but a result is an API error.

use sandstep_policy::ImageRefusal;
use sandstep_protocol::{ApiError, ContainerOutput, ErrorCode};

use super::answer::{
    Answer, AuditFacts, base_sha, error_after_running, left_out_paths, step_error, usage,
};
use super::exit_code;
use super::explain::Ending;
use super::step_errors::{from_interruption, from_result_error, from_step_error};
use crate::admit::Admitted;
use crate::step::{ContainerRun, Interruption, SidecarFailure, StepContext, StepError};

pub fn container_answer(
    context: StepContext<'_>,
    outcome: Result<ContainerRun, StepError>,
) -> Result<Answer, ApiError> {
    let run = outcome.map_err(|error| step_error(context, from_step_error(&error)))?;
    let result = match run.result {
        Some(Ok(result)) => result,
        Some(Err(error)) => {
            return Err(error_after_running(context, run.execution, from_result_error(&error)));
        }
        None => {
            let error = why_there_is_no_result(&run, context.step);
            return Err(error_after_running(context, run.execution, error));
        }
    };

    let output = ContainerOutput {
        result: result.value,
        events: result.events,
        base_sha: base_sha(context.job),
        usage: usage(context.job, &run.execution),
        artifact_id: context.job.artifact_ids().log,
        artifacts: run.execution.kept.files,
        artifact_notes: run.execution.kept.notes,
        left_out: left_out_paths(run.left_out),
        job_id: context.job.id.to_string(),
        egress: run.execution.egress,
    };
    let facts = AuditFacts { egress: output.egress.clone(), ..AuditFacts::default() };
    let passed = true;
    Answer::new(passed, &output, facts)
}

/// The error for a container step whose image the policy does not allow.
pub fn container_image_refused(refusal: &ImageRefusal) -> ApiError {
    let error = ApiError::new(ErrorCode::ImageNotAllowed, refusal);
    ApiError { exit_code: Some(exit_code::IMAGE_REFUSED), ..error }
}

fn why_there_is_no_result(run: &ContainerRun, step: &Admitted) -> ApiError {
    let interruption = run.execution.interruption.as_ref();
    if let Some(error) = interruption.and_then(from_interruption) {
        return error;
    }

    let ending = Ending::of(&run.execution, step);
    let code = match interruption {
        Some(Interruption::Sidecar(failure)) => return sidecar_error(failure, run, &ending),
        Some(Interruption::TimedOut) => ErrorCode::StepTimedOut,
        Some(Interruption::WorkspaceFull) => ErrorCode::WorkspaceFull,
        _ if ending.sandbox_was_lost => ErrorCode::SandboxFailed,
        _ => ErrorCode::StepFailed,
    };
    with_exit_code(code, "container step failed", &ending)
}

fn sidecar_error(failure: &SidecarFailure, run: &ContainerRun, ending: &Ending) -> ApiError {
    use ErrorCode::{SidecarFailed, SidecarNotReady};
    match failure {
        SidecarFailure::EndedBeforeReady => {
            with_exit_code(SidecarNotReady, "the sidecar ended before it was ready", ending)
        }
        SidecarFailure::EndedBeforeAnswering => {
            with_exit_code(SidecarFailed, "the sidecar ended before it answered", ending)
        }
        SidecarFailure::NotReadyInTime { limit, last_finding } => {
            let limit_ms = limit.as_millis();
            let headline =
                format!("the sidecar was not ready within {limit_ms} ms: {last_finding}");
            with_explanation(SidecarNotReady, &headline, ending)
        }
        SidecarFailure::BrokenAnswer(cause) => {
            let headline = format!("the sidecar gave no whole HTTP answer ({cause})");
            with_explanation(SidecarFailed, &headline, ending)
        }
        SidecarFailure::ErrorStatus(status) => {
            let body = run.sidecar_error_body.text();
            with_explanation(
                SidecarFailed,
                &format!("the sidecar answered {status} ({body})"),
                ending,
            )
        }
    }
}

fn with_exit_code(code: ErrorCode, headline: &str, ending: &Ending) -> ApiError {
    let headline = format!("{headline} (exit {})", ending.exit_code);
    ApiError { exit_code: Some(ending.exit_code), ..with_explanation(code, &headline, ending) }
}

fn with_explanation(mut code: ErrorCode, headline: &str, ending: &Ending) -> ApiError {
    // A kill at the memory limit is the likely cause of every other failure but a timeout.
    if ending.oom_killed && !ending.timed_out {
        code = ErrorCode::OutOfMemory;
    }
    if ending.explanation.is_empty() {
        return ApiError::new(code, headline);
    }
    ApiError::new(code, format!("{headline}: {}", ending.explanation))
}
