//! `[risk_classes]` and `[rubrics.NAME]`.

use sandstep_workflow::spec::{Text, Whole};
use serde::Deserialize;

/// A kind of action.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { approvals = 1 }")]
pub struct RiskClass {
    /// How many people must approve it. With none, it may go ahead alone.
    pub approvals: Whole<0, 100>,
}

impl RiskClass {
    pub fn reason(self, name: &str) -> String {
        match self.approvals.get() {
            0 => format!("{name:?} needs no approval"),
            1 => format!("{name:?} needs 1 approval"),
            count => format!("{name:?} needs {count} approvals"),
        }
    }
}

/// What a judge scores against.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a text")]
pub struct Rubric {
    pub text: Text<1, 100_000>,
    #[serde(default)]
    pub threshold: Threshold,
}

/// The lowest score that passes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Threshold(pub f64);

impl Default for Threshold {
    fn default() -> Self {
        Self(0.5)
    }
}

impl TryFrom<f64> for Threshold {
    type Error = &'static str;

    fn try_from(score: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&score).then_some(Self(score)).ok_or("a threshold is from 0 to 1")
    }
}
