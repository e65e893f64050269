//! Puts the outcome of a shell step, of the push of its patch or of a session's commit in the
//! API's terms.
//!
//! Most failures are an ordinary answer with `passed: false`, so that a workflow can branch on them.
//! Only a failure of the runner itself, of the fetch, or a cancel is an API error.

use std::fmt::Display;

use sandstep_checkout::Unselected;
use sandstep_policy::ImageRefusal;
use sandstep_protocol::{ApiError, Egress, ShellOutput, Usage};
use sandstep_sandbox::SandboxError;

use super::answer::{
    Answer, AuditFacts, MAX_LEFT_OUT_PATHS, base_sha, error_after_running, left_out_paths,
    step_error, usage, with_count_of_the_rest,
};
use super::exit_code;
use super::explain::{Ending, refused_hosts};
use super::step_errors::{
    counts_as_a_failed_step, from_interruption, from_step_error, sandbox_exit_code,
};
use crate::admit::{Admitted, AdmittedPush};
use crate::delivery::{PatchPush, PatchPushError, PullRequestOutcome};
use crate::jobs::LiveJob;
use crate::secrets::Mask;
use crate::session::{CommitRun, Session};
use crate::step::services::ServiceFailure;
use crate::step::{
    Delivery, ExecError, Interruption, OpenError, ResultFileError, ShellOutcome, ShellResult,
    ShellRun, StepContext, StepError,
};
use crate::store::Landed;

/// A shell step's answer, and the reason for the audit log if the runner made the step fail.
struct Report {
    output: ShellOutput,
    reason: Option<String>,
    subject: Subject,
}

/// What the job did. Only a step has a command to speak of.
#[derive(Clone, Copy)]
enum Subject {
    Step,
    Push,
    Commit,
}

pub fn shell_answer(
    context: StepContext<'_>,
    outcome: Result<ShellOutcome, StepError>,
) -> Result<Answer, ApiError> {
    let report = match outcome {
        Ok(ShellOutcome::Ran(run)) => report_run(context, *run)?,
        Ok(ShellOutcome::AlreadyPushed(landed, pull_request, result)) => {
            let mut report = Report::new(context.job);
            report.set_success(Some(*landed));
            report.set_pull_request(pull_request, context.mask());
            report.set_result(result);
            report
        }
        Err(
            StepError::Open(OpenError::Sandbox(error)) | StepError::Exec(ExecError::Sandbox(error)),
        ) if counts_as_a_failed_step(&error) => {
            let mut report = Report::new(context.job);
            report.set_sandbox_failure(&error);
            report
        }
        Err(StepError::Exec(ExecError::Service(failure))) => {
            let mut report = Report::new(context.job);
            report.set_service_failure(&failure);
            report
        }
        Err(error) => return Err(step_error(context, from_step_error(&error))),
    };
    report.into_answer()
}

/// The answer to the push of a stored patch.
pub fn push_answer(
    job: &LiveJob,
    push: &AdmittedPush,
    outcome: Result<PatchPush, PatchPushError>,
) -> Result<Answer, ApiError> {
    let mask = push.secrets.mask();
    let PatchPush { commit, pull_request } = outcome.map_err(|error| {
        let error = ApiError::from(error);
        ApiError { message: mask.text(&error.message), ..error }
    })?;
    let mut report = Report::new(job);
    match commit {
        Ok(landed) => report.set_success(Some(landed)),
        Err(failure) => {
            report.set_not_persisted(&mask.text(&failure.to_string()), failure.is_retryable());
            report.output.refused_by_policy = failure.is_refusal();
            report.output.patch_artifact_id = Some(format!("{}.patch", push.step_job_id));
            report.output.patch_sha256 = Some(push.patch_sha256.clone());
        }
    }
    report.set_pull_request(pull_request, mask);
    report.into_answer()
}

