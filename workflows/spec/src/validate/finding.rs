//! Something wrong with a spec, and where.

use std::fmt;
use std::sync::Arc;

use sandstep_policy::quote_both_ends;
use serde::{Serialize, Serializer};

/// A message may quote the spec, and a spec's strings can be long.
const MAX_MESSAGE_CHARS: usize = 1000;
const MAX_PLACE_CHARS: usize = 300;

/// The kinds of finding. A code keeps its meaning in every release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// It is not JSON, does not fit the schema, or has an edge to no node.
    InvalidSpec,
    /// An expression cannot be read.
    ExprSyntax,
    /// No terminate can be reached.
    NoTerminal,
    /// A write path has a key that may not be written.
    ReservedPathSegment,
    /// The catalog keeps this step from specs.
    InternalStep,
    /// A field is nearly one that guards something. It stops a new run, and not one that has begun.
    MisspeltGuard,
    /// The policy would refuse the image.
    ImageNotAllowed,
    /// The policy gives the team no egress.
    EgressNotAllowed,
    /// The policy gives the team no such secret.
    SecretNotAllowed,
    /// The policy gives the team no such credential, or none for that host.
    CredentialNotAllowed,
    /// The policy gives the team no caches, or the name is not one of a cache.
    CacheNotAllowed,
    /// The team's pushes need an approval, and the step would push at once.
    ApprovalRequired,
    /// The policy would refuse the limit on memory, CPUs or time.
    LimitNotAllowed,
    /// No way leads to the node.
    Unreachable,
    /// No way leads from the node to a terminate.
    NodeCantTerminate,
    /// A path reads from a node that does not exist, or cannot have run.
    UnknownNodeRef,
    /// A path reads a field that a node's output does not have.
    UnknownOutputField,
    /// The policy would refuse a node's push, or its pull request.
    PushRefused,
    /// The catalog has no such step.
    UnknownStep,
    /// A step lacks a setting that it requires.
    MissingConfig,
    /// A node type does what this step does.
    StepHasTypedNode,
    /// The field is known, and has no effect.
    IgnoredField,
    /// The field is not known.
    UnknownField,
    /// The field's value cannot be used, but an earlier release accepted it.
    InvalidField,
    /// A branch can walk out of its fan-out.
    FanoutLeak,
    /// Branches that run together wait for one signal name.
    SignalSharedAcrossBranches,
    /// Only branches can reach a terminate.
    TerminalInSubgraphOnly,
    /// A group's nodes are not connected.
    GroupNotContiguous,
    /// A tool can be called before the run has declared what kind of action that is.
    WriteWithoutPolicy,
    /// The catalog has no such agent, MCP server, gate, risk class or rubric.
    UnknownName,
    /// The settings of a built-in step are not what it takes.
    InvalidConfig,
    /// A flow refers to a value that is not there on every path.
    UnknownReference,
    /// A flow can come back to an item, or call itself.
    Cycle,
    /// No way leads to a flow's item.
    UnreachableState,
    /// A flow has keys that do not go together, or lacks one that another needs.
    IllegalCombination,
    /// A flow needs a transport or a provider that Sandstep does not have.
    Unsupported,
    /// A flow's output has the name of a parameter, an item or an earlier output.
    NameClash,
    /// An `on_result` has one condition twice.
    RepeatedCondition,
    /// A string in a flow's condition has an escape that cannot be read.
    InvalidEscape,
    /// A path of `capture.paths` may not hide what it was meant to.
    DoubtfulRedaction,
    /// The other engine of flows would do something else.
    EngineDifference,
}

/// As JSON spells it.
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The spec may not run.
    Error,
    /// It may, but probably not as it was meant to.
    Warning,
    /// Nothing is wrong, unless the spec was written for another engine.
    Note,
}

/// The keys that lead to a value in a spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// A flow is spread over several.
    file: Option<Arc<str>>,
    keys: Vec<Arc<str>>,
}

impl Place {
    /// A node's place.
    pub fn node(id: &str) -> Self {
        Self::default().at("nodes").at(id)
    }

    pub(crate) fn top_of(file: &str) -> Self {
        Self { file: Some(file.into()), keys: Vec::new() }
    }

    pub(crate) fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub(crate) fn keys(&self) -> &[Arc<str>] {
        &self.keys
    }

    /// The place of a field or an item of this one.
    pub fn at(&self, key: impl ToString) -> Self {
        Self { file: self.file.clone(), keys: [&self.keys[..], &[key.to_string().into()]].concat() }
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.keys
            .split_last()
            .map(|(_, before)| Self { file: self.file.clone(), keys: before.to_vec() })
    }

    pub(crate) fn depth(&self) -> usize {
        self.keys.len()
    }
}

/// In the notation of a path to read.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, key) in self.keys.iter().enumerate() {
            let is_plain = key.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
            match key.parse::<usize>() {
                Ok(_) => write!(f, "[{key}]"),
                Err(_) if key.is_empty() || !is_plain => write!(f, "[{key:?}]"),
                Err(_) if position == 0 => f.write_str(key),
                Err(_) => write!(f, ".{key}"),
            }?;
        }
        Ok(())
    }
}

impl Serialize for Place {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// One thing that is wrong with a spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// For programs.
    pub code: Code,
    /// The value that it is about.
    pub path: Place,
    /// For a flow, the file that has that value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// That value's line, from 1.
    pub line: usize,
    /// Its column, from 1.
    pub column: usize,
    /// For people.
    pub message: String,
}

impl Finding {
    /// A finding that a [`Report`](super::Report) has yet to give a line and a column.
    pub fn new(code: Code, path: Place, message: impl ToString) -> Self {
        use Code::*;
        let severity = match code {
            InvalidSpec | ExprSyntax | NoTerminal | ReservedPathSegment | InternalStep
            | ImageNotAllowed | EgressNotAllowed | SecretNotAllowed | CredentialNotAllowed
            | CacheNotAllowed | ApprovalRequired | LimitNotAllowed | UnknownReference | Cycle
            | UnreachableState | IllegalCombination | Unsupported => Severity::Error,
            MisspeltGuard => Severity::Error,
            EngineDifference => Severity::Note,
            _ => Severity::Warning,
        };
        let message = quote_both_ends(message.to_string(), MAX_MESSAGE_CHARS);
        Self {
            severity,
            code,
            file: path.file().map(String::from),
            path,
            line: 0,
            column: 0,
            message,
        }
    }

    pub(crate) fn on(self, (line, column): (usize, usize)) -> Self {
        Self { line, column, ..self }
    }
}

/// As a compiler would print it after the file's name and a colon.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { severity, code, path, line, column, message, .. } = self;
        write!(f, "{line}:{column}: ")?;
        severity.serialize(&mut *f)?;
        match path.depth() {
            0 => write!(f, " {code}: {message}"),
            _ => write!(f, " {code}: {}: {message}", quote_both_ends(path, MAX_PLACE_CHARS)),
        }
    }
}
