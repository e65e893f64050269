//! Describes a team for people: its rights with every default filled in, and its start-up warnings.
//!
//! The runner shows the rights to the team's own callers, so they reveal nothing of other teams.
//! Nothing is decided from them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::callers::Callers;
use super::decisions::Team;
use super::sessions::SessionRights;
use super::share::ShareRights;
use crate::egress::{EgressRights, EgressRules};
use crate::http::HttpRights;
use crate::patterns::written_forms;

/// A team's effective rights, for display.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rights {
    /// The team's own entries, then the built-in images.
    pub images: Vec<String>,
    /// The pins of images that the team may name.
    pub pins: BTreeMap<String, String>,
    /// `UID:GID` by image.
    pub image_users: BTreeMap<String, String>,
    /// Whether only images with a digest run.
    pub require_digest: bool,
    /// The public keys, one of which must have signed each image. With none, no signature is needed.
    pub image_signing_keys: Vec<PathBuf>,
    /// How much of the runner it may use.
    #[serde(flatten)]
    pub share: ShareRights,
    /// The allowed signers, one of whom must approve each push.
    pub approvers_file: Option<PathBuf>,
    /// The largest memory limit that a step may ask for.
    pub max_memory: String,
    /// Paths that no commit may change.
    pub protected_paths: Vec<String>,
    /// Branches that may be pushed. `None` allows every branch.
    pub push_branches: Option<Vec<String>>,
    /// Where steps may connect. `None` means that they have no egress.
    pub egress: Option<EgressRights>,
    /// The file of each secret, by its name.
    pub secrets: BTreeMap<String, PathBuf>,
    /// Its credentials and request rules.
    #[serde(flatten)]
    pub http: HttpRights,
    /// Who may act for the team. `None` allows everyone who can open the socket.
    pub callers: Option<Callers>,
    /// Whether shell steps may keep their `HOME` in a cache.
    pub caches: bool,
    /// What its sessions may do.
    #[serde(flatten)]
    pub sessions: SessionRights,
    /// The variables that its steps start with.
    pub env: BTreeMap<String, String>,
    /// The certificate authorities that its steps and connections trust besides the public ones.
    pub ca_files: Vec<PathBuf>,
}

impl Team {
    /// The team's rights with every default filled in. They show nothing of other teams.
    pub fn rights(&self) -> Rights {
        let mut pins = BTreeMap::new();
        for (image, target) in self.images.pins.iter() {
            // All teams share one table of pins, which may name another team's images.
            if self.images.rule_for(image).is_some() {
                pins.insert(image.to_string(), target.to_string());
            }
        }
        let mut image_users = BTreeMap::new();
        for (image, user) in &self.images.users {
            image_users.insert(image.to_string(), user.to_string());
        }
        Rights {
            images: self.images.allowlist(),
            pins,
            image_users,
            require_digest: self.images.require_digest,
            image_signing_keys: self.images.signing_keys.to_vec(),
            share: self.share.rights(),
            approvers_file: self.approvers_file.clone(),
            max_memory: self.max_memory.to_string(),
            protected_paths: written_forms(&self.push_rules.protected_paths),
            push_branches: self.push_rules.push_branches.as_deref().map(written_forms),
            egress: self.egress.as_deref().map(EgressRules::rights),
            secrets: self.secrets.clone(),
            http: self.http.rights(),
            callers: self.callers.clone(),
            caches: self.may_use_caches,
            sessions: self.sessions().rights(),
            env: self.env.clone(),
            ca_files: self.network.ca_files.clone(),
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let warnings = match &self.egress {
            Some(rules) => vec![rules.empty_list_warning(), rules.mode_warning()],
            None => vec![self.unused_egress_settings_warning()],
        };
        let warnings = warnings.into_iter().flatten().map(String::from);
        let with_team_name = |warning| format!("team {:?}: {warning}", self.name);
        warnings.chain(self.unused_http_settings_warnings()).map(with_team_name).collect()
    }

    pub(crate) fn unused_http_settings_warnings(&self) -> Vec<String> {
        if self.has_request_caps && self.http.intercepted_hosts().next().is_none() {
            let warning = "max_requests and max_upload_bytes count only hosts that have a \
                           credential or request rules, and the team has no such host";
            return vec![warning.to_owned()];
        }
        self.http.unreachable_host_warnings(self.egress.as_deref())
    }

    pub(crate) fn unused_egress_settings_warning(&self) -> Option<&'static str> {
        if !self.has_unused_egress_settings {
            return None;
        }
        Some("with no egress key it has no egress, whatever egress_mode and private_ranges say")
    }
}
