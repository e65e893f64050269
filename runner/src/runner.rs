//! What every request and job shares.

use std::sync::Arc;

use sandstep_checkout::Repos;
use sandstep_policy::Policy;
use sandstep_sandbox::Engine;

use crate::jobs::Jobs;
use crate::store::{Artifacts, Records};

pub struct Runner {
    pub id: String,
    pub policy: Arc<Policy>,
    pub engine: Engine,
    pub repos: Repos,
    pub jobs: Jobs,
    pub records: Records,
    pub artifacts: Artifacts,
}

impl Runner {
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.clone()
    }
}
