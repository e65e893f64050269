//! The version of the rules by which a run is interpreted.
//!
//! A stored run is replayed through the state machine, and must take the same path each time. So a run
//! keeps the rules that it began with, and a change to what a valid spec does needs a new version here.

use serde::{Deserialize, Serialize};

/// Hosts store this with a run's start and its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rules {
    /// Those of release 0.1.0, which stored no version.
    #[default]
    V1,
    /// Integers are exact, `+` joins strings, a rejection has its `comment`, a visit that is one too
    /// many is counted, and `onFail` does not retry what the policy refused.
    V2,
}

impl Rules {
    /// Those of a new run.
    pub const LATEST: Self = Self::V2;
}
