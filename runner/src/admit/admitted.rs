//! The proof that the policy allows a step.
//!
//! The fields are visible only inside `admit`, where `decision` fills them in and `waiting` sets
//! some aside for a while. All other code can only read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::{
    AllowedCache, AllowedImage, Connection, EgressRules, MemoryLimit, PathGlob, Policy,
    SessionTimes, Team,
};

use super::fields::CheckedFields;
use super::work::Work;
use crate::secrets::Secrets;

/// A step whose caller, image, limits, egress, secrets, credentials and cache the policy allows.
pub struct Admitted {
    pub(super) policy: Arc<Policy>,
    pub(super) connection: Arc<Connection>,
    pub(super) team: Arc<Team>,
    pub(super) image: AllowedImage,
    pub(super) memory: MemoryLimit,
    pub(super) egress: Option<Arc<EgressRules>>,
    pub(super) secrets: Secrets,
    pub(super) cache: Option<AllowedCache>,
    pub(super) session_times: Option<SessionTimes>,
    pub(super) fields: CheckedFields,
    pub(super) work: Work,
}

impl Admitted {
    /// The policy that admitted the step. A later reload does not affect the step.
    pub fn policy(&self) -> &Policy {
        &self.policy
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
        self.fields.millicpus
    }

    /// The time limit of the command, or of the request to a sidecar.
    pub fn timeout(&self) -> Duration {
        self.fields.timeout
    }

    /// The variables that the request set.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.fields.env
    }

    /// The globs of the files to keep.
    pub fn artifacts(&self) -> &[PathGlob] {
        &self.fields.artifacts
    }

    /// How much history its checkout has, if the request says.
    pub fn history(&self) -> Option<sandstep_protocol::History> {
        self.fields.history
    }

    /// What is particular to this kind of step.
    pub fn work(&self) -> &Work {
        &self.work
    }
}