/// The answer to a commit of a session's changes.
pub fn commit_answer(job: &LiveJob, session: &Session, run: CommitRun) -> Result<Answer, ApiError> {
    let CommitRun { delivery, pull_request, egress, mut not_updated } = run;
    let mask = session.mask();
    let mut report = Report::new(job);
    report.output.not_committed = unselected_paths(&delivery.unselected, mask);
    report.set_delivery(delivery, mask);
    report.set_pull_request(pull_request, mask);

    let total = not_updated.len();
    not_updated.truncate(MAX_LEFT_OUT_PATHS);
    let masked = not_updated.iter().map(|path| mask.text(path)).collect();
    let output = &mut report.output;
    output.not_updated = with_count_of_the_rest(masked, total);
    output.patch_artifact_id = job.artifact_ids().patch;
    output.patch_sha256 = job.with_record(|record| record.patch_sha256.clone());
    output.egress = egress;

    let mut answer = report.into_answer()?;
    // The session's own entry has its traffic, which must not be counted twice.
    answer.facts.egress = Egress::default();
    Ok(answer)
}

/// The answer to a shell step whose image the policy does not allow.
pub fn shell_image_refused(job: &LiveJob, refusal: &ImageRefusal) -> Result<Answer, ApiError> {
    let mut report = Report::new(job);
    report.set_failure(exit_code::IMAGE_REFUSED, refusal);
    report.output.persisted = false;
    report.output.refused_by_policy = true;
    report.into_answer()
}

fn report_run(context: StepContext<'_>, run: ShellRun) -> Result<Report, ApiError> {
    let ShellRun { execution, passed_with, result, delivery, pull_request, cache, left_out } = run;
    let mut report = Report::new(context.job);
    if let Some(delivery) = &delivery {
        report.output.not_committed = unselected_paths(&delivery.unselected, context.mask());
    }

    if let Some(Interruption::Sandbox(error)) = &execution.interruption
        && counts_as_a_failed_step(error)
    {
        report.set_sandbox_failure(error);
    } else if let Some(Interruption::Service(failure)) = &execution.interruption {
        report.set_service_failure(failure);
    } else if let Some(error) = execution.interruption.as_ref().and_then(from_interruption) {
        return Err(error_after_running(context, execution, error));
    } else {
        match (passed_with, delivery) {
            (Some(exit_code), Some(delivery)) => {
                report.output.exit_code = exit_code;
                // The command passed, although one of its children may have been killed.
                report.output.oom_killed = execution.was_oom_killed();
                report.set_delivery(delivery, context.mask());
                report.set_pull_request(pull_request, context.mask());
                // With no key, a repeat would run the command again on top of its own commit.
                if context.key.is_none() && report.output.committed_sha.is_some() {
                    report.output.retryable = false;
                }
                report.mention_refused_requests(&execution.egress, context.step);
            }
            (_, delivery) => {
                report.set_failed_command(Ending::of(&execution, context.step));
                if let Some(Delivery { outcome: Err(error), .. }) = delivery {
                    let cause = context.mask().text(&error.to_string());
                    report.output.summary +=
                        &format!("\nnot all of its changes were kept: {cause}");
                }
            }
        }
    }

    report.set_result(result);

    let artifact_ids = context.job.artifact_ids();
    let output = &mut report.output;
    output.artifact_id = artifact_ids.log;
    output.patch_artifact_id = artifact_ids.patch;
    output.patch_sha256 = context.job.with_record(|record| record.patch_sha256.clone());
    output.cache = cache;
    // A bad result kept these changes from being pushed.
    let was_to_push =
        passed_with.is_some() && context.job.with_record(|job| job.push != Some(false));
    if was_to_push && output.result_error.is_some() && output.patch_artifact_id.is_some() {
        output.persisted = false;
    }
    output.left_out = left_out_paths(left_out);
    output.usage = usage(context.job, &execution);
    output.egress = execution.egress;
    output.artifacts = execution.kept.files;
    output.artifact_notes = execution.kept.notes;
    Ok(report)
}

