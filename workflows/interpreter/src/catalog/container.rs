//! The keys with which a catalog's step or agent describes its container.
//!
//! They are the fields of a node, spelt in snake case. So they are converted to a node and checked
//! by the same code.

use std::collections::BTreeMap;

use sandstep_workflow::spec::{Action, NodeType, Sandbox};
use sandstep_workflow::{Contract, Place};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Declares a table with the container's keys besides its own. `#[serde(flatten)]` would let
/// misspelt keys through, and lose the line of an error.
macro_rules! container_table {
    ($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Default, serde::Deserialize, serde::Serialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        #[serde(rename_all(serialize = "camelCase"))]
        struct $name {
            image: Option<String>,
            command: Option<String>,
            network: Option<String>,
            memory: Option<String>,
            cpus: Option<f64>,
            timeout_ms: Option<u32>,
            env: Option<std::collections::BTreeMap<String, String>>,
            secrets: Option<Vec<String>>,
            credentials: Option<Vec<String>>,
            artifacts: Option<Vec<String>>,
            history: Option<toml::Value>,
            r#ref: Option<String>,
            submodules: Option<bool>,
            lfs: Option<bool>,
            services: Option<Vec<super::container::Service>>,
            transport: Option<String>,
            sidecar: Option<super::container::Sidecar>,
            input_file: Option<bool>,
            output_schema: Option<toml::Value>,
            $($(#[$attribute])* $field: $type,)*
        }
    };
}
pub(super) use container_table;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub(super) struct Sidecar {
    port: u16,
    request_path: Option<String>,
    readiness_path: Option<String>,
    ready_timeout_ms: Option<u32>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub(super) struct Service {
    name: String,
    image: String,
    port: u16,
    command: Option<String>,
    env: Option<BTreeMap<String, String>>,
    memory: Option<String>,
    ready_timeout_ms: Option<u32>,
}

/// What a step or an agent runs.
#[derive(Clone, Debug)]
pub struct Binding {
    /// A shell or a container step.
    pub action: Action,
    /// A container step gets the run's branch at `/workspace/repo`.
    pub checkout: bool,
}

impl Binding {
    /// What a container step's result must fit.
    pub fn output_schema(&self) -> Option<Contract> {
        match &self.action {
            Action::Container(step, _) => step.output_schema.clone(),
            _ => None,
        }
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        match &self.action {
            Action::Shell(_, sandbox) | Action::Container(_, sandbox) => Some(sandbox),
            _ => None,
        }
    }
}

/// The keys that a table gives, as a node's fields.
pub(super) struct Given(Value);

impl Given {
    pub fn of(table: &impl Serialize) -> Result<Self, String> {
        let mut fields = serde_json::to_value(table).map_err(|error| error.to_string())?;
        fields.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
        Ok(Self(fields))
    }

    /// Refuses a key that would have no effect.
    pub fn without(&self, is_idle: impl Fn(&str) -> bool, why: &str) -> Result<(), String> {
        let mut keys = self.0.as_object().into_iter().flatten().map(|(key, _)| snake_case(key));
        keys.find(|key| is_idle(key)).map_or(Ok(()), |key| Err(format!("`{key}` {why}")))
    }

    pub fn bind(&self, node_type: NodeType, checkout: bool) -> Result<Binding, String> {
        match Action::read(node_type, &self.0, &Place::default()) {
            Ok(action) => Ok(Binding { action, checkout }),
            Err(found) if found.path == Place::default() => Err(found.message),
            Err(found) => {
                Err(format!("`{}`: {}", snake_case(&found.path.to_string()), found.message))
            }
        }
    }
}

fn snake_case(name: &str) -> String {
    let letters = name.chars().map(|c| [c.is_ascii_uppercase().then_some('_'), Some(c)]);
    letters.flatten().flatten().collect::<String>().to_ascii_lowercase()
}
