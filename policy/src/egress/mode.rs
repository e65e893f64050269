//! How strictly an allowlist is applied.

use std::fmt;

use serde::Serialize;

use super::error::{Cause, EgressError};

/// A team's `egress_mode`, strictest first. No mode opens a non-public address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EgressMode {
    /// Only what the list allows.
    #[default]
    Enforce,
    /// Any public host too. Names on the wire are still checked, so that the record is true.
    Audit,
    /// Any public host, and names on the wire are not checked on the way to one.
    Off,
}

impl EgressMode {
    /// Reads a mode, in any case.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        let mut modes = [Self::Enforce, Self::Audit, Self::Off].into_iter();
        let mode = modes.find(|mode| mode.as_str().eq_ignore_ascii_case(text));
        mode.ok_or_else(|| Cause::Mode.of(text, "an egress mode"))
    }

    /// The mode as the policy file spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
            Self::Off => "off",
        }
    }
}

impl fmt::Display for EgressMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