pub fn unselected_paths(unselected: &Unselected, mask: &Mask) -> Vec<String> {
    let paths = unselected.named.iter().map(|path| mask.text(path)).collect();
    with_count_of_the_rest(paths, unselected.count)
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
        let subject = job.with_record(|record| match (&record.push_of, &record.commit_of) {
            (Some(_), _) => Subject::Push,
            (None, Some(_)) => Subject::Commit,
            (None, None) => Subject::Step,
        });
        Self { output, reason: None, subject }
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
            Ok(landed) => self.set_success(landed),
            Err(error) => {
                self.set_not_persisted(&mask.text(&error.to_string()), error.is_retryable());
                self.output.refused_by_policy = error.is_refusal();
            }
        }
    }

    fn set_result(&mut self, result: ShellResult) {
        match result {
            Ok(result) => self.output.result = result,
            Err(error) => self.set_result_error(&error),
        }
    }

    /// A step that has failed already keeps its summary.
    fn set_result_error(&mut self, error: &ResultFileError) {
        self.output.result_error = Some(error.to_string());
        if !std::mem::take(&mut self.output.passed) {
            return;
        }
        self.set_failure(self.output.exit_code, error);
        if self.output.committed_sha.is_none() && !self.output.files_changed.is_empty() {
            self.output.summary += "; nothing was pushed, and the changes are stored as a patch";
        }
    }

    fn set_not_persisted(&mut self, reason: &str, retryable: bool) {
        self.set_failure(self.output.exit_code, &reason);
        self.output.retryable = retryable;
        self.output.persisted = false;
    }

    /// A pull request that fails makes the job fail, but the answer still has its commit.
    fn set_pull_request(&mut self, outcome: PullRequestOutcome, mask: &Mask) {
        let output = &mut self.output;
        match outcome {
            Ok(pull_request) => output.pull_request = pull_request,
            Err(failure) => {
                let push = match &output.committed_sha {
                    Some(commit) => format!("commit {commit} was pushed"),
                    None => "there was nothing to push".to_owned(),
                };
                output.summary =
                    mask.text(&format!("{push}, but the pull request failed: {failure}"));
                output.passed = false;
                output.retryable = failure.is_retryable();
                output.refused_by_policy = failure.is_refusal();
                self.reason = Some(output.summary.clone());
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

    fn set_success(&mut self, landed: Option<Landed>) {
        let output = &mut self.output;
        if let Some(landed) = landed {
            // The commit may be that of an earlier try, whose changes could differ from these.
            output.files_changed = landed.paths;
            output.committed_sha = Some(landed.sha);
            output.provenance_artifact_id = landed.provenance_artifact_id;
            output.rebased = landed.rebased;
        }
        let count = output.files_changed.len();
        output.passed = true;
        output.summary = match self.subject {
            Subject::Step => {
                format!("shell step passed (exit {}; {count} files changed)", output.exit_code)
            }
            Subject::Push => format!("the patch was pushed ({count} files changed)"),
            Subject::Commit if output.committed_sha.is_some() => {
                format!("the changes were pushed ({count} files changed)")
            }
            Subject::Commit if count == 0 => "there was nothing to commit".to_owned(),
            Subject::Commit => format!("the changes are stored as a patch ({count} files changed)"),
        };
    }

    fn set_sandbox_failure(&mut self, error: &SandboxError) {
        self.set_failure(sandbox_exit_code(error), error);
        self.output.refused_by_policy = self.output.exit_code == exit_code::IMAGE_REFUSED;
        self.output.persisted &= !self.output.refused_by_policy;
        self.output.retryable = error.is_retryable();
    }

    fn set_service_failure(&mut self, failure: &ServiceFailure) {
        self.set_failure(exit_code::SANDBOX_FAILED, failure);
        self.output.summary = failure_summary(exit_code::SANDBOX_FAILED, &failure.with_output());
        self.output.retryable = failure.is_retryable();
    }

    /// Notes a failure whose reason is the runner's own words, which may go in the audit log.
    fn set_failure(&mut self, exit_code: i32, reason: &dyn Display) {
        self.output.exit_code = exit_code;
        self.output.summary = match self.subject {
            Subject::Step => failure_summary(exit_code, reason),
            Subject::Push => format!("the patch was not pushed: {reason}"),
            Subject::Commit => format!("the commit failed: {reason}"),
        };
        self.reason = Some(reason.to_string());
    }

    fn into_answer(self) -> Result<Answer, ApiError> {
        let Self { output, reason, .. } = self;
        let facts = AuditFacts {
            exit_code: Some(output.exit_code),
            pull_request: output.pull_request.as_ref().map(|opened| opened.url.clone()),
            reason,
            egress: output.egress.clone(),
        };
        Answer::new(output.passed, &output, facts)
    }
}

fn failure_summary(exit_code: i32, explanation: &dyn Display) -> String {
    format!("shell step failed (exit {exit_code}): {explanation}")
}
