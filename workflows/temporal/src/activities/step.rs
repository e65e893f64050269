//! `runShellStep` and `runContainerStep`: one request to the runner a try, for any SDK's workflow.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sandstep_interpreter::Request;
use sandstep_protocol::{ApiError, ClientError, ErrorCode, Json};
use sandstep_workflow::misspelt_shell_input;
use serde::Deserialize;
use serde::de::Error;
use sha2::{Digest, Sha256};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError, ActivityInfo};
use tokio_util::sync::CancellationToken;

use super::wanted::WhileWanted;
use super::{Activities, MACHINE};
use crate::payload::{self, PayloadError};

/// The fields of a node that steer a run, which here is the caller's job.
const CONTROL_FLOW_FIELDS: [&str; 16] = [
    "type",
    "title",
    "group",
    "status",
    "uses",
    "next",
    "storeAs",
    "onFail",
    "onError",
    "onFailure",
    "maxVisits",
    "resetVisits",
    "onExhausted",
    "retry",
    "startToCloseTimeout",
    "heartbeatTimeout",
];

/// Values stay as they were written, so a large integer in `inputs` keeps its digits.
type Fields = BTreeMap<String, Json>;

#[derive(Clone, Copy)]
pub enum Kind {
    Shell,
    Container,
}

/// What is read of a run's request.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunRequest {
    repo_id: String,
    branch: Option<Json>,
}

impl Activities {
    pub(super) async fn run_step(
        &self,
        ctx: &ActivityContext,
        kind: Kind,
        step: &RawValue,
    ) -> Result<RawValue, ActivityError> {
        let request = payload::read(&step.payloads).and_then(|fields| Ok(request(kind, fields)?));
        let request = request.map_err(|error| {
            let message = format!("the activity's argument cannot be used: {error}");
            failure("INVALID_REQUEST", message, false, None)
        })?;
        let key = key(ctx.info());
        let stop = CancellationToken::new();
        let guard = WhileWanted(ctx.clone());
        let work = request.send(&self.runner, &key, &stop, Some(&guard), |_| {});
        match self.with_heartbeats(ctx, &stop, work).await {
            Ok(output) => self.answer(&output, ctx.info(), stop.is_cancelled()),
            Err(_) if stop.is_cancelled() => Err(ActivityError::cancelled()),
            Err(ClientError::Api(error)) => Err(self.refusal(&error)),
            Err(error @ ClientError::Request(_)) => {
                Err(failure("INVALID_REQUEST", error.to_string(), false, None))
            }
            Err(error) => {
                let message = format!("on {}: {error}", self.machine);
                Err(failure("RUNNER_UNAVAILABLE", message, true, None))
            }
        }
    }

    fn answer(
        &self,
        output: &Json,
        info: &ActivityInfo,
        is_stopped: bool,
    ) -> Result<RawValue, ActivityError> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct StepAnswer {
            passed: Option<bool>,
            retryable: bool,
            summary: String,
            job_id: String,
        }
        let answer: StepAnswer = output.read().unwrap_or_default();
        let value = self.with_machine(output).map_err(|error| {
            let job = &answer.job_id;
            let machine = &self.machine;
            let message =
                format!("its output cannot be kept: {error}; job {job} on {machine} has it");
            failure("PAYLOAD_TOO_LARGE", message, false, None)
        })?;
        let tries = info.retry_policy.as_ref().map(|policy| policy.maximum_attempts());
        let has_retry = tries.is_some_and(|most| most == 0 || info.attempt < most);
        match answer {
            StepAnswer { passed: Some(false), .. } if is_stopped => Err(ActivityError::cancelled()),
            // A pull or a push that may go better. The last try gives the gate failure as it is.
            StepAnswer { retryable: true, summary, .. } if has_retry => {
                Err(failure("GATE_RETRYABLE", summary, true, Some(value)))
            }
            _ => Ok(value),
        }
    }

    fn refusal(&self, error: &ApiError) -> ActivityError {
        let code = Json::of(&error.code).and_then(|code| code.read::<String>()).unwrap_or_default();
        let details = Json::of(error).ok().and_then(|error| self.with_machine(&error).ok());
        // Somebody cancelled the job on the runner. Another machine would run it all the same.
        let retryable = error.retryable && error.code != ErrorCode::Cancelled;
        failure(&code, error.message.clone(), retryable, details)
    }

    fn with_machine(&self, object: &Json) -> Result<RawValue, PayloadError> {
        let mut fields: Fields = object.read()?;
        fields.insert(MACHINE.into(), Json::of(&self.machine)?);
        payload::write(&fields)
    }
}

fn request(kind: Kind, mut fields: Fields) -> Result<Request, serde_json::Error> {
    fields.retain(|name, _| !CONTROL_FLOW_FIELDS.contains(&name.as_str()));
    let run: RunRequest =
        fields.remove("request").ok_or(Error::missing_field("request"))?.read()?;
    if fields.insert("connection".into(), Json::of(&run.repo_id)?).is_some() {
        return Err(Error::custom("the connection is named by request.repoId"));
    }
    match kind {
        Kind::Container => Json::of(&fields)?.read().map(Request::Container),
        Kind::Shell => {
            // As for a shell node: these inputs replace fields, and no other has an effect.
            if let Some(inputs) = fields.remove("inputs")
                && let Some(mut inputs) = inputs.read::<Option<BTreeMap<String, Option<Json>>>>()?
            {
                for name in inputs.keys() {
                    if let Some(guard) = misspelt_shell_input(name) {
                        let why = format!("inputs.{name} would be ignored, and is nearly {guard}");
                        return Err(Error::custom(why));
                    }
                }
                for name in ["image", "command", "branch", "ref", "expectedSha"] {
                    // Null is no value. It must not take away the node's own `ref` or `expectedSha`.
                    if let Some(value) = inputs.remove(name).flatten() {
                        fields.insert(name.into(), value);
                    }
                }
            }
            if let Some(branch) = run.branch {
                fields.entry("branch".into()).or_insert(branch);
            }
            Json::of(&fields)?.read().map(Request::Shell)
        }
    }
}

/// The same for every try of one activity. Its id alone could be used again, and may be any text.
fn key(info: &ActivityInfo) -> String {
    let run = info.workflow_run_id.as_ref().or(info.activity_run_id.as_ref());
    let since = info.scheduled_time.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    let activity = format!("{} {}", since.unwrap_or_default().as_millis(), info.activity_id);
    format!("{}/{}", run.map_or("", String::as_str), hex::encode(&Sha256::digest(activity)[..16]))
}

fn failure(
    code: &str,
    message: String,
    retryable: bool,
    details: Option<RawValue>,
) -> ActivityError {
    let failure = ApplicationFailure::builder(message).type_name(code.to_owned());
    ActivityError::application(failure.non_retryable(!retryable).maybe_details(details).build())
}
