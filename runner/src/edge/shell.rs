//! Puts a shell step's outcome in the API's terms.
//!
//! Most failures are an ordinary answer with `passed: false`, so that a workflow can branch on them.
//! Only a failure of the runner itself, of the fetch, or a cancel is an API error.

use std::fmt::Display;

use sandstep_checkout::Pushed;
use sandstep_policy::ImageRefusal;
use sandstep_protocol::{ApiError, Egress, ShellOutput, Usage};
use sandstep_sandbox::SandboxError;

use super::answer::{
    Answer, AuditFacts, base_sha, error_after_running, left_out_paths, step_error, usage,
};
use super::exit_code;
use super::explain::{Ending, refused_hosts};
use super::step_errors::{counts_as_a_failed_step, from_interruption, from_step_error};
use crate::admit::Admitted;
use crate::jobs::LiveJob;
use crate::secrets::Mask;
use crate::step::{
    Delivery, ExecError, Interruption, OpenError, ShellOutcome, ShellRun, StepContext, StepError,
};

/// A shell step's answer, and the reason for the audit log if the runner made the step fail.
struct Report {
    output: ShellOutput,
    reason: Option<String>,
}

pub fn shell_answer(
    context: StepContext<'_>,
    outcome: Result<ShellOutcome, StepError>,
) -> Result<Answer, ApiError> {
    let report = match outcome {
        Ok(ShellOutcome::Ran(run)) => report_run(context, *run)?,
        Ok(ShellOutcome::AlreadyPushed(pushed)) => report_earlier_push(context.job, pushed),
        Err(
            StepError::Open(OpenError::Sandbox(error)) | StepError::Exec(ExecError::Sandbox(error)),
        ) if counts_as_a_failed_step(&error) => {
            let mut report = Report::new(context.job);
            report.set_sandbox_failure(&error);
            report
        }
        Err(error) => return Err(step_error(context, from_step_error(&error))),
    };
    report.into_answer()
}

/// The answer to a shell step whose image the policy does not allow.
pub fn shell_image_refused(job: &LiveJob, refusal: &ImageRefusal) -> Result<Answer, ApiError> {
    let mut report = Report::new(job);
    report.set_failure(exit_code::IMAGE_REFUSED, refusal);
    report.output.persisted = false;
    report.into_answer()
}

fn report_run(context: StepContext<'_>, run: ShellRun) -> Result<Report, ApiError> {
    let ShellRun { execution, delivery, cache, left_out } = run;
    let mut report = Report::new(context.job);

    if let Some(Interruption::Sandbox(error)) = &execution.interruption
        && counts_as_a_failed_step(error)
    {
        report.set_sandbox_failure(error);
    } else if let Some(error) = execution.interruption.as_ref().and_then(from_interruption) {
        return Err(error_after_running(context, execution, error));
    } else if let Some(delivery) = delivery {
        // The command exited with 0, although one of its children may have been killed.
        report.output.oom_killed = execution.was_oom_killed();
        report.set_delivery(delivery, context.mask());
        report.mention_refused_requests(&execution.egress, context.step);
    } else {
        report.set_failed_command(Ending::of(&execution, context.step));
    }

    let artifact_ids = context.job.artifact_ids();
    let output = &mut report.output;
    output.artifact_id = artifact_ids.log;
    output.patch_artifact_id = artifact_ids.patch;
    output.cache = cache;
    output.left_out = left_out_paths(left_out);
    output.usage = usage(context.job, &execution);
    output.egress = execution.egress;
    Ok(report)
}

fn report_earlier_push(job: &LiveJob, pushed: Pushed) -> Report {
    let mut report = Report::new(job);
    report.output.files_changed = pushed.paths.clone();
    report.set_success(Some(pushed));
    report
}

impl Report {
    fn new(job: &LiveJob) -> Self {
        let output = ShellOutput {
            job_id: job.id.to_string(),
            base_sha: base_sha(job),
            usage: Usage { phases: job.phase_times(), ..Usage::default() },
            // `persisted` is false only if the image was refused, or if changes were not delivered.
            persisted: true,
            ..ShellOutput::default()
        };
        Self { output, reason: None }
    }

    fn set_failed_command(&mut self, ending: Ending) {
        let output = &mut self.output;
        output.exit_code = ending.exit_code;
        output.summary = failure_summary(ending.exit_code, &ending.explanation);
        output.retryable = ending.sandbox_was_lost && !ending.oom_killed;
        output.signal = ending.signal;
        output.timed_out = ending.timed_out;
        output.oom_killed = ending.oom_killed;
    }

    fn set_delivery(&mut self, delivery: Delivery, mask: &Mask) {
        let masked_paths = delivery.changed_paths.iter().map(|path| mask.text(path));
        self.output.files_changed = masked_paths.collect();
        match delivery.outcome {
            Ok(pushed) => self.set_success(pushed),
            Err(error) => {
                self.set_failure(0, &mask.text(&error.to_string()));
                self.output.retryable = error.is_retryable();
                self.output.persisted = false;
            }
        }
    }

    /// A refused request gets an ordinary answer, so a client such as curl still exits with 0.
    fn mention_refused_requests(&mut self, egress: &Egress, step: &Admitted) {
        let refused = egress.refused.iter().filter(|row| row.request.is_some());
        let requests = Egress { refused: refused.cloned().collect(), ..Egress::default() };
        if let Some(explanation) = refused_hosts(&requests, step) {
            self.output.summary += &format!("; {explanation}");
        }
    }

    fn set_success(&mut self, pushed: Option<Pushed>) {
        let output = &mut self.output;
        let count = output.files_changed.len();
        output.passed = true;
        output.summary = format!("shell step passed (exit 0; {count} files changed)");
        if let Some(pushed) = pushed {
            output.committed_sha = Some(pushed.sha);
            output.rebased = pushed.rebased;
        }
    }

    fn set_sandbox_failure(&mut self, error: &SandboxError) {
        self.set_failure(exit_code::SANDBOX_FAILED, error);
        self.output.retryable = error.is_retryable();
    }

    /// Notes a failure whose reason is the runner's own words, which may go in the audit log.
    fn set_failure(&mut self, exit_code: i32, reason: &dyn Display) {
        self.output.exit_code = exit_code;
        self.output.summary = failure_summary(exit_code, reason);
        self.reason = Some(reason.to_string());
    }

    fn into_answer(self) -> Result<Answer, ApiError> {
        let Self { output, reason } = self;
        let facts = AuditFacts {
            exit_code: Some(output.exit_code),
            commit: output.committed_sha.clone(),
            reason,
            egress: output.egress.clone(),
        };
        Answer::new(output.passed, &output, facts)
    }
}

fn failure_summary(exit_code: i32, explanation: &dyn Display) -> String {
    format!("shell step failed (exit {exit_code}): {explanation}")
}
