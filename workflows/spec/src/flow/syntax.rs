//! A flow's file, as it is written.

use std::ops::Deref;

use indexmap::IndexMap;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::spec::{Capture, List, Text, Timeout, Whole};
use crate::{Contract, Data};

pub const MAX_ITEMS: usize = 500;
/// What the engine gives a meaning to.
pub const RESERVED: [&str; 3] = ["input", "error", "request_id"];

pub type Params = IndexMap<String, Data>;
/// A reference, a template or a condition.
pub type Phrase = Text<1, 4096>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a workflow, steps and a flow")]
pub struct Definition {
    pub workflow: Text<1, 128>,
    #[expect(dead_code, reason = "it is for people")]
    pub description: Option<Text<0, 4096>>,
    pub params: Option<Params>,
    pub input_schema: Option<Contract>,
    pub output_schema: Option<Contract>,
    pub result: Option<Phrase>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub steps: Option<IndexMap<Name, Operation>>,
    pub flow: List<Item, 1, MAX_ITEMS>,
    pub on_error: Option<Route>,
    pub on_complete: Option<OnComplete>,
}

impl Definition {
    pub fn operations(&self) -> impl Iterator<Item = (&Name, &Operation)> {
        self.steps.iter().flatten()
    }

    pub fn operation(&self, item: &Item) -> Option<&Operation> {
        self.steps.as_ref()?.get(item.op.as_ref()?)
    }

    /// The position of the item of this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.flow.iter().position(|item| &*item.name == name)
    }
}

/// It can be the first key of a reference, and part of a node's id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Text<1, 128>")]
pub struct Name(String);

pub fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

impl TryFrom<Text<1, 128>> for Name {
    type Error = String;

    fn try_from(text: Text<1, 128>) -> Result<Self, String> {
        let begins_well = text.starts_with(|c: char| c.is_alphabetic() || c == '_');
        if !begins_well || !text.chars().all(is_in_name) || crate::path::is_reserved(&text) {
            return Err(format!(
                "{:?} cannot be a name; use a letter, then letters, digits, _ and -",
                &*text
            ));
        }
        Ok(Self(text.to_string()))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a target")]
pub struct Operation {
    pub target: Option<Target>,
    pub service: Option<Text<1, 128>>,
    pub action: Option<Text<1, 2000>>,
    pub workflow: Option<Text<1, 128>>,
    pub params: Option<Params>,
    pub input_schema: Option<Contract>,
    pub output_schema: Option<Contract>,
    pub cache: Option<Cache>,
    pub required_resources: Option<List<Text<1, 128>, 0, 100>>,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
#[serde(expecting = "a map whose kind is service or workflow")]
pub enum Target {
    Service { service: Text<1, 128>, action: Text<1, 2000> },
    Workflow { workflow: Text<1, 128> },
}

impl Operation {
    /// However it is spelt, if there is exactly one.
    pub fn target(&self) -> Option<Target> {
        match (&self.target, self.service.clone(), self.action.clone(), self.workflow.clone()) {
            (Some(target), None, None, None) => Some(target.clone()),
            (None, Some(service), Some(action), None) => Some(Target::Service { service, action }),
            (None, None, None, Some(workflow)) => Some(Target::Workflow { workflow }),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a resource and a key")]
pub struct Cache {
    pub resource: Text<1, 128>,
    pub key: Phrase,
    pub ttl_sec: Option<Whole<1, 315_360_000>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a name")]
pub struct Item {
    pub name: Name,
    #[serde(default)]
    pub terminal: bool,
    pub reason: Option<Text<1, 4096>>,
    pub op: Option<Name>,
    pub wait_for: Option<WaitFor>,
    pub sleep_sec: Option<Seconds>,
    pub input: Option<Data>,
    pub params: Option<Params>,
    pub output: Option<Name>,
    pub condition: Option<Phrase>,
    pub then: Option<Name>,
    pub on_result: Option<List<Choice, 0, 100>>,
    pub on_failure: Option<Route>,
    pub for_each: Option<Phrase>,
    #[serde(rename = "as")]
    pub alias: Option<Name>,
    pub parallel: Option<bool>,
    pub max_concurrency: Option<Whole<1, 32>>,
    pub on_iteration_fail: Option<OnIterationFail>,
    pub until: Option<Phrase>,
    pub max_iterations: Option<Whole<1, 10_000>>,
    pub interval_sec: Option<Seconds>,
    pub on_exhausted: Option<Route>,
}

impl Item {
    pub fn choices(&self) -> &[Choice] {
        self.on_result.as_deref().unwrap_or_default()
    }

    pub fn has_result(&self) -> bool {
        self.op.is_some() || self.wait_for.is_some()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with when and then, or with default")]
pub struct Choice {
    pub when: Option<Phrase>,
    pub then: Option<Name>,
    pub default: Option<Name>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnIterationFail {
    #[default]
    Stop,
    Skip,
    Collect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a signal and a timeout")]
pub struct WaitFor {
    pub signal: Text<1, 200>,
    pub timeout_sec: Option<Seconds>,
    pub timeout_until: Option<Phrase>,
    pub on_timeout: Option<Route>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Timeout);

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        let timeout = Timeout::of_seconds(seconds);
        timeout.map(Self).ok_or(format!("{seconds} is not from 0 seconds to 100 years"))
    }
}

/// An item's name, bare or under `then`.
pub struct Route(pub Name);

impl<'de> Deserialize<'de> for Route {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an item's name, or a map with then")]
        struct Then {
            then: Name,
        }
        match Value::deserialize(from)? {
            name @ Value::String(_) => Name::deserialize(name),
            map => Then::deserialize(map).map(|map| map.then),
        }
        .map(Self)
        .map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a resource, a path and a retention_policy")]
pub struct OnComplete {
    pub resource: Text<1, 128>,
    pub path: Phrase,
    pub retention_policy: Text<1, 128>,
    #[serde(default)]
    pub capture: Capture,
}
