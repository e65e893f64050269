//! The built-in step `pushPatch`, which lands the patch that a shell node of the same run stored.

use sandstep_policy::{is_unsafe_to_print, quote};
use sandstep_protocol::{MAX_APPROVALS, PushRequest};
use sandstep_workflow::spec::{PushPatch, Step};
use sandstep_workflow::{Data, Place};
use serde_json::{Map, json};

use super::call::Attempt;
use super::send::Request;
use super::{HandlerError, Work, request};
use crate::JobPatch;

/// The runner's limit.
const MAX_APPROVER_CHARS: usize = 256;

impl Work<'_> {
    /// Gives the runner's answer, which has the fields of a shell step's.
    pub(super) async fn push_patch(&self, step: &Step) -> Result<Data, HandlerError> {
        let Self { task, stop, observer, .. } = *self;
        let settings = PushPatch::read(&settings(step, &task.inputs).into(), &Place::default())
            .map_err(|found| HandlerError::permanent(found.message).about(found.path))?;
        let job_id = settings.job_id.as_deref().ok_or_else(|| needs("jobId"))?;
        let refuse = |why| HandlerError::permanent(format!("job {:?} {why}", quote(job_id)));
        let (approvers, signatures) = match &self.facts.patch {
            Some(JobPatch::Stored { approvers, signatures }) => (approvers, signatures),
            Some(JobPatch::Unneeded) if settings.patch_sha256.is_none() => {
                return Ok(nothing_to_push());
            }
            Some(JobPatch::Unneeded) => return Err(refuse("stored no patch")),
            Some(JobPatch::Missing) => return Err(refuse("failed, and stored no patch")),
            // Another run's job may be of another connection, which this run must not reach.
            None => return Err(refuse("is not a shell step of this run")),
        };
        let sha256 = settings.patch_sha256.as_deref().ok_or_else(|| needs("patchSha256"))?;
        let runner_access = self.runner_access()?;
        let signed = approvers.iter().filter_map(|name| signatures.get(name));
        let push = PushRequest {
            approver: approver_line(approvers),
            approvals: signed.take(MAX_APPROVALS).cloned().collect(),
            ..request::push(&settings, sha256, task)
        };
        let attempt = Attempt {
            runner_access,
            request: Request::Push(job_id.to_owned(), push),
            key: task.key.clone(),
            task,
            strict: false,
            stop,
            observer,
        };
        self.output_or_error(attempt.run_to_completion(self.inherited).await)
    }
}

/// The step's settings. As for any step, one in `config` wins over an input, and null is no value.
pub(crate) fn settings(step: &Step, inputs: &Data) -> Map<String, serde_json::Value> {
    let value_of = |key: &str| {
        let configured = step.config.as_ref().and_then(|config| config.get(key));
        let configured = configured.filter(|value| !value.is_null()).cloned();
        configured.unwrap_or_else(|| json!(inputs.get(key)))
    };
    PushPatch::SETTINGS.into_iter().map(|key| (key.to_owned(), value_of(key))).collect()
}

fn needs(key: &str) -> HandlerError {
    HandlerError::permanent(format!("{:?} needs {key:?}, in config or inputs", PushPatch::NAME))
}

fn nothing_to_push() -> Data {
    let summary = "nothing to push: the shell step stored no patch";
    json!({"passed": true, "exitCode": 0, "summary": summary, "persisted": true, "filesChanged": []})
        .into()
}

/// As many of the names as fit on the runner's one line, and a count of the rest.
fn approver_line(names: &[String]) -> Option<String> {
    let naming = |count: usize| {
        let line = names[..count].join(", ").replace(is_unsafe_to_print, "\u{fffd}");
        match names.len() - count {
            0 => line,
            rest => format!("{line} and {rest} more"),
        }
    };
    let most = names.len().min(MAX_APPROVER_CHARS);
    (1..=most).rev().map(naming).find(|line| line.chars().count() <= MAX_APPROVER_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approvers_fit_on_one_line_however_many_and_however_named() {
        assert_eq!(approver_line(&[]), None);
        let two = ["ana".to_owned(), "bo\nApproved-by: cy".to_owned()];
        assert_eq!(approver_line(&two).as_deref(), Some("ana, bo\u{fffd}Approved-by: cy"));
        let long = "é".repeat(200);
        assert_eq!(approver_line(&vec![long.clone(); 100]), Some(long + " and 99 more"));
    }
}
