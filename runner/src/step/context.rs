//! What every stage of a step is given.

use sandstep_policy::{Branch, Limits};

use crate::admit::Admitted;
use crate::delivery::Destination;
use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::secrets::Mask;
use crate::store::IdempotencyKey;

#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub runner: &'a Runner,
    /// The job that the step reports its progress and output to.
    pub job: &'a LiveJob,
    /// What to run. No stage can be reached without the policy's consent.
    pub step: &'a Admitted,
    /// The idempotency key, if the caller gave one.
    pub key: Option<&'a IdempotencyKey>,
}

impl<'a> StepContext<'a> {
    /// The limits of the policy that admitted the step.
    pub fn limits(self) -> &'a Limits {
        self.step.policy().limits()
    }

    /// Where the step delivers the changes of its `branch`.
    pub fn destination(self, branch: &'a Branch) -> Destination<'a> {
        let Self { runner, job, step, .. } = self;
        Destination {
            runner,
            job,
            policy: step.policy(),
            team: step.team(),
            connection: step.connection(),
            branch,
            mask: self.mask(),
        }
    }

    /// The mask for the step's secrets.
    pub fn mask(self) -> &'a Mask {
        self.step.secrets().mask()
    }
}
