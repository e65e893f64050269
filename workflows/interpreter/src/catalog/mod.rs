//! The catalog file: all that a spec may name outside itself.
//!
//! A spec chooses among the catalog's entries, and can neither add a URL nor name a key.

mod agents;
mod container;
mod endpoint;
mod folder;
mod pii;
mod scoring;
mod steps;
mod transfer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use sandstep_policy::{
    explain_toml_error, quote, quote_both_ends, quote_path, with_unix_line_ends,
};
use serde::Deserialize;

pub(crate) use agents::{Agent, Backend, Model};
pub(crate) use container::Binding;
pub(crate) use endpoint::{CredentialName, Endpoint, KeyVariable, Server, client_builder};
pub(crate) use folder::HttpService;
pub use folder::{Folder, read_file};
pub(crate) use pii::Scanner;
pub(crate) use scoring::{RiskClass, Rubric};

const MAX_BYTES: u64 = 4 << 20;
/// How many names a message lists.
const MAX_LISTED_NAMES: usize = 20;
/// Room for a parser's list of the keys that a table may have.
const PARSER_MESSAGE_CHARS: usize = 700;

/// Why a catalog, or a folder of services, cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", quote_path(path))]
pub struct CatalogError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The line is not quoted, since it may be where someone pasted a key.
    #[error("line {}: {}", .0, quote_both_ends(.1, PARSER_MESSAGE_CHARS))]
    Line(usize, String),
    #[error("it has version {0}, and this release reads version 1")]
    Version(i64),
    #[error("it has no version number; start it with `version = 1`, with no quotation marks")]
    NoVersion,
    #[error("the step {0:?} is built in, so it cannot be given an image")]
    BuiltIn(String),
    #[error("it has neither a services.yaml nor a resources.yaml")]
    EmptyFolder,
}

/// A name that the catalog cannot serve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unknown {
    #[error("the catalog has no {kind} {:?}; it has {known}", quote(name))]
    Name { kind: &'static str, name: String, known: String },
    #[error("the catalog gives the step {:?} no image to run", quote(.0))]
    Unbound(String),
    #[error("the step {:?} is internal, and no spec may name it", quote(.0))]
    Internal(String),
}

/// Names for a message.
pub(crate) fn listing<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(MAX_LISTED_NAMES);
    let mut listed: Vec<String> =
        names.take(MAX_LISTED_NAMES).map(|name| format!("{:?}", quote(name))).collect();
    listed.extend((more > 0).then(|| format!("and {more} more")));
    if listed.is_empty() { "none".into() } else { listed.join(", ") }
}

fn find<'a, T>(
    table: &'a BTreeMap<String, T>,
    kind: &'static str,
    name: &str,
) -> Result<&'a T, Unknown> {
    let unknown = || Unknown::Name { kind, name: name.to_owned(), known: listing(table.keys()) };
    table.get(name).ok_or_else(unknown)
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    version: i64,
    steps: BTreeMap<String, steps::Step>,
    agents: agents::Agents,
    mcp: BTreeMap<String, Server>,
    risk_classes: BTreeMap<String, RiskClass>,
    rubrics: BTreeMap<String, Rubric>,
    pii: Scanner,
}

/// A catalog file's content. It derefs to the part that a [`Report`](sandstep_workflow::Report) needs.
#[derive(Debug, Default)]
pub struct Catalog {
    names: sandstep_workflow::Catalog,
    bindings: BTreeMap<String, Binding>,
    agents: agents::Agents,
    servers: BTreeMap<String, Server>,
    risk_classes: BTreeMap<String, RiskClass>,
    rubrics: BTreeMap<String, Rubric>,
    pub(crate) pii: Scanner,
    /// What a flow may name.
    pub folder: Folder,
}

impl Deref for Catalog {
    type Target = sandstep_workflow::Catalog;

    fn deref(&self) -> &Self::Target {
        &self.names
    }
}

impl Catalog {
    pub(crate) fn step(&self, name: &str) -> Result<&Binding, Unknown> {
        if find(&self.steps, "step", name)?.internal {
            return Err(Unknown::Internal(name.to_owned()));
        }
        self.bindings.get(name).ok_or_else(|| Unknown::Unbound(name.to_owned()))
    }

    /// `KEY` or `KEY@VERSION`.
    pub(crate) fn agent(&self, reference: &str) -> Result<&Agent, Unknown> {
        find(&self.agents.0, "agent", reference).map(Deref::deref)
    }

    pub(crate) fn server(&self, id: &str) -> Result<&Server, Unknown> {
        find(&self.servers, "MCP server", id)
    }

    pub(crate) fn risk_class(&self, name: &str) -> Result<RiskClass, Unknown> {
        find(&self.risk_classes, "risk class", name).copied()
    }

    pub(crate) fn rubric(&self, name: &str) -> Result<&Rubric, Unknown> {
        find(&self.rubrics, "rubric", name)
    }

    pub(crate) fn agent_names(&self) -> impl Iterator<Item = &String> {
        self.agents.0.keys()
    }

    pub(crate) fn server_names(&self) -> impl Iterator<Item = &String> {
        self.servers.keys()
    }
}

impl Binding {
    /// Whether it needs the run's repository.
    pub(crate) fn checks_out(&self) -> bool {
        self.checkout || self.action.has_own_checkout()
    }
}

/// Reads a catalog file.
pub fn load_catalog(path: &Path) -> Result<Catalog, CatalogError> {
    read(path).map_err(|problem| CatalogError { path: path.to_owned(), problem })
}

fn read(path: &Path) -> Result<Catalog, Problem> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    let text = with_unix_line_ends(&text);
    let located = |error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        Problem::Line(
            before.filter(|byte| *byte == b'\n').count() + 1,
            explain_toml_error(&text, &error),
        )
    };
    // First, or a later version's tables would be reported as misspelt.
    let Versioned { version } = toml::from_str(&text).map_err(located)?;
    match version.as_ref().and_then(toml::Value::as_integer) {
        Some(1) => {}
        Some(other) => return Err(Problem::Version(other)),
        None => return Err(Problem::NoVersion),
    }
    let Document { steps, agents, mcp: servers, risk_classes, rubrics, pii, .. } =
        toml::from_str(&text).map_err(located)?;
    let mut catalog = Catalog { agents, servers, risk_classes, rubrics, pii, ..Catalog::default() };
    for (reference, agent) in &catalog.agents.0 {
        if let Backend::Container(binding) = &agent.backend
            && let Some(contract) = binding.output_schema()
        {
            catalog.names.agent_schemas.insert(reference.clone(), contract);
        }
    }
    for (name, steps::Step { entry, binding }) in steps {
        catalog.names.steps.insert(name.clone(), entry);
        if binding.is_some() && catalog.built_in(&name).is_some() {
            return Err(Problem::BuiltIn(name));
        }
        catalog.bindings.extend(binding.map(|binding| (name, binding)));
    }
    Ok(catalog)
}
