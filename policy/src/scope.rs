//! Names one table of the policy file, so that a report can say where a setting is written.

use std::fmt;

use serde::Serialize;

/// A table of the policy. It displays as its TOML path, such as `teams.web`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// `[teams.NAME]`.
    Team(String),
    /// `[connections.NAME]`.
    Connection(String),
    /// A table that applies to the whole runner, such as `[network]`.
    Table(&'static str),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Team(name) => write!(f, "teams.{name}"),
            Self::Connection(name) => write!(f, "connections.{name}"),
            Self::Table(name) => f.write_str(name),
        }
    }
}
