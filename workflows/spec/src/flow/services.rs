//! `services.yaml`.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Document;
use super::syntax::Params;
use crate::spec::read::invalid;
use crate::spec::{Action, NodeType, Whole, container_schema, unknown};
use crate::{Code, Finding, Place};

/// How a service is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// It is a container step.
    Container,
    /// The host calls it.
    Http,
}

/// An entry of `services.yaml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a transport")]
pub struct Service {
    transport: String,
    /// A container step's fields, or an address.
    #[serde(default)]
    pub transport_config: Map<String, Value>,
    /// The time for one attempt.
    pub dispatch_timeout_sec: Option<Whole<1, 3600>>,
    /// The part of that time in which a connection must be made.
    pub connect_timeout_sec: Option<Whole<1, 300>>,
    /// Only a transport that Sandstep does not have can use it, so only null is taken.
    #[serde(rename = "response_timeout_sec")]
    _response_timeout_sec: Option<()>,
    /// How many more attempts may follow the first.
    pub retries: Option<Whole<0, 100>>,
    pub(super) params: Option<Params>,
}

/// A service's name, its place, and the service or why it cannot be used.
pub type Listed<'a> = (&'a str, Place, Result<(Transport, Service), Finding>);

impl Service {
    /// The entries of the file, each read or refused by itself.
    pub fn all(file: &Document) -> Result<Vec<Listed<'_>>, Finding> {
        let read = |value, place: &Place| {
            let transport = transport(value, place).map_err(|finding| file.locate(finding))?;
            Ok((transport, file.read(value, place)?))
        };
        let entries = file.entries("services", "transport")?.into_iter();
        Ok(entries.map(|(name, value, place)| (name, place.clone(), read(value, &place))).collect())
    }

    /// The fields of the container step that it is.
    pub(super) fn container(&self, place: &Place) -> Result<Value, Finding> {
        let place = place.at("transport_config");
        let mut fields = camel_case(&self.transport_config, &place)?;
        if let Some(sidecar) = fields["sidecar"].as_object() {
            fields["sidecar"] = camel_case(sidecar, &place.at("sidecar"))?;
        }
        if let Some(seconds) = self.dispatch_timeout_sec {
            let limit = u64::from(seconds.get()) * 1000;
            if fields["timeoutMs"].is_null() || fields["timeoutMs"].as_u64() > Some(limit) {
                fields["timeoutMs"] = limit.into();
            }
        }
        let mut unknown = Vec::new();
        unknown::walk(&fields, container_schema(), &place, &mut unknown);
        if let Some(found) = unknown.first() {
            return Err(invalid(
                found.path.clone(),
                found.message.replace(", so it is ignored", ""),
            ));
        }
        Action::read(NodeType::ContainerStep, &fields, &place).map(|_| fields)
    }

    /// What a bundle keeps. An address may hold a credential, and is the host's to choose.
    pub(super) fn stored(&self, transport: Transport) -> Value {
        let mut kept = json!({"transport": self.transport, "params": self.params});
        if transport == Transport::Container {
            kept["transport_config"] = json!(self.transport_config);
            kept["dispatch_timeout_sec"] = json!(self.dispatch_timeout_sec);
            kept["retries"] = json!(self.retries);
        }
        kept
    }
}

fn transport(service: &Value, place: &Place) -> Result<Transport, Finding> {
    let instead = "use transport: container, with the code in an image, or transport: http";
    let unsupported = |place, what: String| {
        Err(Finding::new(Code::Unsupported, place, format!("{what}; {instead}")))
    };
    for (map, place) in
        [(service, place.clone()), (&service["transport_config"], place.at("transport_config"))]
    {
        if let Some(class) = map["class"].as_str() {
            return unsupported(
                place.at("class"),
                format!("{class:?} is a Python class, and no Python is loaded"),
            );
        }
    }
    match service["transport"].as_str().map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        Some("container") => Ok(Transport::Container),
        Some("http") => Ok(Transport::Http),
        Some(other) => {
            unsupported(place.at("transport"), format!("there is no transport {other:?}"))
        }
        None => {
            Err(invalid(place.at("transport"), "a service needs a transport: container or http"))
        }
    }
}

/// A flow's keys are in snake case and a node's are not, so either is taken.
fn camel_case(fields: &Map<String, Value>, place: &Place) -> Result<Value, Finding> {
    let mut spelt = Map::new();
    for (key, value) in fields {
        let mut words = key.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        let name = words.fold(first, |mut name, word| {
            let mut letters = word.chars();
            name.extend(letters.next().map(|initial| initial.to_ascii_uppercase()));
            name + letters.as_str()
        });
        if spelt.insert(name, value.clone()).is_some() {
            return Err(invalid(place.at(key), "it is given in two spellings"));
        }
    }
    Ok(spelt.into())
}
