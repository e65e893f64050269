//! The proof that the policy allows a step.
//!
//! The fields are visible only inside `admit`, where `decision` fills them in and `waiting` sets
//! some aside for a while. All other code can only read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandstep_checkout::{CheckoutRequest, Contents, GitRef, RefLookup, Start};
use sandstep_policy::{
    AllowedCache, AllowedImage, Branch, Connection, EgressRules, Grant, MemoryLimit, PathGlob,
    Policy, SessionTimes, Team,
};

use super::fields::CheckedFields;
use super::services::AdmittedService;
use super::work::Work;
use crate::secrets::Secrets;

/// A step whose caller, image, limits, egress, secrets, credentials, cache and services the policy allows.
pub struct Admitted {
    pub(super) policy: Arc<Policy>,
    pub(super) connection: Arc<Connection>,
    pub(super) team: Arc<Team>,
    pub(super) image: AllowedImage,
    pub(super) memory: MemoryLimit,
    pub(super) millicpus: u32,
    pub(super) timeout: Duration,
    pub(super) grant: Arc<Grant>,
    pub(super) egress: Option<Arc<EgressRules>>,
    pub(super) secrets: Secrets,
    pub(super) cache: Option<AllowedCache>,
    pub(super) session_times: Option<SessionTimes>,
    pub(super) services: Vec<AdmittedService>,
    pub(super) fields: CheckedFields,
    pub(super) work: Work,
}

impl Admitted {
    /// The policy that admitted the step. A later one can only take away from its [`Self::grant`].
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// What the step was given that a later policy can revoke.
    pub fn grant(&self) -> &Arc<Grant> {
        &self.grant
    }

    /// The memory limits of the step and of its services together.
    pub fn total_memory_bytes(&self) -> u64 {
        let of_services = self.services.iter().map(|service| service.memory.bytes());
        of_services.fold(self.memory.bytes(), u64::saturating_add)
    }

    /// The repository that the request named.
    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    /// The connection's team, whose rules apply.
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// The image to run. If the policy pins the requested name, this is the pinned image.
    pub fn image(&self) -> &AllowedImage {
        &self.image
    }

    /// The image as the request spelled it.
    pub fn requested_image(&self) -> &str {
        &self.fields.image_as_written
    }

    /// The memory limit: the request's, or else the team's default.
    pub fn memory(&self) -> MemoryLimit {
        self.memory
    }

    /// The hosts that the step may reach. With `None` it has only its own loopback.
    pub fn egress(&self) -> Option<&Arc<EgressRules>> {
        self.egress.as_ref()
    }

    /// The secrets that the request named.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The names of the credentials that the step may use.
    pub fn credentials(&self) -> &[String] {
        &self.fields.credential_names
    }

    /// The cache that a shell step named.
    pub fn cache(&self) -> Option<&AllowedCache> {
        self.cache.as_ref()
    }

    /// How long the session may last. A step has `None`.
    pub fn session_times(&self) -> Option<SessionTimes> {
        self.session_times
    }

    /// The CPU limit, in thousandths of a core.
    pub fn millicpus(&self) -> u32 {
        self.millicpus
    }

    /// The time limit of the command, or of the request to a sidecar.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The variables that the request set.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.fields.env
    }

    /// The globs of the files to keep.
    pub fn artifacts(&self) -> &[PathGlob] {
        &self.fields.artifacts
    }

    /// The servers that run beside the step.
    pub fn services(&self) -> &[AdmittedService] {
        &self.services
    }

    /// The request's `ref`.
    pub fn git_ref(&self) -> Option<&GitRef> {
        self.fields.git_ref.as_ref()
    }

    /// What to check out under `name`, which is that of [`Work::branch`].
    pub fn checkout_request(&self, name: &Branch) -> CheckoutRequest {
        let CheckedFields { git_ref, history, lfs, submodules, .. } = &self.fields;
        let lookup = self.work.lookup();
        let earlier_job = self.work.as_session().and_then(|session| session.start.as_ref());
        let start = match (git_ref, earlier_job.filter(|job| job.is_at_a_commit())) {
            // With no branch, `name` is the revision itself.
            _ if lookup != RefLookup::BranchOrNew => Start::Tip,
            (Some(revision), _) => Start::Revision(revision.clone()),
            (None, Some(job)) => Start::Commit(job.commit.clone()),
            (None, None) => Start::Tip,
        };
        let submodules = submodules.then(|| self.policy.clone());
        let contents = Contents { history: *history, lfs: *lfs, submodules };
        CheckoutRequest {
            connection: self.connection.clone(),
            name: name.clone(),
            lookup,
            start,
            contents,
        }
    }

    /// What is particular to this kind of step.
    pub fn work(&self) -> &Work {
        &self.work
    }
}
