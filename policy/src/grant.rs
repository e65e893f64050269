//! What a job was admitted with, and whether a later policy still allows that.
//!
//! A reload only ever takes rights from a job that is under way. The job keeps running if it loses a
//! host or a credential, since the relay can withhold those. It cannot give back its image or a
//! secret, so it is stopped if it loses one of these, or its connection.

use std::net::IpAddr;
use std::sync::Arc;

use crate::connection::Connection;
use crate::egress::{EgressMode, EgressRules, Host, HostName};
use crate::image::AllowedImage;
use crate::policy::Policy;
use crate::team::Team;

/// The rights that one job holds.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The connection, as it was when the job was admitted.
    pub connection: Arc<Connection>,
    /// Its team, as it was then.
    pub team: Arc<Team>,
    /// The images of the step and of its services.
    pub images: Vec<AllowedImage>,
    /// The names of the secrets that the job holds.
    pub secrets: Vec<String>,
    /// The names of the credentials that it may use.
    pub credentials: Vec<String>,
    /// Whether it is going to push.
    pub pushes: bool,
}

/// Why a job may not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Revoked {
    #[error("the policy no longer has connection {0:?} with the same team and URL")]
    Connection(String),
    #[error("the policy no longer allows image {0:?}")]
    Image(String),
    #[error("image_signing_keys has changed, and image {0:?} may not have a listed signature")]
    Signature(String),
    #[error("the policy no longer gives the team secret {0:?}, or names another file for it")]
    Secret(String),
    #[error("the policy now names other approvers for the team's pushes")]
    Approvers,
}

impl Grant {
    /// The right to use a connection, and nothing more.
    pub fn new(connection: &Arc<Connection>, team: &Arc<Team>) -> Self {
        Self {
            connection: Arc::clone(connection),
            team: Arc::clone(team),
            images: Vec::new(),
            secrets: Vec::new(),
            credentials: Vec::new(),
            pushes: false,
        }
    }

    /// Decides whether the job may go on under `policy`.
    pub fn check(&self, policy: &Policy) -> Result<(), Revoked> {
        let team = self.team_in(policy);
        let team = team.ok_or_else(|| Revoked::Connection(self.connection.name.clone()))?;
        for image in &self.images {
            let name = || image.requested().to_string();
            let now = team.admit_image(image.requested()).map_err(|_| Revoked::Image(name()))?;
            if !is_signed_well_enough(image, &now) {
                return Err(Revoked::Signature(name()));
            }
        }
        let has_changed = |name: &&String| team.admit_secret(name) != self.team.admit_secret(name);
        if let Some(name) = self.secrets.iter().find(has_changed) {
            return Err(Revoked::Secret(name.clone()));
        }
        let approvers = team.approvers_file();
        if self.pushes && approvers.is_some() && approvers != self.team.approvers_file() {
            return Err(Revoked::Approvers);
        }
        Ok(())
    }

    /// Whether the job may still look this name up.
    pub fn keeps_name(&self, policy: &Policy, name: &HostName) -> bool {
        self.egress_in(policy).is_some_and(|rules| rules.admit_lookup(name).is_ok())
    }

    /// Whether the job may still be connected to this host and port.
    pub fn keeps_host(&self, policy: &Policy, host: &Host, port: u16) -> bool {
        let Some(rules) = self.egress_in(policy) else { return false };
        let keeps_requests = match (host, self.team_in(policy)) {
            (Host::Name(name), Some(team)) => self.keeps_requests(team, name, port),
            _ => true,
        };
        rules.admit_connection(host, port).is_ok() && keeps_requests
    }

    /// Whether the job may still reach this host at this address, with no proxy in between.
    pub fn keeps_address(
        &self,
        policy: &Policy,
        (host, port): (&Host, u16),
        address: IpAddr,
        runner_addresses: &[IpAddr],
    ) -> bool {
        let Some(rules) = self.egress_in(policy) else { return false };
        let Ok(permit) = rules.admit_connection(host, port) else { return false };
        rules.admit_address(&permit, address, runner_addresses).is_ok()
    }

    /// The job's team as `policy` has it, if the job's connection is still the same.
    fn team_in<'a>(&self, policy: &'a Policy) -> Option<&'a Team> {
        let (connection, team) = policy.connection(&self.connection.name).ok()?;
        let is_same =
            connection.team == self.connection.team && connection.url == self.connection.url;
        is_same.then_some(team.as_ref())
    }

    fn egress_in<'a>(&self, policy: &'a Policy) -> Option<&'a EgressRules> {
        let now = self.team_in(policy)?.egress()?;
        // The job's relay does not check which site it asks a server for, and cannot begin to.
        let lacks_a_check =
            self.team.egress()?.mode() == EgressMode::Off && now.mode() != EgressMode::Off;
        (!lacks_a_check).then_some(now.as_ref())
    }

    /// The job's relay goes on with the keys and the request rules that it began with. So the job loses
    /// a host at which those allow more than the rules of `team` do.
    fn keeps_requests(&self, team: &Team, host: &HostName, port: u16) -> bool {
        let keeps_credential = |name: &String| match self.team.admit_credential(name) {
            Ok(old) if old.is_for(host, port) => team
                .admit_credential(name)
                .is_ok_and(|new| new.is_for(host, port) && new.file() == old.file()),
            _ => true,
        };
        self.credentials.iter().all(keeps_credential)
            && team.http().allows_all_that(self.team.http(), host, port)
    }
}

/// Nobody has noted which key signed the image, so every key that could have must still be listed.
fn is_signed_well_enough(admitted: &AllowedImage, now: &AllowedImage) -> bool {
    let old_keys = admitted.signing_keys();
    let new_keys = now.signing_keys();
    new_keys.is_empty()
        || (!old_keys.is_empty() && old_keys.iter().all(|key| new_keys.contains(key)))
}
