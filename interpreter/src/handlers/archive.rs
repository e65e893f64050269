//! A flow's `on_complete`: what its record holds.

use jiff::Timestamp;
use sandstep_workflow::spec::{Archive, Capture, CaptureMode};
use sandstep_workflow::{Code, Data, Finding, Place};
use serde_json::{Value, json};

use super::{Halt, Work, on_disk};
use crate::Catalog;
use crate::catalog::listing;
use crate::resources::Resource;

const VERSION: u32 = 1;
const BLANK: &str = "[REDACTED]";

/// The resource, and how many milliseconds it keeps this record.
pub(crate) fn destination<'a>(
    archive: &Archive,
    catalog: &'a Catalog,
    place: &Place,
) -> Result<(&'a Resource, i64), Finding> {
    let (name, policy) = (&archive.resource, &archive.retention_policy);
    let resource = catalog.folder.resource(name, &place.at("resource"))?;
    let Some(retention) = resource.retention_policies.get(policy) else {
        let known = listing(resource.retention_policies.keys());
        let message =
            format!("the retention_policies of {name:?} have no {policy:?}; they are {known}");
        return Err(Finding::new(Code::InvalidSpec, place.at("retention_policy"), message));
    };
    if archive.capture.mode == CaptureMode::ApprovedFull && resource.recipients.is_empty() {
        let message = format!("approved-full must be encrypted, so {name:?} needs recipients");
        return Err(Finding::new(
            Code::IllegalCombination,
            place.at("capture").at("mode"),
            message,
        ));
    }
    Ok((resource, retention.0.millis()))
}

impl Work<'_> {
    pub(super) async fn archive(&self, archive: &Archive, inputs: &Data) -> Result<Data, Halt> {
        let (resource, kept_for) = destination(archive, self.catalog(), &Place::default())?;
        let run = json!(inputs.get("run"));
        let expires = run["ended"].as_i64().unwrap_or_default().saturating_add(kept_for);
        let record = format!("{}\n", record(archive, &run, expires));
        let path = inputs.get("path").and_then(Data::as_str).unwrap_or_default();
        let (owned, writer) = (path.to_owned(), self.task.key.clone());
        on_disk(resource, move |resource| {
            resource.archive(&owned, record.as_bytes(), &writer, expires)
        })
        .await
        .map_err(|halt| halt.about(format_args!("archive {:?}", archive.resource)))?;
        Ok(Data::object([("summary", format!("archived as {path}").as_str().into())]))
    }
}

fn record(archive: &Archive, run: &Value, expires: i64) -> Value {
    let time = |millis: Option<i64>| Timestamp::from_millisecond(millis?).ok();
    let error = &run["error"];
    let statuses = run["statuses"].as_object().into_iter().flatten();
    let mut record = json!({
        "version": VERSION,
        "workflow": archive.workflow,
        "request_id": run["request_id"],
        "status": run["status"],
        "reason": run["reason"],
        // Its message can quote any value.
        "error": error.is_object().then(|| json!({"step": error["step"], "code": error["code"], "cause_code": error["cause_code"]})),
        "started_at": time(run["started"].as_i64()),
        "ended_at": time(run["ended"].as_i64()),
        "retention_policy": archive.retention_policy,
        "expires_at": time(Some(expires)),
        "capture": archive.capture.mode,
        "steps": statuses.map(|(name, status)| (name, json!({"status": status}))).collect::<Value>(),
    });
    if archive.capture.mode == CaptureMode::MetadataOnly {
        return record;
    }
    let mut payload = payload(&archive.capture, run);
    let bytes = payload.to_string().len();
    if archive.capture.max_payload_bytes.is_some_and(|most| bytes > most.get() as usize) {
        record["omitted_payload_bytes"] = bytes.into();
        return record;
    }
    for (name, step) in payload["steps"].as_object_mut().into_iter().flatten() {
        record["steps"][name]["output"] = step.get_mut("output").map_or(BLANK.into(), Value::take);
    }
    if error.is_object() {
        record["error"]["message"] =
            payload["error"].get_mut("message").map_or(BLANK.into(), Value::take);
    }
    (record["params"], record["result"]) = (payload["params"].take(), payload["result"].take());
    record
}

/// The run's values, laid out as in the record, with those at the capture's paths blanked.
fn payload(capture: &Capture, run: &Value) -> Value {
    let outputs = run["steps"].as_object().into_iter().flatten();
    let mut payload = json!({
        "params": run["params"],
        "steps": outputs.map(|(name, output)| (name, json!({"output": output}))).collect::<Value>(),
        "result": run["result"],
        "error": {"message": run["error"]["message"]},
    });
    for pointer in capture.paths.iter() {
        payload.pointer_mut(pointer).into_iter().for_each(|value| *value = BLANK.into());
    }
    payload
}
