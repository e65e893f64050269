//! Where a run's stored patches are. A patch is on one runner's disk, so its push must go there.

use std::collections::BTreeMap;
use std::time::Duration;

use sandstep_workflow::{Data, Outcome, Thrown};
use serde::{Deserialize, Serialize};

use crate::activities::NodeResult;

/// The runner that has a patch.
#[derive(Clone, Serialize, Deserialize)]
pub struct PatchHome {
    machine: String,
    /// The task queue that only its workers poll.
    pub queue: String,
}

impl PatchHome {
    /// The failure of a push that no worker took in time. A repeat gives the same commit, so
    /// `onFail` may retry it.
    pub fn unreachable(&self, waited: Duration) -> Thrown {
        let Self { machine, queue } = self;
        let message = format!(
            "the patch is on the machine {machine}, and no worker with a healthy runner there took \
             its push within {waited:?} (task queue {queue}); start that machine's runner and \
             worker, or run the shell step again"
        );
        Thrown { permanent: false, ..Thrown::permanent(message) }
    }
}

/// By job id.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PatchHomes(BTreeMap<String, PatchHome>);

impl PatchHomes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes where a step's patch is, if it stored one.
    pub fn record(&mut self, result: &NodeResult) {
        if let Outcome::Output(output) = &result.outcome
            && let Some(job_id) = output.get("jobId").and_then(Data::as_str)
            && let Some(machine) = result.machine.clone()
            && let Some(queue) = result.runner_queue.clone()
        {
            self.0.entry(job_id.to_owned()).or_insert(PatchHome { machine, queue });
        }
    }

    pub fn of(&self, job_id: &str) -> Option<&PatchHome> {
        self.0.get(job_id)
    }
}
