//! A stub file: the outcomes to give a workflow's nodes in place of their work, and how the run must
//! then end.
//!
//! A run keeps its stubs, so their JSON is a stored format, and so is what each stub leads to.

mod expect;
mod outcome;
mod read;

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use expect::TestResult;

use crate::data::present;
use crate::spec::{Text, Whole};
use crate::{Data, Reply, Spec};

const VERSION: u32 = 1;

/// The content of a stub file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with version and nodes")]
pub struct Stubs {
    version: u32,
    /// The run's input, unless the command gives one.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub input: Option<Data>,
    /// By a node's id, or by the name of a step in one branch.
    #[serde(default)]
    pub(crate) nodes: BTreeMap<String, Sequence>,
    #[serde(default)]
    pub(crate) expect: expect::Expect,
}

/// The stubs of one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Sequence {
    Always(Box<Stub>),
    /// One for each attempt.
    InTurn(Vec<Stub>),
}

/// How one attempt at a node goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[serde(expecting = "a stub, such as {result: 7}")]
pub(crate) struct Stub {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    output: Option<Data>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    result: Option<Data>,
    exit_code: Option<Whole<0, 255>>,
    error: Option<Text<1, 4000>>,
    code: Option<Text<1, 200>>,
    permanent: Option<bool>,
    pub answer: Option<Reply>,
    pub by: Option<Text<1, 100>>,
    pub comment: Option<String>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub signal: Option<Data>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timeout: bool,
}

/// What a flow's author calls a step. The calls of a `for_each` go by the name of its item.
pub(crate) fn short_name<'a>(spec: &Spec, name: &'a str) -> &'a str {
    name.strip_suffix(":call").filter(|_| spec.is_flow()).unwrap_or(name)
}

// An untagged enum would say only that no variant matched.
impl<'de> Deserialize<'de> for Sequence {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(OneOrMany)
    }
}

struct OneOrMany;

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Sequence;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a stub, such as {result: 7}, or a list of them")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Sequence, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(map)).map(Sequence::Always)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Sequence, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(list)).map(Sequence::InTurn)
    }
}
