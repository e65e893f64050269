//! The smallest allowlists that cover what steps did.
//!
//! Steps choose the names that they dial, so every text is parsed before it is kept. What comes
//! out is one host or one image an entry, and never a wildcard or a range.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::source::parse_name;
use crate::{AddressRange, EgressEntry, EgressTarget, Host, HostName, ImageRef, Policy, is_public};

/// Hosts and images together. A longer list could not be reviewed anyway.
const MAX_ENTRIES: usize = 10_000;

/// What became of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    /// The policy refused it.
    Refused,
    /// The host was reached, or the image ran.
    Used,
}

/// What the steps of each team did.
#[derive(Default)]
pub struct Usage {
    teams: BTreeMap<String, TeamUsage>,
    entries: usize,
    left_out: u64,
}

#[derive(Default)]
struct TeamUsage {
    images: BTreeMap<String, Seen>,
    hosts: BTreeMap<EgressEntry, Seen>,
}

/// Allowlists by team. It displays as TOML.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suggestion {
    /// The teams that did anything.
    pub teams: BTreeMap<String, TeamSuggestion>,
    /// Records that name nothing valid or a refused non-public address, or came past the limit.
    pub left_out: u64,
}

/// What one team needs.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamSuggestion {
    /// Every image, built-in ones too.
    pub images: Vec<String>,
    /// `None` is no egress. It is never empty, since that would allow every host.
    pub egress: Option<Vec<String>>,
    /// Those of the present policy: the log does not say what names resolved to.
    pub private_ranges: Vec<String>,
    /// The images and hosts above that were only ever refused.
    pub refused: Vec<String>,
    /// Entries of the present policy that nothing used.
    pub unused: Vec<String>,
}

impl Usage {
    /// Notes an image, as a request named it.
    pub fn image(&mut self, team: &str, image: &str, seen: Seen) {
        let image = ImageRef::parse(image).ok().map(|image| image.to_string());
        self.note(team, image, seen, |team| &mut team.images);
    }

    /// Notes a name or an address. A lookup has no port.
    pub fn host(&mut self, team: &str, host: &str, port: Option<u16>, seen: Seen) {
        let target = match host.parse() {
            // Or one try at a metadata address would get it onto the list.
            Ok(address) if seen == Seen::Refused && !is_public(address) => None,
            Ok(_) => AddressRange::parse(host).ok().map(EgressTarget::Range),
            Err(_) => HostName::from_wire(host.as_bytes()).map(EgressTarget::Name),
        };
        let entry = target.filter(|_| port != Some(0)).map(|target| EgressEntry { target, port });
        self.note(team, entry, seen, |team| &mut team.hosts);
    }

    fn note<K: Ord>(
        &mut self,
        team: &str,
        key: Option<K>,
        seen: Seen,
        list: fn(&mut TeamUsage) -> &mut BTreeMap<K, Seen>,
    ) {
        let (Some(key), Ok(name)) = (key, parse_name(team)) else { return self.left_out += 1 };
        if let Some(known) = self.teams.get_mut(&name).and_then(|team| list(team).get_mut(&key)) {
            *known = seen.max(*known);
        } else if self.entries < MAX_ENTRIES {
            list(self.teams.entry(name).or_default()).insert(key, seen);
            self.entries += 1;
        } else {
            self.left_out += 1;
        }
    }

    /// With the `present` policy, also says which of its entries went unused.
    pub fn suggest(self, present: Option<&Policy>) -> Suggestion {
        let teams = self.teams.into_iter().map(|(name, usage)| {
            let suggestion = usage.suggest(present.and_then(|p| p.team(&name)).map(|team| &**team));
            (name, suggestion)
        });
        Suggestion { teams: teams.collect(), left_out: self.left_out }
    }
}

impl TeamUsage {
    fn suggest(self, present: Option<&crate::Team>) -> TeamSuggestion {
        // A lookup would need every port, so it counts only where no port is known.
        let has_port = |target: &EgressTarget| {
            let first = EgressEntry { target: target.clone(), port: Some(0) };
            self.hosts.range(first..).next().is_some_and(|(next, _)| next.target == *target)
        };
        let hosts = self.hosts.iter().filter(|(e, _)| e.port.is_some() || !has_port(&e.target));
        let hosts: Vec<_> = hosts.map(|(entry, seen)| (entry.to_string(), *seen)).collect();
        let all = self.images.clone().into_iter().chain(hosts.clone());
        let rules = present.and_then(|team| team.egress()).filter(|_| !hosts.is_empty());
        TeamSuggestion {
            images: self.images.keys().cloned().collect(),
            private_ranges: rules.map(|rules| rules.rights().private_ranges).unwrap_or_default(),
            refused: all.filter(|(_, seen)| *seen == Seen::Refused).map(|(name, _)| name).collect(),
            unused: present.map(|team| self.unused(team)).unwrap_or_default(),
            egress: (!hosts.is_empty()).then(|| hosts.into_iter().map(|(name, _)| name).collect()),
        }
    }

    fn unused(&self, team: &crate::Team) -> Vec<String> {
        let ran: Vec<_> = self.images.keys().filter_map(|i| ImageRef::parse(i).ok()).collect();
        let images = team.images.entries.iter().filter(|e| !ran.iter().any(|i| e.matches(i)));
        let dialled = self.hosts.keys().filter_map(|EgressEntry { target, port }| {
            let host = EgressEntry { target: target.clone(), port: None }.to_string();
            Some((Host::parse(&host).ok()?, (*port)?))
        });
        let dialled: Vec<_> = dialled.collect();
        let hosts = team.egress().into_iter().flat_map(|rules| rules.entries());
        let hosts = hosts.filter(|e| !dialled.iter().any(|(h, p)| e.names(h) && e.has_port(*p)));
        images.map(ToString::to_string).chain(hosts.map(ToString::to_string)).collect()
    }
}

/// Every text here has been parsed, and holds no character that TOML would need escaped.
impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Steps chose these names. Read each one before you allow it.")?;
        for (name, team) in &self.teams {
            let quote = if name.contains('.') { "\"" } else { "" };
            writeln!(f, "\n[teams.{quote}{name}{quote}]\nbuiltin_images = false")?;
            team.write_list(f, "images", &team.images)?;
            match &team.egress {
                Some(hosts) => team.write_list(f, "egress", hosts)?,
                None => writeln!(f, "# No host was reached, so leave the egress key out.")?,
            }
            if !team.private_ranges.is_empty() {
                team.write_list(f, "private_ranges", &team.private_ranges)?;
            }
            team.unused.iter().try_for_each(|entry| writeln!(f, "# Never used: {entry}"))?;
        }
        Ok(())
    }
}

impl TeamSuggestion {
    fn write_list(&self, f: &mut fmt::Formatter<'_>, key: &str, items: &[String]) -> fmt::Result {
        writeln!(f, "{key} = [")?;
        for item in items {
            let mark = if self.refused.contains(item) { " # was refused" } else { "" };
            writeln!(f, "    \"{item}\",{mark}")?;
        }
        writeln!(f, "]")
    }
}
