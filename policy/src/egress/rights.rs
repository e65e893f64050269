//! Describes a team's egress for people: the rules as text, and warnings about permissive ones.
//!
//! Nothing is decided here.

use serde::Serialize;

use super::mode::EgressMode;
use super::rules::EgressRules;

/// A team's egress, for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EgressRights {
    /// The allowlist. An empty one allows every public host.
    pub entries: Vec<String>,
    /// How strictly the allowlist is applied.
    pub mode: EgressMode,
    /// Non-public addresses that an allowed name may resolve to.
    pub private_ranges: Vec<String>,
}

impl EgressRules {
    /// The rules with every default filled in.
    pub fn rights(&self) -> EgressRights {
        EgressRights {
            entries: self.entries().iter().map(ToString::to_string).collect(),
            mode: self.mode(),
            private_ranges: self.private_ranges().iter().map(ToString::to_string).collect(),
        }
    }

    pub(crate) fn empty_list_warning(&self) -> Option<&'static str> {
        if !self.entries().is_empty() {
            return None;
        }
        if self.private_ranges().is_empty() {
            return Some("egress = [] allows every public host; list those that it needs");
        }
        Some(
            "egress = [] allows every public host and all of private_ranges; \
             list the hosts that it needs",
        )
    }

    pub(crate) fn mode_warning(&self) -> Option<&'static str> {
        match self.mode() {
            EgressMode::Enforce => None,
            EgressMode::Audit => Some(
                "egress_mode = \"audit\" lets unlisted public hosts through; \
                 set \"enforce\" once the list is complete",
            ),
            EgressMode::Off => Some(
                "egress_mode = \"off\" turns the filter off, so every public host is allowed; \
                 for no network, remove the egress key",
            ),
        }
    }
}
