//! A flow's `on_complete`: builds the record of a run that goes into its archive.

use jiff::Timestamp;
use sandstep_workflow::spec::{Archive, CaptureMode, NodeType};
use sandstep_workflow::{Code, Data, Finding, Place, Task};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::captured::captured_values;
use super::{HandlerError, Work, on_disk};
use crate::catalog::listing;
use crate::resources::Resource;
use crate::{Call, Catalog};

const VERSION: u32 = 1;
const MISFILED: &str = "misfiled";

/// The resource, and how many milliseconds it keeps this record.
pub(crate) fn destination<'a>(
    archive: &Archive,
    catalog: &'a Catalog,
    place: &Place,
) -> Result<(&'a Resource, i64), Finding> {
    let name = &archive.resource;
    let policy = &archive.retention_policy;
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
    pub(super) async fn archive(
        &self,
        archive: &Archive,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let (resource, kept_for) = destination(archive, self.catalog(), &Place::default())?;
        let run = json!(inputs.get("run"));
        let expires = run["ended"].as_i64().unwrap_or_default().saturating_add(kept_for);
        let record = format!("{}\n", record(archive, &run, expires));
        let path = inputs.get("path").and_then(Data::as_str).map(String::from);
        let writer = self.task.key_of_visit();
        let filed = on_disk(resource, move |resource| {
            let write = |path: &str| resource.archive(path, record.as_bytes(), &writer, expires);
            let cause = match path.as_deref().map(write) {
                Some(Ok(())) => return Ok(Ok(path.unwrap_or_default())),
                Some(Err(error)) => error.to_string(),
                None => "its path needs a value that the run lacks".into(),
            };
            // Whoever chose the trigger must not be able to leave no record.
            let spare = format!("{MISFILED}/{}", hex::encode(&Sha256::digest(&writer)[..16]));
            write(&spare).map(|()| Err(format!("{cause}; the record is {spare}")))
        });
        let path = filed.await.and_then(|path| {
            path.map_err(|why| HandlerError::permanent(why).with_code("MISFILED"))
        });
        let path =
            path.map_err(|halt| halt.about(format_args!("archive {:?}", archive.resource)))?;
        Ok(Data::object([("summary", format!("archived as {path}").as_str().into())]))
    }
}

impl Call {
    /// For a host that cannot send a run's values to be archived: the same call, without them.
    pub fn without_values(&self) -> Option<Self> {
        let inputs = &self.task.inputs;
        let run = inputs.get("run").filter(|_| self.task.visit.node_type == NodeType::Archive)?;
        let mut kept = run.fields()?.clone();
        let values =
            ["params", "steps", "sent", "result", "failures"].map(|key| kept.shift_remove(key));
        let bytes = values
            .iter()
            .flatten()
            .map(|value| value.to_string().len())
            .reduce(usize::saturating_add)?;
        let inputs = inputs.with("run", Data::object(kept).with("omitted", bytes.into()));
        Some(Self { task: Task { inputs, ..self.task.clone() }, ..self.clone() })
    }
}

fn record(archive: &Archive, run: &Value, expires: i64) -> Value {
    let time = |millis: Option<i64>| Timestamp::from_millisecond(millis?).ok();
    let statuses = run["statuses"].as_object().into_iter().flatten();
    let mut record = json!({
        "version": VERSION,
        "workflow": archive.workflow,
        "request_id": run["request_id"],
        "status": run["status"],
        "reason": run["reason"],
        "error": codes(&run["error"]),
        "started_at": time(run["started"].as_i64()),
        "ended_at": time(run["ended"].as_i64()),
        "retention_policy": archive.retention_policy,
        "expires_at": time(Some(expires)),
        "capture": archive.capture.mode,
        "steps": statuses.map(|(name, status)| (name, json!({"status": status}))).collect::<Value>(),
    });
    if let Some(failures) = run["failures"].as_array().filter(|all| !all.is_empty()) {
        record["failures"] = failures.iter().map(codes).collect();
    }
    if archive.capture.mode == CaptureMode::MetadataOnly {
        return record;
    }
    let values = captured_values(&archive.capture, run);
    let measure = || values.iter().map(|captured| captured.value.to_string().len() as u64).sum();
    let bytes = run["omitted"].as_u64().unwrap_or_else(measure);
    let most = archive.capture.max_payload_bytes.map_or(u64::MAX, |most| most.get().into());
    if bytes > most || run["omitted"].is_u64() {
        record["omitted_payload_bytes"] = bytes.into();
        return record;
    }
    for captured in values {
        captured.put_into(&mut record);
    }
    record
}

/// A failure without its message, which can quote any value.
fn codes(failure: &Value) -> Value {
    if !failure.is_object() {
        return Value::Null;
    }
    let keys = ["step", "code", "cause_code"];
    let mut kept: Value = keys.into_iter().map(|key| (key, failure[key].clone())).collect();
    if let Some(secondary) = failure["secondary"].as_array() {
        kept["secondary"] = secondary.iter().map(codes).collect();
    }
    kept
}

#[cfg(test)]
mod tests;
