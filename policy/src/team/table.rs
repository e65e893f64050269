//! Reads a `[teams.NAME]` table into a [`Team`], and fills in the defaults.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::callers::Callers;
use super::decisions::Team;
use super::env::read_env;
use super::secrets::{SecretTable, read_secrets};
use super::sessions::SessionKeys;
use super::share::ShareKeys;
use crate::egress::{AddressRange, EgressEntry, EgressMode, EgressRules};
use crate::error::{PolicyError, Problem};
use crate::http::{CredentialTable, HttpTables};
use crate::image::{BUILTIN_IMAGES, ImagePattern, ImageRef, ImageRules, ImageUser, Pins};
use crate::network::Network;
use crate::push_rules::PushRules;
use crate::quantity::Quantity;
use crate::quote::excerpt;
use crate::size::MemoryLimit;
use crate::source::{Source, Text};

const MAX_SIGNING_KEYS: usize = 32;

/// A `[teams.NAME]` table, as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of the team's settings")]
pub(crate) struct TeamTable {
    images: Vec<Text>,
    builtin_images: Option<bool>,
    require_digest: bool,
    image_signing_keys: Option<Spanned<Vec<Text>>>,
    image_users: BTreeMap<Text, Text>,
    max_memory: Option<Text>,
    max_cpus: Quantity,
    max_timeout: Quantity,
    max_running_jobs: Quantity,
    max_waiting_jobs: Quantity,
    max_total_memory: Quantity,
    max_caches_bytes: Quantity,
    max_artifacts_bytes: Quantity,
    approvers_file: Option<Text>,
    protected_paths: Vec<Text>,
    push_branches: Option<Vec<Text>>,
    egress: Option<Vec<Text>>,
    egress_mode: Option<Text>,
    private_ranges: Vec<Text>,
    secrets: BTreeMap<Text, SecretTable>,
    credentials: BTreeMap<Text, CredentialTable>,
    requests: BTreeMap<Text, Vec<Text>>,
    max_requests: Quantity,
    max_upload_bytes: Quantity,
    caller_uids: Option<Vec<u32>>,
    caller_gids: Option<Vec<u32>>,
    env: BTreeMap<Text, Text>,
    ca_file: Option<Text>,
    caches: bool,
    max_sessions: Quantity,
    session_idle_timeout: Quantity,
    session_lifetime: Quantity,
    debug_shell: Option<bool>,
}

impl TeamTable {
    pub(crate) fn read(
        &self,
        source: &Source,
        name: &str,
        pins: &Arc<Pins>,
        network: &Network,
    ) -> Result<Team, PolicyError> {
        let images = self.read_images(source, pins)?;
        let max_memory = source.parse_optional(&self.max_memory, MemoryLimit::parse)?;
        let egress = self.read_egress(source, network)?;
        let has_egress_settings = self.egress_mode.is_some() || !self.private_ranges.is_empty();
        let push_rules =
            PushRules::read(source, &self.protected_paths, self.push_branches.as_deref())?;
        let secrets = read_secrets(source, &self.secrets)?;
        let http_tables = HttpTables {
            credentials: &self.credentials,
            requests: &self.requests,
            max_requests: &self.max_requests,
            max_upload_bytes: &self.max_upload_bytes,
        };
        let session_keys = SessionKeys {
            max_sessions: &self.max_sessions,
            idle_timeout: &self.session_idle_timeout,
            lifetime: &self.session_lifetime,
            debug_shell: self.debug_shell,
        };
        let share_keys = ShareKeys {
            running_jobs: &self.max_running_jobs,
            waiting_jobs: &self.max_waiting_jobs,
            total_memory: &self.max_total_memory,
            caches_bytes: &self.max_caches_bytes,
            artifacts_bytes: &self.max_artifacts_bytes,
            cpus: &self.max_cpus,
            timeout: &self.max_timeout,
        };
        Ok(Team {
            name: name.to_owned(),
            callers: self.callers(),
            images,
            max_memory: max_memory.unwrap_or(MemoryLimit::DEFAULT_MAX),
            push_rules,
            has_unused_egress_settings: has_egress_settings && egress.is_none(),
            egress: egress.map(Arc::new),
            http: Arc::new(http_tables.read(source, &secrets)?),
            has_request_caps: self.max_requests.is_some() || self.max_upload_bytes.is_some(),
            secrets,
            env: read_env(source, &self.env)?,
            network: network.with_ca_file(source.optional_path(&self.ca_file)?),
            may_use_caches: self.caches,
            sessions: session_keys.read(source)?,
            share: share_keys.read(source)?,
            approvers_file: source.optional_path(&self.approvers_file)?,
        })
    }

    /// Writing either key, even as an empty list, limits the team to the listed callers.
    fn callers(&self) -> Option<Callers> {
        if self.caller_uids.is_none() && self.caller_gids.is_none() {
            return None;
        }
        Some(Callers {
            uids: self.caller_uids.clone().unwrap_or_default(),
            gids: self.caller_gids.clone().unwrap_or_default(),
        })
    }

    fn read_images(&self, source: &Source, pins: &Arc<Pins>) -> Result<ImageRules, PolicyError> {
        let builtins = if self.builtin_images.unwrap_or(true) {
            BUILTIN_IMAGES.iter().filter_map(|name| ImageRef::parse(name).ok()).collect()
        } else {
            Vec::new()
        };
        let mut rules = ImageRules {
            entries: source.parse_each(&self.images, ImagePattern::parse)?,
            builtins,
            require_digest: self.require_digest,
            signing_keys: self.read_signing_keys(source)?.into(),
            pins: Arc::clone(pins),
            users: HashMap::new(),
        };
        for (key, value) in &self.image_users {
            let image = source.parse(key, ImageRef::parse)?;
            if rules.rule_for(&image).is_none() {
                return Err(source.error(key, Problem::UserOfUnlistedImage(image.to_string())));
            }
            let user = source.parse(value, |text| {
                ImageUser::parse(text).ok_or_else(|| Problem::User(excerpt(text)))
            })?;
            if rules.users.contains_key(&image) {
                return Err(source.error(key, Problem::Repeated(image.to_string())));
            }
            rules.users.insert(image, user);
        }
        Ok(rules)
    }

    /// An empty list is refused, since it could mean that any image may run, or that none may.
    fn read_signing_keys(&self, source: &Source) -> Result<Vec<PathBuf>, PolicyError> {
        let Some(list) = &self.image_signing_keys else { return Ok(Vec::new()) };
        if !(1..=MAX_SIGNING_KEYS).contains(&list.get_ref().len()) {
            let problem = Problem::Needs { key: "image_signing_keys", needs: "1 to 32 files" };
            return Err(source.error(list, problem));
        }
        list.get_ref().iter().map(|file| source.path(file)).collect()
    }

    /// `egress_mode` and `private_ranges` are checked even when there is no `egress` key.
    fn read_egress(
        &self,
        source: &Source,
        network: &Network,
    ) -> Result<Option<EgressRules>, PolicyError> {
        let written_entries = self.egress.as_deref().unwrap_or_default();
        let entries = source.parse_each(written_entries, EgressEntry::parse)?;
        let mode = source.parse_optional(&self.egress_mode, EgressMode::parse)?;
        let private_ranges = source.parse_each(&self.private_ranges, AddressRange::parse)?;
        // An absent key means no egress, whereas `egress = []` means every public host.
        if self.egress.is_none() {
            return Ok(None);
        }
        let rules = EgressRules::new(entries, mode.unwrap_or_default(), private_ranges);
        Ok(Some(rules.with_proxy(network.proxy.clone())))
    }
}
