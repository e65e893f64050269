//! `[agents.KEY]` and `[agents."KEY@VERSION"]`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sandstep_workflow::spec::NodeType;
use serde::Deserialize;

use super::container::{Binding, Given, container_table};
use super::endpoint::{Address, CredentialName, Endpoint, KeySettings, KeyVariable, read_retries};

/// A reasoning model may think for minutes before it sends a byte.
const TIMEOUT_MS: u32 = 600_000;
const CHAT_KEYS: [&str; 10] = [
    "base_url",
    "model",
    "api_key_env",
    "credential",
    "allow_http",
    "retries",
    "temperature",
    "max_tokens",
    "max_completion_tokens",
    "allow_truncated",
];

container_table!(Table {
    base_url: Option<Address>,
    model: Option<String>,
    api_key_env: Option<KeyVariable>,
    credential: Option<CredentialName>,
    allow_http: Option<bool>,
    retries: Option<u32>,
    temperature: Option<f64>,
    max_tokens: Option<NonZeroU32>,
    max_completion_tokens: Option<NonZeroU32>,
    allow_truncated: Option<bool>,
    #[serde(skip_serializing)]
    system_prompt: Option<String>,
    #[serde(skip_serializing)]
    version: Option<NonZeroU32>,
});

#[derive(Debug, Deserialize)]
#[serde(try_from = "Table")]
pub struct Agent {
    pub system_prompt: Option<String>,
    pub backend: Backend,
    version: Option<NonZeroU32>,
}

#[derive(Debug)]
pub enum Backend {
    Chat(Box<Model>),
    Container(Box<Binding>),
}

/// A model behind a chat completions endpoint.
#[derive(Debug)]
pub struct Model {
    pub endpoint: Endpoint,
    pub name: String,
    pub retries: u32,
    pub temperature: Option<f64>,
    pub max_tokens: Option<NonZeroU32>,
    /// That limit is sent as `max_completion_tokens`, since the catalog or the server has said so.
    pub wants_completion_tokens: AtomicBool,
    /// A reply that reached the limit is an output, and not an error.
    pub allow_truncated: bool,
}

impl TryFrom<Table> for Agent {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let given = Given::of(&table)?;
        let backend = match (table.image, table.base_url, table.model) {
            (Some(_), ..) => {
                given.without(|key| CHAT_KEYS.contains(&key), "cannot go with an image")?;
                Backend::Container(given.bind(NodeType::ContainerStep, false)?.into())
            }
            (None, Some(base), Some(name)) => {
                let is_idle = |key: &str| key != "timeout_ms" && !CHAT_KEYS.contains(&key);
                given.without(is_idle, "is only for an agent with an image")?;
                let retries = read_retries(table.retries)?;
                if table.max_tokens.is_some() && table.max_completion_tokens.is_some() {
                    return Err("give `max_tokens` or `max_completion_tokens`, and not both".into());
                }
                if table.temperature.is_some_and(|degree| !(0.0..=2.0).contains(&degree)) {
                    return Err("`temperature` is from 0 to 2".into());
                }
                let url = base.under(["chat", "completions"]);
                let keys = KeySettings {
                    api_key_env: table.api_key_env,
                    credential: table.credential,
                    allow_http: table.allow_http,
                };
                Backend::Chat(Box::new(Model {
                    endpoint: Endpoint::new(url, keys, table.timeout_ms.or(Some(TIMEOUT_MS)))?,
                    name,
                    retries,
                    temperature: table.temperature,
                    max_tokens: table.max_tokens.or(table.max_completion_tokens),
                    wants_completion_tokens: table.max_completion_tokens.is_some().into(),
                    allow_truncated: table.allow_truncated.unwrap_or(false),
                }))
            }
            _ => return Err("an agent needs `base_url` and `model`, or `image`".into()),
        };
        Ok(Self { system_prompt: table.system_prompt, backend, version: table.version })
    }
}

/// Each agent under every reference that leads to it.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Agent>")]
pub struct Agents(pub BTreeMap<String, Arc<Agent>>);

impl TryFrom<BTreeMap<String, Agent>> for Agents {
    type Error = String;

    fn try_from(tables: BTreeMap<String, Agent>) -> Result<Self, String> {
        let mut versions = BTreeMap::new();
        let mut active = BTreeMap::new();
        for (name, agent) in tables {
            let (key, version) = match name.split_once('@') {
                None => (&*name, agent.version),
                Some((key, digits)) => match digits.parse() {
                    Ok(version) if agent.version.is_none_or(|own| own == version) => {
                        (key, Some(version))
                    }
                    _ => return Err(format!("agent {name:?} needs one version, a number from 1")),
                },
            };
            let agent = Arc::new(agent);
            if key == name {
                active.insert(name.clone(), agent.clone());
            }
            if let Some(version) = version
                && versions.insert((key.to_owned(), version), agent).is_some()
            {
                return Err(format!("agent {key:?} has two tables for version {version}"));
            }
        }
        // A key's only table is its version 1, unless it says otherwise.
        for (key, agent) in &active {
            let all = (key.clone(), NonZeroU32::MIN)..=(key.clone(), NonZeroU32::MAX);
            if versions.range(all).next().is_none() {
                versions.insert((key.clone(), NonZeroU32::MIN), agent.clone());
            }
        }
        for ((key, version), agent) in versions.into_iter().rev() {
            active.insert(format!("{key}@{version}"), agent.clone());
            active.entry(key).or_insert(agent);
        }
        Ok(Self(active))
    }
}
