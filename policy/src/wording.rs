//! Whether a message tells its reader to change the policy file, or a flag.
//!
//! A user who has no policy file cannot act on "add it to the team's egress". The `sandstep`
//! command marks a policy that it made from flags with `generated_by`, and messages then name
//! those flags. The mark changes no decision.

use serde::Deserialize;

/// Where the reader of a message can change things.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Wording {
    /// In the policy file, and in the fields of a request.
    #[default]
    #[serde(skip)]
    PolicyFile,
    /// In the flags of `sandstep shell` or `sandstep container`.
    #[serde(rename = "step-flags")]
    StepFlags,
    /// In the flags of `sandstep run`, and in the fields of a node.
    #[serde(rename = "run-flags")]
    RunFlags,
}

impl Wording {
    /// Whether flags stand in for the policy file.
    pub fn is_flags(self) -> bool {
        self != Self::PolicyFile
    }

    /// The advice to raise a key of `[limits]`. `value` is a placeholder, such as `SIZE`.
    pub fn raise_limit(self, key: &str, value: &str) -> String {
        if self.is_flags() {
            format!("raise it with --limit {key}={value}")
        } else {
            format!("raise limits.{key} in the policy")
        }
    }
}
