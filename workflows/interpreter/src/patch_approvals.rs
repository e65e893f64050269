//! Tracks the patches that a run's shell steps stored, and who approved each.
//!
//! The names go into a commit's provenance, so they come from the run's step records and never from
//! its context. An approval counts for a patch in one of two ways:
//!
//! - It showed that very patch. All such approvals count, back to the last such refusal.
//! - No answered approval showed the patch. Then the latest one that has no `patchFrom` counts, if it
//!   came after the patch, in the branch that pushes or in one that encloses it.

use std::collections::BTreeMap;

use sandstep_workflow::{Data, Question, Reply, Step};
use serde::{Deserialize, Serialize};

/// What a shell step's job left to push.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobPatch {
    /// It stored a patch.
    Stored {
        /// Who approved it, in the order that they did.
        approvers: Vec<String>,
        /// Their signed approvals of its push, by name. Only the runner checks these.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        signatures: BTreeMap<String, String>,
    },
    /// It passed with no patch, because it changed nothing or pushed its changes itself.
    Unneeded,
    /// It failed with no patch.
    Missing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PatchApprovals {
    /// By job id.
    jobs: BTreeMap<String, Job>,
    /// The latest approval that has no `patchFrom`, by branch.
    general: BTreeMap<String, Approval>,
    /// A counter that orders jobs and approvals.
    clock: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Job {
    at: u64,
    patch: JobPatch,
    /// An approval that showed its patch has been answered.
    was_shown: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Approval {
    at: u64,
    /// Empty after a refusal.
    approvers: Vec<String>,
}

impl PatchApprovals {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Takes in a step whose output may be a runner's answer to a shell step.
    pub fn record_job(&mut self, step: &Step) {
        let (Some(job_id), Some(output)) = (&step.job_id, &step.output) else { return };
        let patch = if output.get("patchArtifactId").is_some() {
            JobPatch::Stored { approvers: Vec::new(), signatures: BTreeMap::new() }
        } else if output.get("passed") == Some(&Data::Bool(true)) {
            JobPatch::Unneeded
        } else {
            JobPatch::Missing
        };
        self.clock += 1;
        self.jobs.entry(job_id.clone()).or_insert(Job { at: self.clock, patch, was_shown: false });
    }

    /// Takes in an approval that has been given or refused.
    pub fn record_approval(&mut self, branch: &str, question: &Question) {
        if self.jobs.is_empty() {
            return;
        }
        let names = approvers_of(question);
        if question.patch_from.is_none() {
            self.clock += 1;
            self.general.insert(branch.to_owned(), Approval { at: self.clock, approvers: names });
        } else if let Some(shown) = &question.patch
            && let Some(job) = self.jobs.get_mut(&shown.job_id)
            && let JobPatch::Stored { approvers, signatures } = &mut job.patch
        {
            job.was_shown = true;
            if names.is_empty() {
                approvers.clear();
                signatures.clear();
            }
            for (name, answer) in names.into_iter().zip(&question.answers) {
                if let Some(signature) = &answer.push_signature {
                    signatures.insert(name.clone(), signature.clone());
                }
                if !approvers.contains(&name) {
                    approvers.push(name);
                }
            }
        }
    }

    /// What a step in `branch` would push of this job. `None` if the job is not of this run.
    pub fn patch_of(&self, job_id: &str, branch: &str) -> Option<JobPatch> {
        let job = self.jobs.get(job_id)?;
        if job.was_shown || !matches!(job.patch, JobPatch::Stored { .. }) {
            return Some(job.patch.clone());
        }
        let enclosing = self.general.iter().filter(|(outer, _)| branch.starts_with(*outer));
        let later = enclosing.map(|(_, approval)| approval).filter(|approval| approval.at > job.at);
        let latest = later.max_by_key(|approval| approval.at);
        let approvers = latest.map(|approval| approval.approvers.clone()).unwrap_or_default();
        Some(JobPatch::Stored { approvers, signatures: BTreeMap::new() })
    }
}

/// Nobody, if anyone rejected or asked for changes.
fn approvers_of(question: &Question) -> Vec<String> {
    if question.answers.iter().any(|answer| answer.reply != Reply::Approve) {
        return Vec::new();
    }
    question.answers.iter().map(|answer| answer.by.trim().to_owned()).collect()
}
