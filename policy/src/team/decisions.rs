//! What a team's callers and steps may do.
//!
//! The runner checks the caller, memory, secrets, cache and image when it admits a request. It checks
//! the branch and the paths only after the step has run, before it pushes the step's changes. For
//! that it uses the policy that admitted the step, even if another has been loaded since.
//!
//! The arguments of the `admit_…` methods come from a caller or a step, and are not trusted. Hosts
//! are decided by the [`EgressRules`] that [`Team::egress`] gives, and requests by [`Team::http`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::callers::Callers;
use super::refusal::{
    CacheRefusal, CallerRefusal, CredentialRefusal, MemoryRefusal, SecretRefusal,
};
use super::sessions::{SessionRefusal, SessionRules, SessionTimes};
use super::share::{Share, ShareRefusal};
use crate::branch::Branch;
use crate::cache::{AllowedCache, CacheName};
use crate::egress::EgressRules;
use crate::http::{HttpRules, TeamCredential};
use crate::image::{AllowedImage, ImageRef, ImageRefusal, ImageRules};
use crate::network::Network;
use crate::push_rules::{PathRefusal, PushRefusal, PushRules, RuleOwner};
use crate::quote::excerpt;
use crate::size::MemoryLimit;

/// What the steps of one team may do.
#[derive(Debug)]
pub struct Team {
    pub(super) name: String,
    /// `None` allows everyone who can open the runner's socket.
    pub(crate) callers: Option<Callers>,
    pub(crate) images: ImageRules,
    pub(super) max_memory: MemoryLimit,
    pub(crate) push_rules: PushRules,
    pub(super) egress: Option<Arc<EgressRules>>,
    /// Whether `egress_mode` or `private_ranges` is set with no `egress` key, and so has no effect.
    pub(super) has_unused_egress_settings: bool,
    pub(super) http: Arc<HttpRules>,
    /// Whether `max_requests` or `max_upload_bytes` is set.
    pub(super) has_request_caps: bool,
    /// The file that holds each secret, by the secret's name.
    pub(crate) secrets: BTreeMap<String, PathBuf>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) network: Network,
    pub(super) may_use_caches: bool,
    pub(super) sessions: SessionRules,
    pub(super) share: Share,
    pub(super) approvers_file: Option<PathBuf>,
}

impl Team {
    /// The team's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Decides whether a process with this uid and these groups may act for the team.
    pub fn admit_caller(&self, uid: u32, groups: &[u32]) -> Result<(), CallerRefusal> {
        let Some(callers) = &self.callers else { return Ok(()) };
        if callers.allows(uid, groups) {
            return Ok(());
        }
        Err(CallerRefusal { uid })
    }

    /// Decides whether a step may have a secret, and gives the file that holds it.
    pub fn admit_secret(&self, name: &str) -> Result<&Path, SecretRefusal> {
        match self.secrets.get(name) {
            Some(file) => Ok(file),
            None => Err(SecretRefusal { team: self.name.clone(), name: excerpt(name) }),
        }
    }

    /// Decides whether a step may use a credential.
    pub fn admit_credential(&self, name: &str) -> Result<&TeamCredential, CredentialRefusal> {
        let found = self.http.credentials().iter().find(|credential| credential.name() == name);
        found.ok_or_else(|| CredentialRefusal { team: self.name.clone(), name: excerpt(name) })
    }

    /// Decides whether a step may use a cache.
    pub fn admit_cache(&self, name: CacheName) -> Result<AllowedCache, CacheRefusal> {
        if self.may_use_caches {
            return Ok(AllowedCache(name));
        }
        Err(CacheRefusal { team: self.name.clone() })
    }

    /// Decides whether the team may run an image, and which image runs if it is pinned.
    pub fn admit_image(&self, image: &ImageRef) -> Result<AllowedImage, ImageRefusal> {
        self.images.admit(&self.name, image)
    }

    /// Decides whether a step may have this much memory.
    pub fn admit_memory(&self, requested: MemoryLimit) -> Result<(), MemoryRefusal> {
        if requested <= self.max_memory {
            return Ok(());
        }
        Err(MemoryRefusal { team: self.name.clone(), requested, max: self.max_memory })
    }

    /// Decides on a step's CPU limit, in thousandths of a core. `None` asks for the default.
    pub fn admit_cpus(&self, millicpus: Option<u32>) -> Result<u32, ShareRefusal> {
        self.share.admit_cpus(&self.name, millicpus)
    }

    /// Decides on a step's time limit. `None` asks for the default.
    pub fn admit_timeout(&self, timeout: Option<Duration>) -> Result<Duration, ShareRefusal> {
        self.share.admit_timeout(&self.name, timeout)
    }

    /// Decides whether a step that needs this much memory, with its services, could ever run.
    pub fn admit_total_memory(&self, bytes: u64) -> Result<(), ShareRefusal> {
        self.share.admit_total_memory(&self.name, bytes)
    }

    /// How much of the runner the team may hold.
    pub fn share(&self) -> Share {
        self.share
    }

    /// The allowed signers, one of whom must approve each push. With `None`, no approval is needed.
    pub fn approvers_file(&self) -> Option<&Path> {
        self.approvers_file.as_deref()
    }

    /// Decides whether the team may have a session with these times. `None` asks for the longest.
    pub fn admit_session(
        &self,
        idle_timeout: Option<Duration>,
        lifetime: Option<Duration>,
    ) -> Result<SessionTimes, SessionRefusal> {
        self.sessions.admit(&self.name, idle_timeout, lifetime)
    }

    /// Decides whether a command of the team's sessions may have a terminal.
    pub fn admit_terminal(&self) -> Result<(), SessionRefusal> {
        if self.sessions.debug_shell {
            return Ok(());
        }
        Err(SessionRefusal::NoTerminal { team: self.name.clone() })
    }

    /// The team's rules for sessions. The runner counts the open ones.
    pub fn sessions(&self) -> SessionRules {
        self.sessions
    }

    /// Decides whether the team may push to a branch.
    pub fn admit_push(&self, branch: &Branch) -> Result<(), PushRefusal> {
        self.push_rules.admit_push(branch, || RuleOwner::Team(self.name.clone()))
    }

    /// Decides whether a commit may add, change or delete a path, given from the repository's root.
    pub fn admit_path(&self, path: &[u8]) -> Result<(), PathRefusal> {
        self.push_rules.admit_path(path, || RuleOwner::Team(self.name.clone()))
    }

    /// Where the team's steps may connect. A team with no `egress` key has `None`: no egress at all.
    pub fn egress(&self) -> Option<&Arc<EgressRules>> {
        self.egress.as_ref()
    }

    /// The team's credentials, and the requests that its steps may send.
    pub fn http(&self) -> &Arc<HttpRules> {
        &self.http
    }

    /// The most memory that a step may ask for.
    pub fn max_memory(&self) -> MemoryLimit {
        self.max_memory
    }

    /// The memory limit of a step that asks for none: 512m, or less if the team may not have that.
    pub fn default_memory(&self) -> MemoryLimit {
        let limit = MemoryLimit::default().min(self.max_memory);
        limit.at_most(self.share.total_memory.unwrap_or(u64::MAX))
    }

    /// The variables that the team's steps start with. A request's variables override them.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The `[network]` table, with the team's own `ca_file` added.
    pub fn network(&self) -> &Network {
        &self.network
    }
}
