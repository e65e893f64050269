//! Where a job delivers, and under whose rules.

use std::sync::Arc;
use std::time::Duration;

use sandstep_checkout::CommitLimits;
use sandstep_policy::{Branch, Connection, Policy, Team};

use crate::jobs::LiveJob;
use crate::runner::Runner;
use crate::secrets::Mask;

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub runner: &'a Runner,
    /// The job that delivers.
    pub job: &'a LiveJob,
    /// The policy that admitted that job.
    pub policy: &'a Policy,
    pub team: &'a Team,
    pub connection: &'a Arc<Connection>,
    pub branch: &'a Branch,
    /// Hides the secrets of the step that made the changes.
    pub mask: &'a Mask,
}

impl Destination<'_> {
    pub fn commit_limits(self) -> CommitLimits {
        let limits = self.policy.limits();
        CommitLimits { files: limits.commit_files as usize, bytes: limits.commit_bytes }
    }

    /// The limit on one fetch, one push, or all the requests for one pull request.
    pub fn git_timeout(self) -> Duration {
        self.policy.limits().git_timeout
    }
}
