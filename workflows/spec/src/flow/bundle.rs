//! A flow's files, and the one JSON text that a host keeps in their place.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::edition::Edition;
use super::family::Family;
use super::{Document, File, differences, lower};
use crate::spec::Whole;
use crate::spec::read::{Object, invalid};
use crate::{Finding, Place, Spec};

const VERSION: u32 = Edition::Second as u32;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Bundle {
    flow_bundle: Whole<1, VERSION>,
    /// The first is the one that is run.
    workflows: Vec<Value>,
    #[serde(default)]
    services: Map<String, Value>,
}

pub fn is_bundle(document: &Value) -> bool {
    document.get("flowBundle").is_some()
}

pub fn from_bundle(document: &Value, findings: &mut Vec<Finding>) -> Option<Spec> {
    let top = Place::default();
    let bundle: Bundle =
        Object(document, &top).read().map_err(|found| findings.push(found)).ok()?;
    if bundle.workflows.is_empty() {
        findings.push(invalid(top.at("workflows"), "it is empty"));
    }
    let workflows = bundle.workflows.into_iter().zip(0..);
    let workflows: Vec<_> =
        workflows.map(|(flow, at)| Document::stored(top.at("workflows").at(at), flow)).collect();
    let services = Document::stored(top, json!({"services": bundle.services}));
    let mut family = Family::of(&workflows, Some(&services), findings)?;
    if bundle.flow_bundle.get() == Edition::First as u32 {
        family.edition = Edition::First;
    }
    lower::spec(&family, findings)
}

/// Gives the spec and its bundle. `documents` gets the files that findings may be about.
pub fn from_files(
    flow: &File,
    services: Option<&File>,
    others: impl FnOnce() -> Vec<File>,
    documents: &mut Vec<Document>,
    findings: &mut Vec<Finding>,
) -> Option<(Spec, Vec<u8>)> {
    let mut parse = |file| Document::parse(file).map_err(|found| findings.push(found)).ok();
    let flow = parse(flow);
    let services = services.map(&mut parse);
    documents.push(flow?);
    let services = services.map_or(Some(None), |parsed| parsed.map(Some))?;
    let mut broken = Vec::new();
    if has_children(&documents[0]) {
        for file in others() {
            Document::parse(&file)
                .map_or_else(|found| broken.push(found), |one| documents.push(one));
        }
    }
    let family = Family::of(documents, services.as_ref(), findings);
    match &family {
        Some(family) => findings.extend(differences::of_yaml(family, services.as_ref())),
        // Such a value may be the cause of the error.
        None => findings.extend(documents[0].old_yaml_notes()),
    }
    let made = family
        .and_then(|family| Some((lower::spec(&family, findings)?, stored(&family, findings)?)));
    // Another flow's fault is not this one's, unless that may be a child that was not found.
    let may_be_missed = |found: &Finding| {
        let stem = found.file.as_deref().and_then(|name| Path::new(name).file_stem()?.to_str());
        findings.iter().any(|other| {
            stem.is_some_and(|stem| other.message.contains(&format!("workflow: {stem}")))
        })
    };
    broken.retain(may_be_missed);
    findings.extend(broken);
    documents.extend(services);
    made
}

fn has_children(flow: &Document) -> bool {
    let mut steps = flow.value["steps"].as_object().into_iter().flat_map(Map::values);
    steps.any(|step| step["workflow"].is_string() || step["target"]["workflow"].is_string())
}

fn stored(family: &Family, findings: &mut Vec<Finding>) -> Option<Vec<u8>> {
    let services = family.services.iter();
    let bundle = json!(Bundle {
        flow_bundle: Whole::made(VERSION),
        workflows: family.members.values().map(|member| member.document.value.clone()).collect(),
        services: services
            .map(|(name, used)| (name.clone(), used.service.stored(used.transport)))
            .collect(),
    });
    let text = bundle.to_string();
    if text.len() > Spec::MAX_BYTES {
        let message = format!(
            "with its children and services it is over the limit of {} MiB",
            Spec::MAX_BYTES >> 20
        );
        findings.push(invalid(family.members[0].document.top.clone(), message));
        return None;
    }
    Some(text.into_bytes())
}
