//! A team's `egress_mode`: how strictly its allowlist is applied.

use std::fmt;

use serde::Serialize;

use super::error::{Cause, EgressError};

/// A team's `egress_mode`, strictest first. No mode by itself allows a non-public address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EgressMode {
    /// A step reaches only what the allowlist allows.
    #[default]
    Enforce,
    /// A step also reaches any public host. If it dials a name, TLS and HTTP must still carry that
    /// name. If it dials a literal address, the connection is not inspected, and the audit log shows
    /// only the address.
    Audit,
    /// A step also reaches any public host, and the names that it sends to one are not checked.
    Off,
}

impl EgressMode {
    /// Reads a mode, in any case.
    pub fn parse(text: &str) -> Result<Self, EgressError> {
        for mode in [Self::Enforce, Self::Audit, Self::Off] {
            if mode.as_str().eq_ignore_ascii_case(text) {
                return Ok(mode);
            }
        }
        Err(EgressError::new(text, "an egress mode", Cause::Mode))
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
