//! A team's allowlist, and the decisions on it.

use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use super::address::guarded_block;
use super::{
    AddressRange, Dial, EgressEntry, EgressMode, EgressPermit, EgressReason, EgressRefusal,
    EgressRule, EgressTarget, Host, HostName,
};
use crate::error::PolicyError;
use crate::source::{Source, Text};

/// The `egress`, `egress_mode` and `private_ranges` of a team that has egress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EgressRules {
    entries: Vec<EgressEntry>,
    mode: EgressMode,
    private_ranges: Vec<AddressRange>,
}

/// A team's egress, for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EgressRights {
    /// The allowlist. Empty is every public host.
    pub entries: Vec<String>,
    /// How strictly it is applied.
    pub mode: EgressMode,
    /// Non-public addresses that an allowed name may resolve to.
    pub private_ranges: Vec<String>,
}

impl EgressRules {
    /// Rules from their parts. An empty list allows every public host.
    pub fn new(
        entries: Vec<EgressEntry>,
        mode: EgressMode,
        private_ranges: Vec<AddressRange>,
    ) -> Self {
        Self { entries, mode, private_ranges }
    }

    /// The other two keys are checked even when there is no list for them to apply to.
    pub(crate) fn read(
        source: &Source,
        entries: Option<&[Text]>,
        mode: &Option<Text>,
        private_ranges: &[Text],
    ) -> Result<Option<Self>, PolicyError> {
        let entries = entries.map(|list| source.values(list, EgressEntry::parse)).transpose()?;
        let mode = source.optional(mode, EgressMode::parse)?.unwrap_or_default();
        let private_ranges = source.values(private_ranges, AddressRange::parse)?;
        Ok(entries.map(|entries| Self::new(entries, mode, private_ranges)))
    }

    /// The allowlist, in the file's order.
    pub fn entries(&self) -> &[EgressEntry] {
        &self.entries
    }

    /// How strictly it is applied.
    pub fn mode(&self) -> EgressMode {
        self.mode
    }

    /// Non-public addresses that an allowed name may resolve to.
    pub fn private_ranges(&self) -> &[AddressRange] {
        &self.private_ranges
    }

    /// Decides whether a name may be looked up, which it may if it is allowed on any port.
    pub fn admit_lookup(&self, name: &HostName) -> Result<EgressRule, EgressRefusal> {
        self.decide(&Host::Name(name.clone()), None)
    }

    /// Decides whether a step may connect to a host and port.
    pub fn admit_connection(&self, host: &Host, port: u16) -> Result<EgressPermit, EgressRefusal> {
        self.decide(host, Some(port)).map(|rule| EgressPermit { host: host.clone(), port, rule })
    }

    /// Decides whether one address of a permitted host may be dialled. `own` are the addresses of
    /// the runner's host, which count as non-public.
    pub fn admit_address(
        &self,
        permit: &EgressPermit,
        address: IpAddr,
        own: &[IpAddr],
    ) -> Result<Dial, EgressRefusal> {
        let opened_by = guarded_block(address, own).map(|block| {
            // An entry such as 0.0.0.0/0 is about the internet, not about the blocks inside it.
            let listed = self.entries.iter().filter(|entry| entry.has_port(permit.port));
            let listed = listed.filter_map(|entry| match &entry.target {
                EgressTarget::Range(range) if range.is_within(block) => Some(range),
                _ => None,
            });
            let ranges = self.private_ranges.iter().filter(|_| may_use_private_ranges(permit));
            listed.chain(ranges).copied().find(|range| range.contains(address)).ok_or_else(|| {
                let reason = EgressReason::NonPublicAddress;
                EgressRefusal { host: permit.host.clone(), port: Some(permit.port), reason }
            })
        });
        let opened_by = opened_by.transpose()?;
        let required_name = match &permit.host {
            Host::Name(_) if self.mode == EgressMode::Off && opened_by.is_none() => None,
            Host::Name(name) => Some(name.clone()),
            Host::Address(_) => None,
        };
        let address = SocketAddr::new(address.to_canonical(), permit.port);
        Ok(Dial { address, opened_by, required_name })
    }

    /// Every mode asks the list the same question. They differ only in what a "no" leads to.
    fn decide(&self, host: &Host, port: Option<u16>) -> Result<EgressRule, EgressRefusal> {
        self.consult_list(host, port).or_else(|reason| match self.mode {
            EgressMode::Enforce => Err(EgressRefusal { host: host.clone(), port, reason }),
            EgressMode::Audit | EgressMode::Off => Ok(EgressRule::Waived(self.mode, reason)),
        })
    }

    fn consult_list(&self, host: &Host, port: Option<u16>) -> Result<EgressRule, EgressReason> {
        if self.entries.is_empty() {
            return Ok(EgressRule::EmptyList);
        }
        let mut reason = match host {
            Host::Name(_) => EgressReason::NotListed,
            Host::Address(_) => EgressReason::AddressNotListed,
        };
        for entry in self.entries.iter().filter(|entry| entry.names(host)) {
            if port.is_none_or(|port| entry.has_port(port)) {
                return Ok(EgressRule::Entry(entry.clone()));
            }
            reason = EgressReason::PortNotListed;
        }
        Err(reason)
    }

    /// The rules with every default filled in.
    pub fn rights(&self) -> EgressRights {
        EgressRights {
            entries: self.entries.iter().map(ToString::to_string).collect(),
            mode: self.mode,
            private_ranges: self.private_ranges.iter().map(ToString::to_string).collect(),
        }
    }

    /// Settings that allow more than a reader of the list would think.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = &'static str> {
        self.list_warning().into_iter().chain(self.mode_warning())
    }

    pub(crate) fn list_warning(&self) -> Option<&'static str> {
        match (self.entries.is_empty(), self.private_ranges.is_empty()) {
            (false, _) => None,
            (true, true) => Some("egress = [] allows every public host; list those that it needs"),
            (true, false) => Some(
                "egress = [] allows every public host and all of private_ranges; \
                 list the hosts that it needs",
            ),
        }
    }

    pub(crate) fn mode_warning(&self) -> Option<&'static str> {
        match self.mode {
            EgressMode::Enforce => None,
            EgressMode::Audit => Some(
                "egress_mode = \"audit\" lets unlisted public hosts through; \
                 set \"enforce\" once the list is complete",
            ),
            EgressMode::Off => Some(
                "egress_mode = \"off\" turns the filter off, so every public host is allowed; \
                 for no network, remove the egress key",
            ),
        }
    }
}

/// Anyone can point a name at a private address, so a name that only the mode let through may not.
fn may_use_private_ranges(permit: &EgressPermit) -> bool {
    match permit.rule {
        EgressRule::Entry(_) => matches!(permit.host, Host::Name(_)),
        EgressRule::EmptyList => true,
        EgressRule::Waived(..) => false,
    }
}
